family: eomt
task: panoptic
size: l
imgsz: 640
queries: 200
labels: ade20k
score: PQ 50.6
license: MIT
repo: tue-mps/ade20k_panoptic_eomt_large_640
revision: main
