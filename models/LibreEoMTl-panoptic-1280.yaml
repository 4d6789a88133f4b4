family: eomt
task: panoptic
size: l
imgsz: 1280
queries: 200
labels: coco
score: PQ 58.3
license: MIT
repo: tue-mps/coco_panoptic_eomt_large_1280
revision: d1bb11420d0d054623ffb2b6899ff0430e4cc655
