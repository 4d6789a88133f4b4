"""Scoring saved predictions, with no model and no torch."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from libreseg.arrays import areas
from libreseg.data.coco import Annotation, PanopticFile, read_ids
from libreseg.data.masks import MASK_SUFFIXES, Legend, MaskCoding, read_values
from libreseg.errors import DataError, UsageError, some
from libreseg.files import PathLike
from libreseg.labels import Labels, Names, folded
from libreseg.metrics import ConfusionMatrix, PanopticQuality
from libreseg.metrics.common import class_keys
from libreseg.parallel import THREADS, batched, ordered_map
from libreseg.progress import bar
from libreseg.sources.paths import images_in

_CHUNK = 8


def score(
    truth: PathLike,
    pred: PathLike,
    *,
    truth_dir: PathLike | None = None,
    pred_dir: PathLike | None = None,
    names: Names | None = None,
    ignore_index: int | None = None,
    verbose: bool = True,
) -> dict[str, Any]:
    """val's scores for two COCO panoptic JSON files, or for two folders of masks."""
    paths = Path(truth).expanduser(), Path(pred).expanduser()
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
    if paths[0].is_dir() != paths[1].is_dir():
        raise UsageError("truth= and pred= must both be COCO panoptic JSON files, or both folders of masks.")
    if paths[0].is_dir():
        if truth_dir or pred_dir:
            raise UsageError("truth_dir= and pred_dir= are for JSON files. Leave them out for folders of masks.")
        return _score_masks(*paths, names, ignore_index, verbose)
    if names is not None or ignore_index is not None:
        raise UsageError("names= and ignore_index= are for folders of masks. A JSON file has its own categories.")
    folders = [Path(folder).expanduser() if folder else None for folder in (truth_dir, pred_dir)]
    return _score_panoptic(PanopticFile(paths[0], folders[0]), PanopticFile(paths[1], folders[1]), verbose)


def _accumulate(
    pairs: Sequence[Any], new: Callable[[], Any], read: Callable[..., Any], verbose: bool
) -> dict[str, Any]:
    """`read` turns a (prediction, truth) pair into the arguments of the accumulator's `update`."""

    def chunk(some_pairs: list[Any]) -> Any:
        scores = new()
        for predicted, true in some_pairs:
            arguments = read(predicted, true)
            try:
                scores.update(*arguments)
            except DataError as error:
                raise DataError(f"{true}, predicted in {getattr(predicted, 'png', predicted)}: {error}") from error
        return scores

    whole = new()
    with bar("score", len(pairs), verbose) as progress:
        for part in ordered_map(chunk, batched(pairs, _CHUNK), 2 * THREADS):
            whole.merge(part)
            progress.update(min(_CHUNK, len(pairs) - progress.n))
    return whole.compute()


def _score_panoptic(truth: PanopticFile, pred: PanopticFile, verbose: bool) -> dict[str, Any]:
    if not truth.labels or not truth.annotations:
        raise DataError(f"{truth.path} has no categories or no annotations. Is it the predictions?")
    true_index = {id: index for index, id in enumerate(truth.labels.ids or ())}
    predicted_index = _predicted_classes(truth, pred, true_index)

    def read(predicted: Annotation, true: Annotation) -> list[Any]:
        return [
            part
            for entry, index in ((predicted, predicted_index), (true, true_index))
            for part in (
                read_ids(entry.png),
                [s | {"category_id": index.get(s["category_id"])} for s in entry.segments],
            )
        ]

    labels = truth.labels
    return _accumulate(_joined(truth, pred), lambda: PanopticQuality(labels.names, labels.things or ()), read, verbose)


def _predicted_classes(truth: PanopticFile, pred: PanopticFile, by_id: dict[int, int]) -> dict[int, int]:
    """The truth's class for each predicted category id: by name where the predictions name theirs differently."""
    if not pred.labels:
        used = {segment["category_id"] for entry in pred.annotations.values() for segment in entry.segments}
        if unknown := sorted(used - by_id.keys()):
            raise DataError(f"{pred.path} uses category {some(unknown)}, which {truth.path} does not list.")
        return by_id
    index = {folded(name): at for at, name in enumerate(truth.labels.names)}
    named = zip(pred.labels.ids or (), map(folded, pred.labels.names), strict=True)
    by_name = {id: index[name] for id, name in named if name in index}
    if len(pred.labels) < len(truth.labels) and len(by_name) == len(pred.labels):
        return by_name
    positions = truth.labels.positions_in(pred.labels, str(truth.path), str(pred.path))
    return {pred.labels.category_id(position): at for at, position in enumerate(positions)}


def _joined(truth: PanopticFile, pred: PanopticFile) -> list[tuple[Annotation, Annotation]]:
    """On the images' names where both files give the same ones, since predict cannot know a dataset's image ids."""
    true, predicted = truth.annotations, pred.annotations
    for name_of in (lambda entry: entry.file_name, lambda entry: PurePosixPath(entry.file_name).stem):
        named = [{name_of(entry): entry for entry in file.annotations.values()} for file in (truth, pred)]
        distinct = [len(side) for side in named] == [len(true), len(predicted)]
        if distinct and "" not in named[0] and (named[0].keys() & named[1].keys()):
            true, predicted = named
            break
    if missing := [entry.image_id for key, entry in true.items() if key not in predicted]:
        raise DataError(f"{pred.path} has no prediction for image {some(missing)}. A score over fewer would be wrong.")
    return [(predicted[key], entry) for key, entry in true.items()]


def _score_masks(truth: Path, pred: Path, names: Names | None, ignore: int | None, verbose: bool) -> dict[str, Any]:
    true, predicted = _masks_in(truth), _masks_in(pred)
    if missing := [str(path) for stem, path in true.items() if stem not in predicted]:
        raise DataError(f"{pred} has no prediction for {some(missing)}. A score over fewer would be wrong.")
    pairs = [(predicted[stem], path) for stem, path in true.items()]
    legend = Legend.find((truth, truth.parent))
    if names is None and not legend:
        stored = ordered_map(lambda path: areas(read_values(path)), [path for pair in pairs for path in pair], THREADS)
        values = {int(value) for found in stored for value in found} - {ignore, 65535}
        names = [str(index) for index in range(max({1, *values} - {255}) + 1)]
    labels = Labels(tuple(class_keys(list(legend.names.values()) if names is None and legend else names or ())))

    coding = MaskCoding.plain(labels, labels.ignore_index if ignore is None else ignore)
    ours = MaskCoding(labels, coding.meanings | MaskCoding.plain(labels, labels.ignore_index).meanings)
    if legend:
        theirs = coding.with_legend(legend)
    elif ignore == 255:  # stated outright, so 255 is no foreground
        theirs = coding
    else:
        theirs = coding.for_binary(list(true.values()))
    if theirs.meanings.get(255) == 1:
        ours = MaskCoding(labels, ours.meanings | {255: 1})
    new = partial(ConfusionMatrix, labels.names, labels.ignore_index)
    return _accumulate(pairs, new, lambda one, other: (ours.read(one), theirs.read(other)), verbose)


def _masks_in(folder: Path) -> dict[str, Path]:
    masks = [path for path in images_in(folder) if path.suffix.lower() in MASK_SUFFIXES]
    found = {str(path.relative_to(folder).with_suffix("")).removesuffix("_mask"): path for path in masks}
    if not found:
        raise DataError(f"{folder} holds no masks. They must be PNG or another lossless format.")
    return found
