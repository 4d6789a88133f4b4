family: eomt
task: semantic
size: l
imgsz: 1024
queries: 100
labels: cityscapes
score: mIoU 84.2
license: MIT
repo: tue-mps/cityscapes_semantic_eomt_large_1024
revision: main
