family: eomt
task: instance
size: l
imgsz: 1280
queries: 200
labels: coco-things
score: AP 48.8
license: MIT
repo: tue-mps/coco_instance_eomt_large_1280
revision: main
