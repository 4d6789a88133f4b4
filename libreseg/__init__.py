"""Panoptic, semantic and instance segmentation. Importing this changes nothing, and does not import torch."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from libreseg.errors import DataError, ExportError, LibresegError, ModelError, OutputError, UsageError
from libreseg.habits import advice_for

if TYPE_CHECKING:
    from libreseg.evaluation.check import check
    from libreseg.evaluation.report import format_metrics
    from libreseg.evaluation.score import score
    from libreseg.evaluation.tables import format_table
    from libreseg.formats.text import to_json
    from libreseg.hub.catalogue import cards, find_card
    from libreseg.model import LibreYOLO
    from libreseg.results.result import Result
    from libreseg.results.result import Result as Results
    from libreseg.vlm.model import LibreVLM

__version__ = "0.1.0"
__all__ = [
    "SAMPLE_IMAGE",
    "DataError",
    "ExportError",
    "LibreVLM",
    "LibreYOLO",
    "LibresegError",
    "ModelError",
    "OutputError",
    "Result",
    "Results",
    "UsageError",
    "advice_for",
    "cards",
    "check",
    "find_card",
    "format_metrics",
    "format_table",
    "score",
    "to_json",
]

SAMPLE_IMAGE = str(Path(__file__).parent / "assets" / "coffee.png")
"""A cup of coffee, photographed by Rachel Michetti (CC0), from scikit-image."""

_LAZY = {
    "LibreVLM": "vlm.model",
    "LibreYOLO": "model",
    "Result": "results.result",
    "cards": "hub.catalogue",
    "check": "evaluation.check",
    "find_card": "hub.catalogue",
    "format_metrics": "evaluation.report",
    "format_table": "evaluation.tables",
    "score": "evaluation.score",
    "to_json": "formats.text",
}


def __getattr__(name: str) -> Any:
    name = "Result" if name == "Results" else name  # as the YOLO libraries call it
    if name not in _LAZY:
        raise AttributeError(f"module 'libreseg' has no attribute {name!r}.{advice_for(name)}")
    return getattr(importlib.import_module(f"libreseg.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
