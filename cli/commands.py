"""The commands. Each passes its options to the library and prints the answer."""

import os
from collections.abc import Iterator
from typing import Any

import click
from libreseg_cli.arguments import (
    DATA,
    FOLDER,
    INFERENCE,
    JSON,
    PER_CLASS,
    VERBOSE,
    Command,
    Items,
    Pairs,
    model_options,
    option,
    output,
)

import libreseg

_MOST_PROBLEMS = 50
_FACTORY_OPTIONS = ("model", "task", "device", "precision", "names", "things", "compile")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(libreseg.__version__, prog_name="libreseg")
def cli() -> None:
    """Panoptic, semantic and instance segmentation. Give options as key=value or --key value.

    \b
    libreseg predict model=LibreEoMTs-panoptic.pt source=photo.jpg save=True
    """


cli.command_class = Command


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _open(options: dict[str, Any], needs_weights: bool = False) -> tuple[Any, dict[str, Any]]:
    """The model, and the options that are left for its method."""
    given = _given(options)
    for_factory = {key: given.pop(key) for key in _FACTORY_OPTIONS if key in given}
    name = for_factory["model"]
    if os.path.exists(name) or not ((card := libreseg.find_card(name)) and card.prompted):
        return libreseg.LibreYOLO(**for_factory), given
    if for_factory.pop("compile", False) or needs_weights:
        raise libreseg.UsageError(f"{name} is a prompted model, which does not compile, train or export.")
    return libreseg.LibreVLM(**for_factory), given


def _print_metrics(metrics: dict[str, Any], json: bool, per_class: bool) -> None:
    output(libreseg.to_json(metrics) if json else libreseg.format_metrics(metrics, per_class))


@cli.command()
@model_options(default="LibreEoMTs-panoptic.pt")
@option("source", str, "An image, folder, glob, text file of paths, URL, video, stream or camera number.")
@option("classes", Items(), "Keep only these classes, by name or index.")
@option("bands", Items(click.INT), "Red, green and blue among an image's bands, from 0.")
@INFERENCE
@option("vid_stride", int, "Take every nth frame of a video.")
@option("save", bool, "Write an overlay of each image or video.")
@option("save_masks", bool, "Write each class map as a PNG.")
@option("save_txt", bool, "Write each image's polygons as YOLO text.")
@option("save_crop", bool, "Write a cut-out of each object.")
@option("save_csv", bool, "Write a table with a row for each segment.")
@option("save_labels", str, "Write a dataset to correct or train on: coco, labelme or yolo.")
@option("output_path", str, "Save the overlays in this folder, or one as this file.")
@option("resume", bool, "Go on with a run that was stopped.")
@FOLDER
@JSON
@option("masks", click.Choice(["rle", "polygons"]), "Add each segment's mask to --json.")
@VERBOSE
def predict(source: str | None, json: bool, masks: str | None, **options: Any) -> int:
    """Segment images or a video."""
    if masks and not json:
        raise click.UsageError("masks= adds to the output of --json. Pass that too, or save_masks=True.")
    model, given = _open(options)
    if source is None:
        source = model.sample_image
        click.echo(f"No source given, so using the sample image {source}", err=True)
    failures = 0

    def report(error: Exception) -> None:
        nonlocal failures
        failures += 1
        click.echo(f"Error: {error}", err=True)

    for result in model.predict(source, stream=True, on_error=report, **given):
        output(_json_line(result, masks) if json else str(result))
    return libreseg.DataError.exit_code if failures else 0


def _json_line(result: "libreseg.Result", masks: str | None) -> str:
    line = {
        "path": result.path,
        "frame_idx": result.frame_idx,
        "orig_shape": result.orig_shape,
        "saved_path": str(result.saved_path) if result.saved_path else None,
        result.map.summary_key: result.summary(masks=masks),
    }
    return libreseg.to_json(line)


@cli.command()
@model_options(required=True)
@DATA
@option("split", str, "The split to score (default val).")
@INFERENCE
@option("plots", bool, "Draw per-class scores and the worst images.")
@option("save_plots", bool, "The same as plots.")
@option("workers", int, "Threads that read the labels and score.")
@PER_CLASS
@FOLDER
@JSON
@VERBOSE
def val(json: bool, per_class: bool, **options: Any) -> None:
    """Score a model on a dataset."""
    model, given = _open(options)
    _print_metrics(model.val(**given), json, per_class)


@cli.command()
@option("truth", str, "A COCO JSON file, or a folder of masks.")
@option("pred", str, "A COCO panoptic or results file, or a folder of masks.", required=True)
@option("data", str, "A dataset, as the truth or to say how its masks are read.")
@option("split", str, "The dataset's split (default val).")
@option("truth_dir", str, "The truth's PNG folder (default: the JSON's name).")
@option("pred_dir", str, "The predictions' PNG folder (default: the JSON's name).")
@option("names", Items(), "The masks' class names.")
@option("ignore_index", int, "The true masks' value for no label (default 255).")
@option("reduce_zero_label", bool, "In the true masks, 0 is no label and classes count from 1.")
@option("label_mapping", Pairs(), "Each true value's class index, as 1:0,2:1.")
@PER_CLASS
@JSON
@VERBOSE
def score(json: bool, per_class: bool, **options: Any) -> None:
    """Score saved predictions, with no model."""
    _print_metrics(libreseg.score(**_given(options)), json, per_class)


@cli.command()
@model_options(required=True)
@option("data", str, "A dataset's folder or YAML file, or 'shapes'.")
@option("epochs", int, "Passes over the data (default 30, unless time is given).")
@option("time", float, "A budget in hours.")
@option("batch", int, "Crops in a step, per process.")
@option("lr0", float, "The peak learning rate.")
@option("seed", int, "Default 0.")
@option("patience", int, "Stop after this many validations with no gain (default 20; 0 never).")
@option("freeze", int, "Keep this many of the encoder's first stages fixed.")
@option("ce", float, "The weight of cross-entropy (default 1).")
@option("dice", float, "The weight of Dice.")
@option("class_weights", Items(click.FLOAT), "A loss weight for each class.")
@option("flip", bool, "Mirror crops at random (default true).")
@option("workers", int, "Threads that prepare batches (default 2).")
@option("resume", bool, "Go on with a run that was stopped.")
@PER_CLASS
@FOLDER
@JSON
@VERBOSE
def train(json: bool, per_class: bool, **options: Any) -> None:
    """Train a semantic or instance model on your own labels."""
    model, given = _open(options, needs_weights=True)
    outcome = model.train(**given)
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks
        _print_metrics(outcome, json, per_class)
        if not json:
            output(f"\nBest checkpoint: {outcome['best_checkpoint']}")


@cli.command()
@model_options(required=True)
@option("format", str, "onnx.")
@option("outputs", str, "What the graph ends in: queries, or for a semantic model map.")
@option("opset", int, "Default 18.")
@option("path", str, "The file to write (default: in runs/export).")
@JSON
def export(json: bool, **options: Any) -> None:
    """Write a model as an ONNX file."""
    model, given = _open(options, needs_weights=True)
    path = str(model.export(**given))
    output(libreseg.to_json({"path": path}) if json else path)


@cli.command()
@model_options(default="LibreEoMTs-panoptic.pt", sized=False)
@option("host", str, "The address to listen on (default 127.0.0.1).")
@option("port", int, "Default 8000.")
@option("token", str, "What clients must send. Any host but loopback needs it, or the variable LIBRESEG_TOKEN.")
@option("max_mb", int, "The largest request (default 32).")
@option("max_megapixels", int, "The largest image (default 64).")
@option("max_queue", int, "The most requests at once (default 64).")
def serve(**options: Any) -> None:
    """Serve a page and an HTTP API."""
    model, given = _open(options)
    model.serve(**given)


@cli.command()
@click.argument("name", required=False)
@JSON
def models(name: str | None, json: bool) -> None:
    """List the catalogue, or the classes of the model NAME."""
    if name:
        card = None if os.path.exists(name) else libreseg.find_card(name)
        names = card.names if card else libreseg.LibreYOLO(name).names
        listing = libreseg.format_table(["index", "class"], list(names.items()))
        output(libreseg.to_json(names) if json else listing if names else f"{name} takes its classes from your data.")
        return
    keys = ("name", "task", "size", "imgsz", "labels", "score", "license", "cached")
    rows = [{key: getattr(card, key) for key in keys} for card in libreseg.cards()]
    if json:
        output(libreseg.to_json(rows))
        return
    for row in rows:
        row |= {"labels": row["labels"] or "yours: train it", "cached": "yes" if row["cached"] else "no"}
    table = [[str(value or "-") for value in row.values()] for row in rows]
    output(libreseg.format_table([key.replace("score", "published score") for key in keys], table))


@cli.command()
@DATA
@option("split", str, "One split (default: all).")
@option("task", str, "panoptic, semantic or instance (default: panoptic if it has such labels, else semantic).")
@JSON
@VERBOSE
def check(json: bool, **options: Any) -> int:
    """Report a dataset's problems and class counts."""
    report = libreseg.check(**_given(options))
    output(libreseg.to_json(report) if json else "\n".join(_report_lines(report)))
    return libreseg.DataError.exit_code if report["problems"] else 0


def _report_lines(report: dict[str, Any]) -> Iterator[str]:
    if "found" in report:
        yield "Found this layout, which a data.yaml can change:"
        yield from (f"  {key}: {libreseg.to_json(value)}" for key, value in report["found"].items())
        yield ""
    for split, counts in report["splits"].items():
        columns = next(iter(counts["classes"].values()))
        rows = [[name, *row.values()] for name, row in counts["classes"].items()]
        yield f"{split}: {counts['images']} images with {counts['labels']}, {counts['ignored_share']:.1%} ignored"
        yield libreseg.format_table(["class", *columns], rows) + "\n"
    problems = report["problems"]
    yield from (f"Note: {note}" for note in report["notes"])
    yield from (f"Problem: {problem}" for problem in problems[:_MOST_PROBLEMS])
    more = "; --json lists them all" if len(problems) > _MOST_PROBLEMS else ""
    yield f"Problems found: {len(problems)}{more}." if problems else "No problems found."
