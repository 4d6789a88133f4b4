import inspect
import json
import shlex
from pathlib import Path

import pytest
from libreseg_cli.commands import cli
from libreseg_cli.main import run
from support import python

from libreseg import LibreYOLO, cards, to_json


@pytest.fixture
def command(capsys):
    def call(line):
        code = run(shlex.split(line))
        return code, *capsys.readouterr()

    return call


def test_predict_names_what_it_found_and_says_what_it_used(command):
    code, out, err = command("predict model=demo-panoptic save=True")
    assert code == 0 and "2 circle" in out and "sky" in out
    assert (
        all(part in err for part in ("sample image", "knows only", "runs/predict"))
        and Path("runs/predict/shapes.jpg").is_file()
    )


@pytest.mark.parametrize(
    "options",
    [
        "classes=sky,1 --json",
        "--classes [0,ground] json=true",
        """--json "classes=['sky', 'ground']" save-json=False""",
        "--classes=0,1 --json true",
    ],
)
def test_spellings(command, folder, options):
    code, out, _ = command(f"predict --model demo-panoptic source=photos {options}")
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 0 and len(lines) == 12 and not Path("runs").exists()
    assert {segment["name"] for line in lines for segment in line["segments_info"]} == {"sky", "ground"}


def test_a_value_may_hold_an_equals_sign(command, folder):
    (folder / "00.jpg").rename("a=b.jpg")
    assert all(
        command(f"predict model=demo-panoptic {source}")[1].startswith("a=b.jpg")
        for source in ("source=a=b.jpg", "--source a=b.jpg")
    )


def test_a_damaged_file_exits_3_after_the_rest(command, folder):
    (folder / "05.jpg").write_bytes((folder / "05.jpg").read_bytes()[:1500])
    code, out, err = command("predict model=demo-panoptic source=photos")
    assert (code, len(out.splitlines())) == (3, 11) and "05.jpg" in err


@pytest.mark.parametrize(
    ("line", "expected", "words"),
    [
        ("predict sorce=a.jpg", 2, "source"),
        ("predit", 2, "predict"),
        ("predict a.jpg", 2, "key=value"),
        ("predict conf=high", 2, "conf"),
        ("predict save=maybe", 2, "save"),
        ("predict model=LibreUNetn-semantic", 4, "Train it"),
        ("predict model=LibreEoMTs-panotic", 4, "LibreEoMTs-panoptic"),
        ("predict model=demo-panoptic source=gone.jpg", 3, "gone.jpg"),
        ("val model=demo-panoptic", 2, "data"),
        ("val model=demo-panoptic data=gone.yaml", 3, "gone.yaml"),
        ("train model=demo-panoptic data=shapes", 2, "semantic"),
        ("export model=demo-panoptic task=semantic format=tflite", 2, "onnx"),
        ("export model=demo-panoptic task=semantic path=set.yaml", 5, "set.yaml exists"),
        ("export model=demo-panoptic task=semantic precision=fp16", 2, "always fp32"),
        ("score truth=file pred=file", 3, "JSON"),
    ],
)
def test_one_message_and_its_exit_code(command, line, expected, words):
    Path("file").touch()
    Path("set.yaml").write_text("mine")
    code, out, err = command(line)
    assert (code, out, err.count("Error: ")) == (expected, "", 1) and words in err.splitlines()[-1]


def test_val_prints_a_table_or_pythons_dict(command, demo):
    table = command("val model=demo-panoptic data=shapes per_class=True")[1]
    assert {"all", "things", "stuff", "circle"} < {line.split()[0] for line in table.splitlines() if line}
    found = json.loads(command("val model=demo-panoptic data=shapes device=cpu precision=fp32 --json")[1])
    expected = json.loads(to_json(demo.val("shapes")))
    assert found.keys() == expected.keys() and found["per_class"] == expected["per_class"]


def test_models_and_check(command, dataset):
    out = command("models")[1]
    assert all(card.name in out for card in cards()) and "PQ 46.7" in out
    assert command("check data=set")[0] == 0
    (dataset / "images/train/003.png").write_bytes(b"")
    code, out, _ = command("check data=set task=semantic")
    assert code == 3 and "003.png" in out and "triangle" in out


def test_only_a_model_needs_torch(dataset):
    code = """
import sys
from libreseg_cli.commands import cli
from libreseg_cli.main import run
for line in ("--help", "predict --help", "models"):
    assert run(line.split()) == 0 and "numpy" not in sys.modules
json = "set/panoptic/val.json"
for line in ("check data=set", f"score truth={json} pred={json}", "score truth=set/masks pred=set/masks"):
    assert run(line.split()) == 0
print("torch" in sys.modules)
"""
    assert python(code).stdout.endswith("False\n")


@pytest.mark.slow
def test_the_offline_checks_need_no_extra():
    code = """
import sys
sys.modules.update(dict.fromkeys("av scipy timm torchvision onnx ray transformers cv2 pillow_heif".split()))
from libreseg_cli.commands import cli
from libreseg_cli.main import run
assert run("train model=LibreUNetn-semantic data=shapes epochs=1".split()) == 0
assert run("predict model=demo-panoptic save=True".split()) == 0
assert run("val model=demo-panoptic data=shapes".split()) == 0
assert run("export model=runs/train/weights/best-semantic.safetensors".split()) == 1
"""
    message = python(code, env={"HF_HUB_OFFLINE": "1"}).stderr.splitlines()[-1]
    assert message.endswith('pip install "libreseg[onnx]"')


@pytest.mark.parametrize("name", ["predict", "val", "train", "export"])
def test_the_options_are_pythons_arguments(name):
    own = set(inspect.signature(getattr(LibreYOLO, name)).parameters) - {"self"}
    factory = set(inspect.signature(LibreYOLO).parameters)
    options = {parameter.name for parameter in cli.commands[name].params} - {"json", "per_class", "quiet", "masks"}
    assert options <= own | factory
    assert own - options <= {"stream", "on_error", "color_format", "confidence"}


def test_a_program_with_no_console(monkeypatch, folder, capsys):
    monkeypatch.setattr("sys.stderr", None)
    assert len(LibreYOLO("demo-panoptic")("photos", save=True)) == 12 and capsys.readouterr().out == ""
    monkeypatch.setattr("sys.stdout", None)
    assert run(["val", "model=demo-panoptic", "data=shapes"]) == 0
    assert run(["val", "model=demo-panoptic", "data=gone.yaml"]) == 3
