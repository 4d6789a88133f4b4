family: eomt
task: panoptic
size: l
imgsz: 640
queries: 200
labels: coco
score: PQ 56.8
license: MIT and DINOv3 License
repo: tue-mps/eomt-dinov3-coco-panoptic-large-640
revision: main
