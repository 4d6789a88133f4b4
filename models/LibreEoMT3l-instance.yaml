family: eomt
task: instance
size: l
imgsz: 640
queries: 200
labels: coco-things
score: AP 45.9
license: MIT and DINOv3 License
repo: tue-mps/eomt-dinov3-coco-instance-large-640
revision: main
