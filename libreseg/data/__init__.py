"""Datasets: their YAML, COCO panoptic files and semantic masks. Nothing here imports torch."""
