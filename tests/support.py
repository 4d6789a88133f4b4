"""Helpers that tests share."""

import dataclasses
import http.server
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from libreseg.data import shapes

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("LIBRESEG_SHARED", ROOT.parent / "shared"))
STAND_IN = SHARED / "checkpoints" / "eomt-s-coco64"

QUICK = {"epochs": 3, "imgsz": 64, "batch": 21, "verbose": False}
"""A short training run. The 64 images of `shapes` leave a last batch of one."""

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the reference data; set LIBRESEG_SHARED")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="measures or limits memory as Linux does")


def scene(seed=136, size=(160, 120)):
    return shapes.scene(seed, size)[0]


def saved(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
    return path


def same(one, other):
    return torch.equal(one.map.data, other.map.data) and one.summary() == other.summary()


def all_same(results, others):
    """Neither may have a result more than the other, nor none at all."""
    pairs = list(zip(results, others, strict=True))
    return bool(pairs) and all(same(one, other) for one, other in pairs)


def files_in(folder):
    """The content of each file that a user sees, by relative path."""
    files = (path for path in sorted(Path(folder).rglob("[!.]*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def resaved(model, path, **changes):
    """A model's checkpoint with some fields changed, as a file."""
    Path(path).write_bytes(dataclasses.replace(model._checkpoint, **changes).encode())
    return path


def spy_on_passes(model, monkeypatch):
    """The list that gets each pass's count of windows."""
    sizes, call = [], type(model._runtime).__call__

    def spy(runtime, windows, least_score):
        sizes.append(len(windows))
        return call(runtime, windows, least_score)

    monkeypatch.setattr(type(model._runtime), "__call__", spy)
    return sizes


PEAK_MB = """
def peak_mb():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
"""


def python(code, *arguments, env=None, check=True):
    """Run code in a new process."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=600)
    assert not check or done.returncode == 0, done.stderr
    return done


def seeded_transformers(width=64, depth=2, blocks=1, queries=6, classes=4, side=64, names=None, dinov3=False, **more):
    """transformers' EoMT with every weight random, so that none can be mixed up unnoticed."""
    transformers = pytest.importorskip("transformers")
    kind = "EomtDinov3" if dinov3 else "Eomt"
    config = getattr(transformers, f"{kind}Config")(
        hidden_size=width,
        num_hidden_layers=depth,
        num_attention_heads=width // 64,
        num_blocks=blocks,
        num_queries=queries,
        image_size=side,
        id2label=dict(enumerate(names or [f"LABEL_{index}" for index in range(classes)])),
        **({"intermediate_size": 4 * width} if dinov3 else {}) | more,
    )
    torch.manual_seed(width + depth)
    network = getattr(transformers, f"{kind}ForUniversalSegmentation")(config).eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        parameter.normal_(std=parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.3)
        parameter += "norm" in name and name.endswith("weight")
    network.attn_mask_probs.zero_()
    return network


@contextmanager
def serving(answer):
    """A server on loopback. `answer(request)` gives a status, headers and a body; yields the address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for key, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(key, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_clip(path, frames, rate=25, format=None):
    av = pytest.importorskip("av")
    with av.open(str(path), "w", format) as container:
        stream = container.add_stream("libx264", rate, {"crf": "10"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *frames[0].size, "yuv444p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return path


@contextmanager
def edited_json(path):
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


def mosaic(seeds, columns, size=(128, 96)):
    """Scenes side by side."""
    whole = Image.new("RGB", (columns * size[0], len(seeds) // columns * size[1]))
    for position, seed in enumerate(seeds):
        whole.paste(scene(seed, size), (position % columns * size[0], position // columns * size[1]))
    return whole


def iou(one, other):
    one, other = np.asarray(one, bool), np.asarray(other, bool)
    return (one & other).sum() / max(1, (one | other).sum())


def blobs(seed, hw=(60, 80), level=0.5):
    """A mask with several parts and holes."""
    coarse = np.random.default_rng(seed).random((hw[0] // 8, hw[1] // 8), np.float32)
    return np.asarray(Image.fromarray(coarse).resize(hw[::-1], Image.Resampling.BICUBIC)) > level
