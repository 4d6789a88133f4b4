"""Work on many files: folders, validation and scoring. Times are per image."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections import deque
from contextlib import chdir, closing, redirect_stdout

import peers
import yaml
from bench import race, row

import libreseg
from libreseg.data import shapes
from libreseg.metrics import PanopticQuality

COUNT = 12
PAIRS = 1024
LISTED = 118_000
MANY = """
import sys, time, libreseg
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
results, start = libreseg.LibreYOLO("demo-panoptic", device="cpu")(sys.argv[1], stream=True, save=True), time.time()
for count, _ in enumerate(results, 1):
    if count in (1000, 10000):
        print(time.time() - start, peak())
"""


def _subset(bench):
    """The last photos as a dataset of their own: its YAML, its image folder and its JSON."""
    root, content = bench.scratch / "subset", json.loads(bench.dataset.file.path.read_bytes())
    (root / "images").mkdir(parents=True, exist_ok=True)
    for path in bench.dataset.images[-COUNT:]:
        shutil.copyfile(path, root / "images" / path.name)
    annotations = content["annotations"][-COUNT:]
    images = [image for image in content["images"] if image["id"] in {entry["image_id"] for entry in annotations}]
    (root / "truth.json").write_text(json.dumps(content | {"images": images, "annotations": annotations}))
    fields = {"path": str(root), "val": "images", "annotations": {"val": "truth.json"}, "names": bench.dataset.names}
    (root / "data.yaml").write_text(yaml.safe_dump(fields | {"panoptic_dir": str(bench.dataset.file.folder)}))
    return str(root / "data.yaml"), str(root / "images")


def folders(bench):
    (data, images), ours, theirs, photos = _subset(bench), bench.ours(), peers.libreyolo(bench), bench.photos(COUNT)
    jobs = {
        "bare": lambda: [ours(photo) for photo in photos],
        "save": lambda: deque(ours(images, save=True, stream=True, verbose=False), 0),
        "val": lambda: ours.val(data, verbose=False),
        "their save": lambda: theirs(images, save=True),
        "their val": lambda: theirs.val(data=data),
    }
    with chdir(bench.scratch), redirect_stdout(sys.stderr):
        seconds, outputs = race(
            {name: lambda go, job=job: go and job() for name, job in jobs.items()}, [True] * 2, False
        )
    scores = [f"{outputs[name][0]['metrics/PQ']:.4f}" for name in ("val", "their val")]
    for work, key, remark in (("A folder with `save=True`", "save", ""), ("Panoptic `val`", "val", "PQ {} and {}; ")):
        remark = remark.format(*scores) + f"{seconds[key] / seconds['bare'] - 1:+.0%} on our bare model's time"
        row(work, {"libreseg": seconds[key], "LibreYOLO": seconds[f"their {key}"]}, remark, COUNT)


def video(bench):
    """A slow pan over a photo."""
    from support import write_clip  # which needs pytest and PyAV, as the GPU's benchmarks do not

    photo = bench.photos(1)[0].resize((1280 + 8 * COUNT, 720))
    frames = [photo.crop((8 * index, 0, 1280 + 8 * index, 720)) for index in range(COUNT)]
    clips = [str(write_clip(bench.scratch / f"{count}.mp4", frames[:count])) for count in (1, COUNT)]
    models = {"libreseg": bench.ours(), "LibreYOLO": peers.libreyolo(bench)}
    jobs = {
        name: lambda clip, model=model: deque(model(clip, save=True, stream=True), 0) for name, model in models.items()
    }
    with chdir(bench.scratch), redirect_stdout(sys.stderr):
        seconds, _ = race(jobs, clips[1:], clips[0])
    row("Panoptic s, 720p video with saving", seconds, per=COUNT)


def instance_val(bench):
    """Against our own outlines, in the YOLO format that both read."""
    (_, images), ours, run = _subset(bench), bench.ours("s", "segment"), bench.scratch / "outlined"
    ours(images, conf=0.5, save_labels="yolo", project=bench.scratch, name=run.name, verbose=False)
    data = run / "both.yaml"
    data.write_text(yaml.safe_dump({"path": str(run), "train": "images", "val": "images", "names": ours.names}))
    models = {"libreseg": ours, "LibreYOLO": peers.libreyolo(bench, "s", "segment")}
    jobs = {name: lambda go, model=model: go and model.val(data=str(data)) for name, model in models.items()}
    with chdir(bench.scratch), redirect_stdout(sys.stderr):
        seconds, _ = race(jobs, [True], False)
    row("Instance `val`", seconds, per=COUNT)


def start_up(bench):
    """From the call to its first result."""
    (folder := bench.scratch / "listed").mkdir()
    shapes.scene(0, (32, 24))[0].save(first := folder / "0.jpg")
    content = first.read_bytes()
    for index in range(1, LISTED):
        (folder / f"{index:012d}.jpg").write_bytes(content)
    model = libreseg.LibreYOLO("demo-panoptic", device="cpu")

    def seconds_to_first(options):
        start = time.perf_counter()
        with closing(model(folder, stream=True, project=bench.scratch, verbose=False, **options)) as results:
            next(results)
            return time.perf_counter() - start

    for work, options in (("", {}), (", saving with `exist_ok`", {"save": True, "exist_ok": True})):
        seconds = statistics.median(seconds_to_first(options) for _ in range(5))
        row(f"The first of {LISTED:,} files{work}", {"libreseg": seconds})


def scoring(bench):
    """Our own predictions for a few photos, repeated under new ids."""
    import hotcoco.panoptic
    from panopticapi.evaluation import pq_compute

    data, _ = _subset(bench)
    run, truth_dir = bench.scratch / "scored", str(bench.dataset.file.folder)
    model = bench.ours()
    model.val(data, save_json=True, project=bench.scratch, name=run.name, exist_ok=True, verbose=False)
    files = [str(bench.scratch / name) for name in ("many-truth.json", "many-pred.json")]
    for source, target in zip((bench.scratch / "subset/truth.json", run / "panoptic.json"), files, strict=True):
        content = json.loads(source.read_text())
        by_id = {image["id"]: image for image in content["images"]}
        entries = [content["annotations"][at % COUNT] for at in range(PAIRS)]
        content["images"] = [
            by_id[e["image_id"]] | {"id": at, "file_name": f"{at}.jpg"} for at, e in enumerate(entries)
        ]
        content["annotations"] = [entry | {"image_id": at} for at, entry in enumerate(entries)]
        with open(target, "w") as file:
            json.dump(content, file)
    folders = truth_dir, str(run / "panoptic")
    scorers = {
        "libreseg": lambda _: libreseg.score(*files, truth_dir=folders[0], pred_dir=folders[1], verbose=False)[
            "fitness"
        ],
        "panopticapi": lambda _: pq_compute(*files, *folders)["All"]["pq"],
        "hotcoco": lambda _: hotcoco.panoptic.pq_compute(*files, *folders)["All"]["pq"],
    }
    with redirect_stdout(sys.stderr):
        seconds, outputs = race(scorers, [None] * 3)
    for peer in ("panopticapi", "hotcoco"):
        gap = abs(outputs["libreseg"][0] - outputs[peer][0])
        row(
            f"`score`, {PAIRS:,} pairs of files",
            {name: seconds[name] for name in ("libreseg", peer)},
            f"PQ differs by {gap:.0e}",
        )

    quality, dataset = PanopticQuality(len(model.names)), bench.dataset
    found = [model(path).panoptic for path in dataset.images[-5:]]
    cases = [(one.data, one.segments_info, *dataset.truth(at - 5)) for at, one in enumerate(found)]
    row("PQ from arrays, COCO image", race({"libreseg": lambda case: quality.update(*case)}, cases * 20)[0])


def many(bench):
    (folder := bench.scratch / "many").mkdir()
    for seed in range(10000):
        shapes.scene(seed)[0].save(folder / f"{seed}.jpg")
    done = subprocess.run([sys.executable, "-c", MANY, folder], capture_output=True, check=True, cwd=bench.scratch)
    early, early_peak, late, late_peak = map(float, done.stdout.split())
    remark = f"{early:.1f} ms each in the first 1,000; peak {early_peak:.0f} MB then, {late_peak:.0f} MB at the end"
    row("10,000 small images, demo model, `save=True`", {"libreseg": late}, remark, 10000)
