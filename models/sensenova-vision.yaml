family: sensenova
prompted: true
task: panoptic
size: 7b
labels: coco
score: PQ 48.8
license: CC BY-NC 4.0
repo: sensenova/SenseNova-Vision-7B-MoT
revision: "79548fcc5b954598799b9317f8d3ec5e347d5c0e"
weights: ema.safetensors
note: "sensenova-vision has 29.6 GB of weights, under CC BY-NC 4.0: for non-commercial use only."
