family: eomt
task: instance
size: l
imgsz: 640
queries: 200
labels: coco-things
score: AP 45.2
license: MIT
repo: tue-mps/coco_instance_eomt_large_640
revision: "a43666870d47a7010bfea2c4554f7ca829714558"
