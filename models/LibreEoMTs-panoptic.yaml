family: eomt
task: panoptic
size: s
imgsz: 640
queries: 200
labels: coco
score: PQ 46.7
license: MIT
repo: tue-mps/coco_panoptic_eomt_small_640_2x
revision: 10f5326794a8ce7e0e975791033ae1c13aec3767
