"""The runtime for exported models: ONNX Runtime, on the CPU or through its CUDA provider."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from libreseg.errors import UsageError, require_extra
from libreseg.runtimes.base import Queries, Runtime, Window, class_probabilities, split_batch, stack_windows

INPUT = "pixels"
OUTPUTS = {"queries": ["class_logits", "mask_logits"], "map": ["class_map"]}

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CERTAIN_LOGIT = 8.0


def choose_onnx_device(device: str | int | torch.device) -> torch.device:
    """CUDA only when it is asked for by name or number. torch need not have it."""
    name = str(device).lower()
    if name in ("auto", "cpu"):
        return torch.device("cpu")
    index = "0" if name == "cuda" else name.removeprefix("cuda:")
    if not index.isdecimal():
        raise UsageError(f"device={device!r}: an ONNX file runs on 'cpu', 'cuda' or one GPU's number.")
    if _CUDA not in require_extra("onnxruntime", "onnx").get_available_providers():
        raise UsageError(f"device={device!r}: this ONNX Runtime has no CUDA provider. Install onnxruntime-gpu for it.")
    return torch.device("cuda", int(index))


class OnnxRuntime(Runtime):
    """Its answers are on the CPU, wherever the graph ran."""

    def __init__(self, graph: bytes, class_count: int, device: torch.device) -> None:
        onnxruntime = require_extra("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch decodes on the same cores
        providers: list[Any] = [(_CUDA, {"device_id": device.index}), _CPU] if device.type == "cuda" else [_CPU]
        self._session = onnxruntime.InferenceSession(graph, options, providers=providers)
        if device.type == "cuda" and _CUDA not in self._session.get_providers():  # it falls back by itself
            raise UsageError(f"ONNX Runtime could not start on {device}. Check its CUDA and cuDNN versions.")
        self._class_count = class_count

    def outputs(self, windows: Sequence[Window]) -> list[np.ndarray]:
        """The graph's own."""
        return self._session.run(None, {INPUT: stack_windows(windows)[..., :3].contiguous().numpy()})

    def __call__(self, windows: Sequence[Window], least_score: float | None) -> list[Queries]:
        outputs = self.outputs(windows)
        if len(outputs) == len(OUTPUTS["map"]):
            return [self._queries_of(classes) for classes in outputs[0]]
        class_logits, masks = map(torch.from_numpy, outputs)
        return split_batch(class_probabilities(class_logits, masks), masks, windows[0].side // masks.shape[2])

    def _queries_of(self, classes: np.ndarray) -> Queries:
        """A query for each class in a window's map, so that the one decoder serves."""
        present = np.flatnonzero(np.bincount(classes.reshape(-1)))
        probs = (present[:, None] == np.arange(self._class_count)).astype(np.float32)
        is_class = torch.from_numpy(classes == present[:, None, None])
        return Queries(probs, torch.where(is_class, _CERTAIN_LOGIT, -_CERTAIN_LOGIT), stride=1)
