"""The runtime for exported models: ONNX Runtime on the CPU."""

from collections.abc import Sequence

import torch

from libreseg.errors import require_extra
from libreseg.runtimes.base import Queries, Runtime, Window, class_probabilities, split_batch, stack_windows

INPUT = "pixels"
OUTPUTS = ["class_logits", "mask_logits"]


class OnnxRuntime(Runtime):
    def __init__(self, graph: bytes) -> None:
        onnxruntime = require_extra("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch decodes on the same cores
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, windows: Sequence[Window], least_score: float | None) -> list[Queries]:
        pixels = stack_windows(windows)[..., :3].contiguous().numpy()
        class_logits, masks = map(torch.from_numpy, self._session.run(OUTPUTS, {INPUT: pixels}))
        stride = pixels.shape[1] // masks.shape[2]
        return split_batch(class_probabilities(class_logits, masks), masks, stride)
