"""A checkpoint is right or refused."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from support import SHARED, edited_json, needs_shared, same, scene, seeded_transformers

from libreseg import LibreYOLO, ModelError
from libreseg.hub.catalogue import ASSETS, label_set
from libreseg.hub.reading import read_metadata, read_tensors

transformers = pytest.importorskip("transformers")
WINDOWS = {"size": {"shortest_edge": 64, "longest_edge": None}, "do_split_image": True}
COCO = label_set("coco")


@pytest.fixture(scope="module")
def theirs():
    network = seeded_transformers(names=list("abcd"))
    network.class_predictor.weight *= 10
    network.query.weight *= 50
    return network


def write(network, preprocessor=None, folder="m-semantic", **options):
    network.save_pretrained(folder, **options)
    if preprocessor is not None:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return Path(folder)


def opened(path, **options):
    return LibreYOLO(path, device="cpu", precision="fp32", **options)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
        {"image_mean": 0.1, "image_std": 0.9},
        {"image_mean": [0.9, 0.1, 0.4]},
        {"do_normalize": False},
        {"rescale_factor": 1 / 64},
        {"do_rescale": False, "image_mean": [100, 20, 200], "image_std": [30, 90, 60]},
    ],
    ids=str,
)
def test_a_preprocessors_normalisation_gives_transformers_map(theirs, fields):
    folder, image = write(theirs, WINDOWS | fields), scene(size=(150, 64))
    processor = transformers.EomtImageProcessor(**WINDOWS | fields)
    outputs = theirs(**processor(images=image, return_tensors="pt"))
    (expected,) = processor.post_process_semantic_segmentation(outputs, [(64, 150)])
    model = opened(folder)
    assert len(expected.unique()) > 1 and (model(image).map.data == expected).float().mean() > 0.999
    assert same(opened(model.save("mine.safetensors"))(image), model(image))


def test_a_preprocessors_geometry_is_kept(theirs):
    padded = opened(write(theirs, {"size": {"shortest_edge": 96, "longest_edge": 96}, "do_pad": True}))
    assert (padded.imgsz, padded._checkpoint.fit) == (96, "pad")
    with pytest.raises(ModelError, match="do_split_image"):
        opened(write(theirs, WINDOWS, "m-panoptic"), things=[0])


@pytest.mark.parametrize(
    ("file", "fields", "named"),
    [
        ("preprocessor_config", {"resample": 3}, "resample"),
        ("preprocessor_config", {"do_resize": False}, "do_resize"),
        ("preprocessor_config", {"size": {"height": 64, "width": 64}}, "size"),
        ("preprocessor_config", {"size": {"shortest_edge": 64, "longest_edge": 99}}, "longest_edge"),
        ("preprocessor_config", {"size": {"shortest_edge": 70}}, "input size of 70"),
        ("preprocessor_config", {"image_std": [1, 0, 1]}, "image_std"),
        ("preprocessor_config", {"image_mean": "grey"}, "image_mean"),
        ("config", {"model_type": "mask2former"}, "model_type"),
        ("config", {"hidden_act": "gelu_new"}, "hidden_act"),
        ("config", {"rope_parameters": {"rope_type": "yarn"}}, "rope_parameters"),
        ("config", {"use_swiglu_ffn": True}, "use_swiglu_ffn"),
        ("config", {"num_upscale_blocks": 3}, "num_upscale_blocks"),
        ("config", {"num_blocks": 2}, "num_blocks"),
        ("config", {"num_attention_heads": 5}, "5 heads"),
        ("config", {"image_size": [32, 128]}, "image_size"),
        ("config", {"id2label": {"0": "a"}}, "1 class names for 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_that_cannot_be_honoured_is_named(theirs, file, fields, named):
    with edited_json(write(theirs, WINDOWS) / f"{file}.json") as content:
        content |= fields
    with pytest.raises(ModelError, match=named):
        opened("m-semantic")


def test_the_count_of_heads_comes_from_the_config(theirs):
    with edited_json(write(theirs) / "config.json") as content:
        content["num_attention_heads"] = 4
    pixels = torch.zeros(1, 64, 64, 3, dtype=torch.uint8).random_()
    values = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    expected = type(theirs).from_pretrained("m-semantic")(pixel_values=values.permute(0, 3, 1, 2))
    class_logits, _ = opened("m-semantic")._checkpoint.network()(pixels)
    torch.testing.assert_close(class_logits, expected.class_queries_logits, atol=2e-3, rtol=0)


@pytest.mark.parametrize("probability", [1.0, 0.01])
def test_a_model_that_still_needs_masked_attention_is_refused(theirs, probability):
    torch.save(theirs.state_dict() | {"attn_mask_probs": torch.tensor([probability])}, "m-sem.pt")
    with pytest.raises(ModelError, match="attn_mask_probs"):
        opened("m-sem.pt", names=list("abcd"))


@pytest.mark.parametrize("grid", [(9, 16), (16, 9), (8, 18), (12, 12)])
def test_a_position_table_that_is_no_square_is_refused(grid):
    weights = seeded_transformers(side=192).state_dict()
    table = F.interpolate(torch.randn(1, 64, 5, 5), grid, mode="bicubic")[0].flatten(1).T
    torch.save(weights | {"embeddings.position_embeddings.weight": table}, "bare-sem.pt")
    size = (16 * grid[0], 16 * grid[1])
    torch.save(
        {"state_dict": weights, "hyper_parameters": {"img_size": size, "stuff_classes": [0, 2]}}, "m-panoptic.ckpt"
    )
    if grid == (12, 12):
        assert opened("bare-sem.pt", names=list("abcd")).imgsz == 192
        assert opened("m-panoptic.ckpt", names=list("abcd"))._labels.things == (1, 3)
        return
    for name in ("bare-sem.pt", "m-panoptic.ckpt"):
        with pytest.raises(ModelError, match=rf"{size[0]}(x|, ){size[1]}.*only square"):
            opened(name, names=list("abcd"))


def test_a_fine_tune_gets_no_other_datasets_names_and_a_bare_file_says_what_it_takes(capsys):
    network = seeded_transformers(classes=19, queries=100)
    with pytest.raises(ModelError, match="names="):
        opened(write(network))
    torch.save(network.state_dict(), "bare-sem.pt")
    assert opened("bare-sem.pt").names[0] == "road" and "takes those of cityscapes" in capsys.readouterr().err


def test_translated_names_keep_their_things_and_ids():
    names = [f"класс {index}" for index in range(133)]
    network = seeded_transformers(queries=200, names=COCO.names)
    torch.save(network.state_dict(), "bare-panoptic.pt")
    for path in (write(network, folder="m-panoptic"), "bare-panoptic.pt"):
        labels = opened(path, names=names)._labels
        assert (labels.names, labels.things, labels.ids) == (tuple(names), COCO.things, COCO.ids)


@pytest.mark.parametrize(
    "name",
    [
        "ade20k_semantic_eomt_large_512",
        "ade20k_semantic_eomt_large_512/model.safetensors",
        "hub/models--tue-mps--my_semantic_eomt/snapshots/0123abcd",
    ],
)
def test_a_folder_named_as_the_authors_name_theirs(theirs, name):
    write(theirs, folder=name.removesuffix("/model.safetensors"))
    assert opened(name).task == "semantic"


def test_a_sharded_folder_and_a_runs_folder(theirs, trained_run):
    sharded = write(theirs, folder="sharded-sem", max_shard_size="200KB")
    shards = sorted(sharded.glob("*.safetensors"))
    assert len(shards) > 2 and same(opened(sharded)(scene()), opened(write(theirs))(scene()))
    shards[1].unlink()
    with pytest.raises(ModelError, match=f"{shards[1].name} is missing"):
        opened(sharded)
    assert same(opened(trained_run["save_dir"])(scene()), opened(trained_run["best_checkpoint"])(scene()))


@pytest.mark.parametrize(
    "fields",
    [
        {"format_version": "1"},
        {"family": 7},
        {"imgsz": 100},
        {"imgsz": 2**20},
        {"task": "depth"},
        {"task": ""},
        {"fit": "stretch"},
        {"names": ["a"]},
        {"names": "abcde"},
        {"names": ["a", "b", "c", "d", " "]},
        {"things": [5]},
        {"things": [-1]},
        {"ids": [1, 1, 2, 3, 4]},
        {"mean": [0.5]},
        {"format_version": 2, "value_range": [7, 7]},
        {"format_version": 2, "bands": [0, 1]},
        {"format_version": 2, "view": {"scale": 0}},
        {"config": {"heads": 5}},
        {"config": {"query_blocks": 0}},
        {"config": {"query_blocks": 7}},
        {"config": {"depth": 10**9}},
        {"config": {"rotary": True}},
    ],
    ids=str,
)
def test_our_own_metadata_is_checked_as_strictly(fields):
    demo = ASSETS / "demo-panoptic.safetensors"
    description = json.loads(read_metadata(demo)["libreseg"])
    description |= fields | {"config": description["config"] | fields.get("config", {})}
    save_file(read_tensors(demo), "m", {"libreseg": json.dumps(description)})
    with pytest.raises(ModelError):
        opened("m", task="panoptic")


@pytest.mark.parametrize("layout", ["ours", "torch"])
def test_a_model_does_not_depend_on_its_file_once_open(demo_semantic, theirs, layout):
    if layout == "ours":
        demo_semantic.save("m-sem.pt")
    else:
        torch.save({"model": theirs.state_dict(), "names": list("abcd")}, "m-sem.pt")
    model = opened("m-sem.pt")
    expected = model(scene())
    with open("m-sem.pt", "r+b") as file:
        file.write(os.urandom(os.path.getsize("m-sem.pt")))
    assert same(model(scene()), expected) and same(opened(model.save("copy"))(scene()), expected)


@needs_shared
def test_the_published_settings_files_change_nothing():
    stand_in = SHARED / "checkpoints/eomt-s-coco64"
    shutil.copy(stand_in / "model.safetensors", "bare-panoptic.safetensors")
    described, bare = (opened(path, task="panoptic")._checkpoint for path in (stand_in, "bare-panoptic.safetensors"))
    assert described.description() == bare.description()
    torch.testing.assert_close(described.weights, bare.weights, atol=0, rtol=0)
