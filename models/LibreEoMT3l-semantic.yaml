family: eomt
task: semantic
size: l
imgsz: 512
queries: 100
labels: ade20k
score: mIoU 59.5
license: MIT and DINOv3 License
repo: tue-mps/eomt-dinov3-ade-semantic-large-512
revision: "1d1f172700ab69371df7afe778fe133fff7dd521"
