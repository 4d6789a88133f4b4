family: unet
task: semantic
size: r50
license: Apache-2.0
repo: timm/resnet50.a1_in1k
revision: 767268603ca0cb0bfe326fa87277f19c419566ef
config: {encoder: resnet50}
