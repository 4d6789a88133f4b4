# The generated `shapes` scenes.
names: [sky, ground, circle, square, triangle]
things: [2, 3, 4]
