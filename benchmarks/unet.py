"""The ResNet-18 U-Net beside that of segmentation-models-pytorch, in torch and in ONNX Runtime.

Both fit an image's short side to 512. The peer takes the whole image in one pass, in the plain way.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from bench import race, row
from PIL import Image

from libreseg import LibreYOLO
from libreseg.families.network import normalised

SIDE = 512


def _peer(forward):
    @torch.inference_mode()
    def predict(image):
        width, height = (round(length * SIDE / min(image.size)) for length in image.size)
        pixels = torch.from_numpy(np.array(image.resize((width, height), Image.Resampling.BILINEAR)))
        padded = F.pad(normalised(pixels).permute(2, 0, 1), (0, -width % 32, 0, -height % 32))
        logits = forward(padded[None].contiguous())[..., :height, :width]
        return F.interpolate(logits, image.size[::-1], mode="bilinear")[0].argmax(0)

    return predict


def _on_onnx_runtime(network, path):
    import onnxruntime

    example, free_sides = torch.zeros(1, 3, SIDE, SIDE), {"pixels": {2: "height", 3: "width"}}
    torch.onnx.export(network, (example,), path, input_names=["pixels"], dynamic_axes=free_sides, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contestant
    session = onnxruntime.InferenceSession(path, options)
    return lambda pixels: torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])


def unet(bench):
    import segmentation_models_pytorch as smp

    ours = LibreYOLO("LibreUNetr18-semantic", device="cpu")
    ours.train("shapes", epochs=1, imgsz=128, project=bench.scratch, verbose=False)
    exported = LibreYOLO(ours.export(imgsz=SIDE, path=bench.scratch / "unet.onnx"))
    theirs = smp.Unet("resnet18", encoder_weights=None, classes=len(ours.names)).eval()
    runtimes = {"torch": (ours, theirs), "ONNX": (exported, _on_onnx_runtime(theirs, str(bench.scratch / "smp.onnx")))}
    inputs = {
        "a square image": [photo.resize((SIDE, SIDE)) for photo in bench.photos(7)],
        "COCO photo": bench.photos(9),
        "12 megapixels": bench.large(3),
    }
    for runtime, (model, forward) in runtimes.items():
        contestants = {"libreseg": partial(model, imgsz=SIDE, tile=False), "smp": _peer(forward)}
        for work, images in inputs.items():
            row(f"U-Net in {runtime}, {work}", race(contestants, images)[0])
