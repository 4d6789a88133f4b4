"""The runtime for exported models: ONNX Runtime on the CPU."""

from collections.abc import Sequence

import torch

from libreseg.errors import require_extra
from libreseg.runtimes.base import Queries, Runtime, Window, stacked, unbatched

INPUT = "pixels"
OUTPUTS = ["class_logits", "mask_logits"]


class OnnxRuntime(Runtime):
    def __init__(self, graph: bytes) -> None:
        onnxruntime = require_extra("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch decodes on the same cores
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, windows: Sequence[Window], conf: float | None) -> list[Queries]:
        pixels = stacked(windows)[..., :3].contiguous().numpy()
        class_logits, masks = map(torch.from_numpy, self._session.run(OUTPUTS, {INPUT: pixels}))
        return unbatched(class_logits.softmax(-1), masks, pixels.shape[1] // masks.shape[2])
