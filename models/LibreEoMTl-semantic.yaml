family: eomt
task: semantic
size: l
imgsz: 512
queries: 100
labels: ade20k
score: mIoU 58.4
license: MIT
repo: tue-mps/ade20k_semantic_eomt_large_512
revision: aeb262f5a0bc609236d27f1277c3173ce57aeb27
