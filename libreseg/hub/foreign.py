"""What other libraries say about a model, besides its weights. Each field that shapes the answer is kept or refused."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from libreseg.errors import UsageError
from libreseg.families import FAMILIES
from libreseg.families.base import Normalisation
from libreseg.families.network import IMAGENET_MEAN, IMAGENET_STD
from libreseg.hub.checkpoint import Checkpoint, check_labels
from libreseg.hub.download import CONFIG, PREPROCESSOR_CONFIG
from libreseg.inference.options import Fit, check_imgsz
from libreseg.labels import Labels, ordered_names

_BILINEAR = 2


@dataclass(frozen=True)
class ForeignSettings:
    network: Mapping[str, Any] = field(default_factory=dict)
    """Under the names of transformers' config.json."""
    names: tuple[str, ...] | None = None
    """None where the files have no place for them, and empty where they hold only placeholders."""
    task: str = ""
    things: tuple[int, ...] | None = None
    stuff: tuple[int, ...] | None = None
    imgsz: int | None = None
    fit: Fit | None = None
    normalisation: Normalisation | None = None


class _Size(msgspec.Struct):
    shortest_edge: int | None = None
    longest_edge: int | None = None
    height: int | None = None
    width: int | None = None
    max_height: int | None = None
    max_width: int | None = None


class _Preprocessor(msgspec.Struct):
    """The fields of preprocessor_config.json that transformers acts on, with its defaults."""

    do_resize: bool = True
    size: _Size | int | None = None
    resample: int = _BILINEAR
    do_pad: bool = False
    do_split_image: bool = False
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, float, float] | float = IMAGENET_MEAN
    image_std: tuple[float, float, float] | float = IMAGENET_STD


def transformers_settings(folder: Path) -> ForeignSettings:
    """From the JSON files in a folder, where it has them. Raises ValueError for a model that cannot run."""
    config = _read_json(folder / CONFIG)
    if model_type := config.get("model_type"):
        converters = [family.converter for family in FAMILIES.values() if family.converter]
        converter = next((converter for converter in converters if model_type in converter.model_types), None)
        if not converter:
            supported = " or ".join(repr(name) for converter in converters for name in converter.model_types)
            raise ValueError(f"its config has model_type={model_type!r}, and only {supported} is supported")
        converter.check_settings(config)
    names = _real_names(config.get("id2label")) if config else None
    fields = {key: value for key, value in _read_json(folder / PREPROCESSOR_CONFIG).items() if value is not None}
    if not fields:
        return ForeignSettings(config, names)
    try:
        preprocessor = msgspec.convert(fields, _Preprocessor)
        imgsz, fit = _geometry(preprocessor)
        return ForeignSettings(config, names, imgsz=imgsz, fit=fit, normalisation=_normalisation(preprocessor))
    except ValueError as error:
        raise ValueError(f"its {PREPROCESSOR_CONFIG} is not supported: {error}") from error


def libreyolo_settings(stored: Mapping[str, Any]) -> ForeignSettings:
    size = stored.get("imgsz")
    return ForeignSettings(
        network={"image_size": size} if isinstance(size, list | tuple) else {},
        names=_real_names(stored.get("names")),
        task=stored.get("task") or "",
        things=_indices(stored.get("thing_class_ids")),
        imgsz=size if isinstance(size, int) else None,
    )


def lightning_settings(hyper_parameters: Mapping[str, Any]) -> ForeignSettings:
    """Of a checkpoint from the authors' training, which is some user's own model."""
    size = hyper_parameters.get("img_size")
    return ForeignSettings(
        {"image_size": size} if size else {}, (), stuff=_indices(hyper_parameters.get("stuff_classes"))
    )


def from_foreign(tensors: Mapping[str, Tensor], settings: ForeignSettings) -> Checkpoint:
    for family in FAMILIES.values():
        if family.converter and family.converter.recognises(tensors):
            break
    else:
        raise ValueError("it is not an EoMT checkpoint")
    family.converter.check_settings(settings.network)
    state, trained_size = family.converter.convert(tensors, settings.network, settings.normalisation)
    class_count, imgsz = state.config["classes"], settings.imgsz or trained_size
    try:
        check_imgsz(imgsz, family.patch_size)
    except UsageError as error:
        raise ValueError(f"its input size of {imgsz} is not supported") from error

    things = settings.things
    if settings.stuff is not None:
        things = tuple(index for index in range(class_count) if index not in settings.stuff)
    check_labels(Labels(settings.names or ("unnamed",) * class_count, things), class_count)
    labels = Labels(settings.names or (), things)
    return Checkpoint(
        family, state.config, imgsz, settings.task, settings.fit, labels, state.weights, is_bare=settings.names is None
    )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), dict[str, Any]) if path.is_file() else {}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {path.name} is damaged ({error})") from error


def _real_names(stored: Any) -> tuple[str, ...]:
    """Empty for the placeholders that transformers and LibreYOLO write."""
    names = ordered_names(stored) if stored else ()
    return () if all(name in (f"LABEL_{index}", f"class_{index}") for index, name in enumerate(names)) else names


def _indices(stored: Any) -> tuple[int, ...] | None:
    return None if stored is None else tuple(map(int, stored))


def _geometry(preprocessor: _Preprocessor) -> tuple[int | None, Fit | None]:
    """The input's side and the fit, where the file settles them."""
    if not preprocessor.do_resize:
        raise ValueError("do_resize is false")
    if preprocessor.resample != _BILINEAR:
        raise ValueError(f"resample is {preprocessor.resample}, not {_BILINEAR} (bilinear)")
    size = _Size(preprocessor.size) if isinstance(preprocessor.size, int) else preprocessor.size or _Size()
    if size.height or size.width or size.max_height or size.max_width:
        raise ValueError("size gives a height and a width, not shortest_edge")
    if size.longest_edge not in (None, size.shortest_edge):
        raise ValueError(f"size has shortest_edge={size.shortest_edge} but longest_edge={size.longest_edge}")
    if preprocessor.do_split_image and size.longest_edge is None:
        return size.shortest_edge, "windows"
    return size.shortest_edge, "pad" if preprocessor.do_pad else None


def _normalisation(preprocessor: _Preprocessor) -> Normalisation:
    white = 255 * (preprocessor.rescale_factor if preprocessor.do_rescale else 1)
    mean, std = (preprocessor.image_mean, preprocessor.image_std) if preprocessor.do_normalize else (0.0, 1.0)
    means, stds = ((value,) * 3 if isinstance(value, float) else value for value in (mean, std))
    if min(white, *stds) <= 0:
        raise ValueError("rescale_factor and image_std must be above 0")
    return Normalisation(tuple(value / white for value in means), tuple(value / white for value in stds))
