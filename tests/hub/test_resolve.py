import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from support import same, scene, seeded_transformers

from libreseg import LibreYOLO, ModelError, UsageError, cards
from libreseg.hub.catalogue import ASSETS, find_card, label_set, read_card
from libreseg.hub.reading import read_metadata, read_tensors
from libreseg.tasks import TASKS, task_in_name


@pytest.fixture(scope="module")
def weights():
    return seeded_transformers().state_dict()


def stored(name, content):
    torch.save(content, name)
    return name


@pytest.mark.parametrize("card", cards(), ids=lambda card: card.name)
def test_every_card_is_whole(card):
    assert find_card(f"{card.name.upper()}.PT") is card
    assert card.prompted or task_in_name(card.name) is TASKS[card.task]
    assert card.revision == "main" or len(card.revision) == 40
    if card.labels:
        labels = label_set(card.labels)
        assert len(set(labels.names)) == len(labels) and 0 < len(labels.things) <= len(labels)
        assert (len(labels.things) == len(labels)) == TASKS[card.task].has_only_things


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("x-panoptic.pt", "panoptic"),
        ("X-SEM.PT", "semantic"),
        ("a-panoptic-1280", "panoptic"),
        ("b-semantic (1).pt", "semantic"),
        ("my-semiconductor.pt", None),
    ],
)
def test_task_from_the_name(name, task):
    assert task_in_name(name) is TASKS.get(task)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(ModelError, match="Did you mean 'LibreEoMTs-panoptic'"):
        LibreYOLO("LibreEoMTs-panoptc.pt")
    with pytest.raises(ModelError, match="no file"):
        LibreYOLO("weights/gone.pt")


def test_a_task_is_never_guessed(weights):
    libreyolo = {"model": weights, "names": dict(enumerate("abcd")), "thing_class_ids": [1]}
    with pytest.raises(ModelError, match="Pass task="):
        LibreYOLO(stored("plain.pt", libreyolo))
    assert LibreYOLO("plain.pt", "panoptic").task == "panoptic"
    assert LibreYOLO(stored("told.pt", libreyolo | {"task": "panoptic"})).task == "panoptic"
    with pytest.raises(ModelError, match="says semantic but the file says panoptic"):
        LibreYOLO(stored("x-sem.pt", libreyolo | {"task": "panoptic"}))
    with pytest.raises(UsageError, match="is a semantic model"):
        LibreYOLO(stored("x-sem.pt", libreyolo), "panoptic")
    with pytest.raises(ModelError, match="'detect' checkpoint"):
        LibreYOLO(stored("x.pt", libreyolo | {"task": "detect"}))
    assert LibreYOLO(stored("x-seg.pt", libreyolo))._labels.things == (1,)
    del libreyolo["thing_class_ids"]
    for name, more in (("x.pt", {"task": "segment"}), ("x-seg.pt", {})):
        model = LibreYOLO(stored(name, libreyolo | more))
        assert (model.task, model._labels.things) == ("instance", (0, 1, 2, 3))
    assert LibreYOLO("x-seg.pt", "semantic")._checkpoint.trained_for == ""
    assert LibreYOLO("told.pt", "semantic")._checkpoint.fit == "pad"


def test_names_and_things_are_never_invented(weights):
    stored(
        "x-panoptic.pt",
        {"state_dict": {key.replace("layers.0", "layers._orig_mod.0"): v for key, v in weights.items()}},
    )
    with pytest.raises(ModelError, match="names="):
        LibreYOLO("x-panoptic.pt")
    with pytest.raises(ModelError, match="things="):
        LibreYOLO("x-panoptic.pt", names=list("abcd"))
    with pytest.raises(UsageError, match="3 names"):
        LibreYOLO("x-panoptic.pt", names=list("abc"))
    assert LibreYOLO("x-panoptic.pt", names=list("abcd"), things=["c", 0])._checkpoint.labels.things == (0, 2)


def test_shapes_identify_a_label_set_but_a_class_count_does_not():
    assert LibreYOLO(stored("a-sem.pt", seeded_transformers(classes=19, queries=100).state_dict())).names[0] == "road"
    with pytest.raises(ModelError, match="names="):
        LibreYOLO(stored("b-sem.pt", seeded_transformers(classes=19).state_dict()))


@pytest.mark.parametrize("name", ["m.safetensors", "LibreEoMTl-panoptic.pt"])
def test_save_gives_one_file_that_opens_alike(demo, name):
    again = LibreYOLO(demo.save(name), device="cpu", precision="fp32")
    assert os.listdir() == [name] and again.names == demo.names and same(again(scene()), demo(scene()))
    again.save(name)
    assert same(LibreYOLO(name, device="cpu", precision="fp32")(scene()), demo(scene()))


def test_format_1_stays_readable_and_a_newer_one_says_so():
    tensors, metadata = (read(ASSETS / "demo-panoptic.safetensors") for read in (read_tensors, read_metadata))
    description = json.loads(metadata["libreseg"])
    assert description["format_version"] == 1
    save_file(tensors, "new.safetensors", {"libreseg": json.dumps(description | {"format_version": 99})})
    with pytest.raises(ModelError, match="upgrade"):
        LibreYOLO("new.safetensors")


@pytest.mark.parametrize("keep", [0, 5, 200, -1000])
@pytest.mark.parametrize("write", [torch.save, save_file])
def test_a_truncated_file_is_named(weights, write, keep):
    write(dict(weights), "cut-panoptic.pt")
    Path("cut-panoptic.pt").write_bytes(Path("cut-panoptic.pt").read_bytes()[:keep])
    with pytest.raises(ModelError, match=r"Cannot open cut-panoptic\.pt"):
        LibreYOLO("cut-panoptic.pt")


def test_every_key_is_accounted_for(weights):
    without = lambda gone: {key: value for key, value in weights.items() if key != gone}  # noqa: E731
    cases = {
        "not an EoMT": torch.nn.Linear(2, 2).state_dict(),
        "not a state dict": torch.ones(3),
        "missing weights 'norm.bias'": without("layernorm.bias"),
        "unexpected weights 'extra'": weights | {"extra": torch.ones(1)},
        "misshapen weights 'norm.bias'": weights | {"layernorm.bias": torch.ones(1)},
        "DINOv3": without("embeddings.position_embeddings.weight"),
    }
    for message, content in cases.items():
        with pytest.raises(ModelError, match=message):
            LibreYOLO(stored("x-sem.pt", content), names=list("abcd"))
    with pytest.raises(ModelError, match="gated"):
        LibreYOLO("tue-mps/coco_panoptic_eomt_small_640_2x_dinov3")


def test_pickled_code_is_not_run():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with pytest.raises(ModelError, match="pickled"):
        LibreYOLO(stored("x-panoptic.pt", {"model": Payload()}))
    assert not os.path.exists("ran")


def test_a_card_is_read_with_its_types():
    card = Path("mine-semantic.yaml")
    fields = "family: eomt\ntask: semantic\nsize: s\nlicense: MIT\n"
    card.write_text(fields + "config: {widths: [8, 16], rotary: false, eps: 1.0e-5}")
    assert read_card(card).config == {"widths": [8, 16], "rotary": False, "eps": 1e-5}
    for wrong in ("imgsz: large", "imgsize: 640"):
        card.write_text(fields + wrong)
        with pytest.raises(ModelError, match=r"mine-semantic\.yaml.*imgs"):
            read_card(card)
