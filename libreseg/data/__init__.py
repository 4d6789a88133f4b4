"""Datasets: their YAML, and the labels of each task. Nothing here imports torch."""

from libreseg.data.instance import InstanceDataset
from libreseg.data.panoptic import PanopticDataset
from libreseg.data.semantic import SemanticDataset

__all__ = ["InstanceDataset", "PanopticDataset", "SemanticDataset"]
