"""New tasks and new kinds of model need no change outside their own module, and imports point one way."""

import ast
import graphlib
import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest
from libreseg_cli.main import run
from support import ROOT, files_in, python, scene
from toy_task import FOREGROUND, ForegroundMap

import libreseg
from libreseg import LibreVLM, LibreYOLO, Result, format_metrics, metrics
from libreseg.data import shapes
from libreseg.inference.segmenter import Prediction
from libreseg.predictor import PredictArguments, Predictor
from libreseg.results.maps import SemanticMask
from libreseg.tasks import TASKS

LAYERS = """
errors habits arrays parallel progress files labels
formats drawing results sources metrics data
families runtimes inference runs tasks hub loading
evaluation prediction cluster serving export training predictor model vlm
""".split()  # noqa: SIM905
"""Each imports only from those before it."""


def test_a_task_from_one_module_predicts_draws_and_validates(monkeypatch, capsys):
    monkeypatch.setitem(TASKS, FOREGROUND.name, FOREGROUND)
    model = LibreYOLO(LibreYOLO("demo-panoptic", "fg").save("mine-fg.safetensors"))
    image, ids, _ = shapes.scene(136, (160, 120))
    result = model(image, save=True, save_masks=True)
    assert model.task == "foreground" and isinstance(result.map, ForegroundMap) and result.panoptic is None
    assert (result.numpy().map.data == (ids > 2)).mean() > 0.97
    drawn_on = (np.asarray(result.plot(pil=True, labels=False)) != np.asarray(image)).any(2)
    assert (drawn_on == result.numpy().map.data).mean() > 0.999
    assert list(files_in("runs/predict")) == ["image0.jpg", "masks/image0.png"]

    scores = model.val("shapes", plots=True)
    assert scores["fitness"] > 0.97 and "any thing" in format_metrics(scores, per_class=True)
    assert list(files_in("runs/val")) == ["per_class.png", "worst.jpg"]
    assert run(["predict", "model=mine-fg.safetensors", "--json"]) == 0
    assert "foreground" in json.loads(capsys.readouterr().out)


class NearestHue(Predictor):
    """A model with no network, no queries and no checkpoint."""

    _task, _labels = TASKS["semantic"], shapes.LABELS
    labels = shapes.LABELS

    def _segmenter(self, options):
        return self

    def _identity(self):
        return "nearest hue"

    def segment(self, frames, on_error=None, work_ahead=True):
        for frame in frames:
            image = frame.load()
            distances = abs((np.asarray(image.convert("HSV"))[..., :1] / 255 - shapes._HUES + 0.5) % 1 - 0.5)
            classes = SemanticMask(distances.argmin(2).astype(np.int32))
            yield Prediction(frame, Result(image, classes, self.labels.by_index, frame.item.path))


def test_any_segmenter_predicts_saves_resumes_and_validates(folder):
    model = NearestHue()
    assert len(model(folder, save=True)) == len(files_in("runs/predict")) == 12
    assert model(folder, save=True, resume=True) == [] and "sky" in str(model(scene()))
    assert model.val("shapes", plots=True)["fitness"] > 0.95


def modules():
    """Each module's syntax tree, by its name under libreseg."""
    paths = (ROOT / "libreseg").rglob("*.py")
    parts = {path: path.relative_to(ROOT / "libreseg").with_suffix("").parts for path in paths}
    return {".".join(parts[path]).removesuffix(".__init__"): ast.parse(path.read_text("utf-8")) for path in parts}


def imports():
    """The modules that each imports, also inside functions and for type checking."""
    trees, imported = modules(), {}
    for name, tree in trees.items():
        imported[name] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "libreseg":
                package = node.module.removeprefix("libreseg").removeprefix(".")
                for alias in node.names:
                    submodule = f"{package}.{alias.name}".removeprefix(".")
                    imported[name].add(submodule if submodule in trees else package or "__init__")
    return imported


def test_imports_point_one_way():
    imported = imports()
    assert {name.partition(".")[0] for name in imported} == {*LAYERS, "__init__"}
    rank = {layer: index for index, layer in enumerate([*LAYERS, "__init__"])}
    for name, others in imported.items():
        assert not [other for other in others if rank[other.partition(".")[0]] > rank[name.partition(".")[0]]], name
    graphlib.TopologicalSorter(imported).prepare()  # raises on a cycle


def test_only_their_own_packages_name_a_task_or_a_family():
    for name, others in imports().items():
        if not name.startswith(("tasks", "families")):
            assert not [
                other
                for other in others
                if re.match(r"tasks\.(panoptic|semantic|instance)|families\.(eomt|unet)", other)
            ]
    for name, tree in modules().items():
        texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        if not name.startswith(("tasks", "families", "data.shapes")):
            assert not texts & {*TASKS, "eomt", "unet"} - {"instance"}, name  # which is also a segment's key


def test_importing_needs_no_torch():
    assert python("import sys, libreseg; print({'torch', 'numpy'} & set(sys.modules))").stdout == "set()\n"


def public_functions():
    classes = [
        LibreYOLO,
        LibreVLM,
        Predictor,
        Result,
        metrics.AveragePrecision,
        metrics.PanopticQuality,
        metrics.ConfusionMatrix,
    ]
    for owner in classes:
        yield from (value for name, value in vars(owner).items() if inspect.isfunction(value) and name[0] != "_")
    yield from (owner.__init__ for owner in classes if owner not in (Predictor, Result))
    for module in (libreseg, metrics):
        yield from filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))


@pytest.mark.parametrize("function", list(public_functions()), ids=lambda function: function.__qualname__)
def test_each_public_argument_is_documented(function):
    for name in set(inspect.signature(function).parameters) - {"self"}:
        assert re.search(rf"^\s+{name}: \S|`{name}`", function.__doc__, re.MULTILINE), name
    assert function.__doc__


def test_the_overloads_take_predicts_arguments():
    assert {*PredictArguments.__annotations__, "self", "source", "stream"} == {
        *inspect.signature(Predictor.predict).parameters
    }


@pytest.mark.slow
def test_an_editor_knows_what_predict_returns():
    api = pytest.importorskip("mypy.api")
    Path("script.py").write_text(
        """
from libreseg import LibreYOLO
model = LibreYOLO("demo-panoptic")
reveal_type(model("a.jpg", conf=0.5))
reveal_type(model.predict(["a.jpg"]))
reveal_type(model("photos", stream=True))
reveal_type(model("a.jpg").panoptic)
model("a.jpg", cnof=0.5)
"""
    )
    Path("mypy.ini").write_text(f"[mypy]\nmypy_path = {ROOT}\nfollow_imports = silent\nno_site_packages = true")
    report = re.sub(r"(\w+\.)+(?=[A-Zl])", "", api.run(["script.py"])[0])
    types = ["Result", "list[Result]", "Generator[Result, None, None]", "PanopticMap | None"]
    assert re.findall(r'Revealed type is "(.*)"', report) == types and "script.py:8: error" in report
