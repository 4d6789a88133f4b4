family: eomt
task: panoptic
size: l
imgsz: 640
queries: 200
labels: coco
score: PQ 56.0
license: MIT
repo: tue-mps/coco_panoptic_eomt_large_640
revision: dcd130bed9b1ebda7041fd660fddb16f905b9c3b
