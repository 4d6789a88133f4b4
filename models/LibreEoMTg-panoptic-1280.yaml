family: eomt
task: panoptic
size: g
imgsz: 1280
queries: 200
labels: coco
score: PQ 59.2
license: MIT
repo: tue-mps/coco_panoptic_eomt_giant_1280
revision: main
