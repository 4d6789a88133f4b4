family: eomt
task: panoptic
size: g
imgsz: 640
queries: 200
labels: coco
score: PQ 57.0
license: MIT
repo: tue-mps/coco_panoptic_eomt_giant_640
revision: main
