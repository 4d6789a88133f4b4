family: eomt
task: instance
size: l
imgsz: 1280
queries: 200
labels: coco-things
score: AP 49.9
license: MIT and DINOv3 License
repo: tue-mps/eomt-dinov3-coco-instance-large-1280
revision: main
