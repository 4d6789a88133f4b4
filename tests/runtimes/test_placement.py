"""The GPU path on meta tensors, which needs no GPU."""

import pytest
import torch
from support import scene
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from libreseg.inference.options import Options
from libreseg.loading import make_pipeline
from libreseg.runtimes.portable import TorchRuntime
from libreseg.sources.frames import frames_of
from libreseg.sources.source import open_source


class OneDevice(TorchDispatchMode):
    """Fails on mixed devices, and answers each download with ones, or with `confident` queries' probabilities."""

    def __init__(self, confident):
        super().__init__()
        self.confident, self.downloads = confident, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {leaf.device.type for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf) and leaf.ndim}
        assert len(devices) < 2, f"{func} mixes {devices}"
        if devices == {"meta"} and kwargs.get("device") == torch.device("cpu"):
            self.downloads += 1
            values = torch.ones(args[0].shape, dtype=args[0].dtype)
            if values.is_floating_point():
                values[:, self.confident :] = values[..., 1:] = 0
            return values
        return func(*args, **kwargs)


def run(model, confident, images):
    checkpoint = model._checkpoint
    pipeline = make_pipeline(
        checkpoint, TorchRuntime(checkpoint.network(), torch.device("meta"), torch.half), Options(192, 8)
    )
    with OneDevice(confident) as mode:
        results = [result for _, result in pipeline.segment(frames_of(open_source(images)))]
    assert [(result.orig_shape, result.map.data.is_meta) for result in results] == [
        (i.size[::-1], True) for i in images
    ]
    return mode.downloads


@pytest.mark.parametrize("model", ["demo", "demo_semantic"])
def test_everything_stays_on_the_device_with_no_round_trip_per_query_or_image(model, request):
    model, images = request.getfixturevalue(model), [scene(), scene(size=(90, 140)), scene(size=(64, 64))]
    assert run(model, 1, images[:1]) == run(model, 12, images) <= 2


def test_the_check_catches_a_stray_tensor():
    with pytest.raises(AssertionError, match="mixes"), OneDevice(1):
        torch.ones(3, device="meta")[torch.tensor([0, 1])]
