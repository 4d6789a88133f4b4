family: eomt
task: panoptic
size: l
imgsz: 1280
queries: 200
labels: coco
score: PQ 58.9
license: MIT and DINOv3 License
repo: tue-mps/eomt-dinov3-coco-panoptic-large-1280
revision: main
