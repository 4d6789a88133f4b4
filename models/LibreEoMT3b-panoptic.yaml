family: eomt
task: panoptic
size: b
imgsz: 640
queries: 200
labels: coco
score: PQ 53.1
license: MIT and DINOv3 License
repo: tue-mps/eomt-dinov3-coco-panoptic-base-640
revision: "589ed003c94fc387d0daae28f12e9e01fc846332"
