family: eomt
task: panoptic
size: n
imgsz: 192
labels: shapes
license: MIT
asset: demo-panoptic.safetensors
sample: shapes.jpg
note: demo-panoptic knows only generated scenes of sky, ground and shapes. For photos, use LibreEoMTs-panoptic.
