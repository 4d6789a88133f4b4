family: eomt
task: panoptic
size: b
imgsz: 640
queries: 200
labels: coco
score: PQ 51.6
license: MIT
repo: tue-mps/coco_panoptic_eomt_base_640_2x
revision: 1ac497947a2410fdb05279c5907c5209af37b9f1
