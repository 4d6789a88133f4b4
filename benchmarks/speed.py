"""Time libreseg beside its peers, and print the table of docs/speed.md.

    python benchmarks/speed.py WEIGHTS DATA [--device cuda] [--only NAME ...]

WEIGHTS is a folder with a COCO panoptic EoMT-S in transformers' layout, and DATA a COCO panoptic dataset's YAML.
On CUDA it needs only transformers besides libreseg; on the CPU, benchmarks/requirements.txt.
"""

import argparse
import importlib.util
import tempfile
from pathlib import Path

import folders
import gpu
import predicting as cpu
import torch
import transformers
import unet
from bench import Bench

GROUPS = {
    "cpu": [
        cpu.panoptic,
        cpu.sizes,
        cpu.semantic,
        cpu.instance,
        cpu.dinov3,
        cpu.large,
        unet.unet,
        cpu.openvino,
        cpu.drawing,
        cpu.polygons,
        cpu.command,
        folders.folders,
        folders.video,
        folders.instance_val,
        folders.scoring,
        folders.start_up,
        folders.many,
    ],
    "cuda": [gpu.single, gpu.batches],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", choices=GROUPS, default="cpu")
    parser.add_argument("--only", nargs="+", choices=[group.__name__ for groups in GROUPS.values() for group in groups])
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    hardware = torch.cuda.get_device_name() if arguments.device == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    print(
        f"{hardware}, {torch.get_num_threads()} threads,",
        f"torch {torch.__version__}, transformers {transformers.__version__}\n",
    )
    print("| Work | libreseg | Peers | Ratio | Accuracy and notes |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        has_libreyolo = importlib.util.find_spec("libreyolo") is not None
        bench = Bench(
            arguments.weights.resolve(), arguments.data.resolve(), Path(scratch), arguments.device, has_libreyolo
        )
        for group in GROUPS[arguments.device]:
            if not arguments.only or group.__name__ in arguments.only:
                group(bench)


if __name__ == "__main__":
    main()
