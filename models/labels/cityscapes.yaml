# Cityscapes (Cordts et al.), in the order of its training ids.
names: [road, sidewalk, building, wall, fence, pole, traffic light, traffic sign, vegetation, terrain, sky, person,
  rider, car, truck, bus, train, motorcycle, bicycle]
things: [11, 12, 13, 14, 15, 16, 17, 18]
