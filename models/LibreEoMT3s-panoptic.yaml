family: eomt
task: panoptic
size: s
imgsz: 640
queries: 200
labels: coco
score: PQ 47.2
license: MIT and DINOv3 License
repo: tue-mps/eomt-dinov3-coco-panoptic-small-640
revision: "602edaa2839daf6cb3de3ad46c176098c3be9090"
