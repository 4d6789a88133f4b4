"""Arguments and attributes that people bring from Ultralytics and LibreYOLO, and what to use in their place."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from libreseg.errors import UnknownArgumentError, suggestion

P = ParamSpec("P")
R = TypeVar("R")

_PRECISION = "Open the model with precision='fp16' or 'bf16'. By default it takes the quickest that the device has."
_PLOT = "Draw each result with result.plot(labels=, scores=, boxes=, line_width=, alpha=)."
_FIXED_RECIPE = "The recipe has no such setting; see docs/train.md for those that it has."
_ONE_GRAPH = "An export is one fp32 ONNX file that takes any batch size. Leave it out."
_TRACKS = "A video is always tracked: call the model on it, and read result.boxes.id."

_ADVICE = {
    ("half", "amp", "amp_dtype"): _PRECISION,
    ("show",): "Call result.show(), or pass save=True.",
    ("tiling", "overlap_ratio"): "Pass tile=True. Tiles overlap by an eighth.",
    ("retina_masks",): "Masks always have the image's size. Leave it out.",
    ("agnostic_nms", "nms"): "There is no NMS by default. For instances, iou= removes overlapping boxes of a class.",
    ("show_labels", "show_conf", "show_boxes", "line_width", "font_size"): _PLOT,
    ("save_conf",): "save_csv=True and save_json=True have the scores.",
    ("save_dir",): "Pass project= and name=.",
    ("visualize",): "Pass plots=True to val.",
    ("output_file_format",): "End output_path= in the format's extension, or call result.save(path).",
    ("stream_buffer",): "No frame is ever dropped. Leave it out, or pass vid_stride=.",
    ("cuda_graph",): "CUDA graphs are used by themselves. Leave it out.",
    ("tracker", "persist", "track"): _TRACKS,
    ("dynamic", "simplify", "int8", "optimize"): _ONE_GRAPH,
    ("allow_download_scripts",): "A dataset's download script is never run. Fetch the data yourself.",
    ("optimizer", "momentum", "weight_decay", "lrf", "cos_lr", "mosaic", "mixup", "cache", "rect"): _FIXED_RECIPE,
    ("fliplr",): "Pass flip=True or False.",
    ("size", "nb_classes", "pretrained"): "The model's name or file settles that. See model.card and model.names.",
    ("stream", "color_format"): "Only predict takes that, and only in Python. Leave it out.",
    ("to", "cuda", "cpu", "device"): "Open the model with device=, or pass device= to predict or val.",
    ("fuse", "eval"): "An open model is ready to predict. Leave it out.",
    ("set_classes",): "Pass classes= to keep some of a model's own. LibreVLM takes classes in your words.",
    ("tojson",): "Call result.to_json().",
    ("to_df", "to_csv", "pandas"): "Use pandas.DataFrame(result.summary()), or pass save_csv=True to predict.",
    ("save_txt", "save_crop"): "Pass save_txt=True or save_crop=True to predict.",
    ("verbose",): "str(result) is a line of text, and predict, val and train take verbose=.",
    ("YOLO",): "The class is LibreYOLO.",
}


def advice_for(name: str, known: Iterable[str] = ()) -> str:
    """A sentence with a leading space: our way for `name`, or else the nearest of the `known` names, or nothing."""
    return next((f" {advice}" for names, advice in _ADVICE.items() if name in names), suggestion(name, known))


def no_attribute(owner: object, name: str) -> AttributeError:
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}.{advice_for(name)}")


def advising(function: Callable[P, R]) -> Callable[P, R]:
    """A keyword that the function does not take raises with `advice_for` it."""
    known = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        if unknown := [name for name in keywords if name not in known]:
            raise UnknownArgumentError(f"There is no argument {unknown[0]!r}.{advice_for(unknown[0], known)}")
        return function(*arguments, **keywords)

    return checked
