"""Datasets: their YAML, COCO panoptic files and semantic masks. Nothing here imports torch."""

from libreseg.data.panoptic import PanopticDataset
from libreseg.data.semantic import SemanticDataset

__all__ = ["PanopticDataset", "SemanticDataset"]
