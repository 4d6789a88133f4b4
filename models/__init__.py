"""The catalogue: a YAML card per checkpoint, and the label sets that cards name."""
