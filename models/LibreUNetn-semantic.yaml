family: unet
task: semantic
size: n
license: MIT
config: {encoder: plain}
