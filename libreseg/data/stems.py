"""Pairing images with label files by their stems, whatever the labels' names add or leave out."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from libreseg.data.names import sounds_secondary
from libreseg.errors import DataError, preview

_SEPARATOR = re.compile(r"[_\-. ]")


class _Affixes(NamedTuple):
    """What the labels' stems put around the part that they share with their images'."""

    prefix: str
    suffix: str


def pair_by_stem(images: Sequence[Path], labels: Sequence[Path], suffix: str | None = None) -> dict[Path, Path]:
    """Each image's label, where it has one. Of labels with one stem, the first counts.

    A label has its image's stem, or that with `suffix`. Failing that, words that all the images share may be left out
    and others added, as long as most of them pair in one way: so `x_leftImg8bit` finds `x_gtFine_labelTrainIds`.
    """
    label_of_stem = {label.stem: label for label in reversed(labels)}
    pairs: dict[Path, Path] = {}
    for added in [suffix] if suffix else ["", "_mask"]:
        for image in images:
            if label := label_of_stem.get(image.stem + added):
                pairs.setdefault(image, label)
    if len(pairs) == len(images):
        return pairs
    unused = set(label_of_stem.values()) - set(pairs.values())
    ways = [
        (affixes, found)
        for image_of_core in _cores(images)
        for affixes, found in _pairs_by_affixes(image_of_core, unused).items()
        if 2 * len(found) >= len(images) and (not suffix or affixes.suffix.endswith(suffix.casefold()))
    ]
    return _best(ways) | pairs if ways else pairs


def shared_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _cores(images: Sequence[Path]) -> Iterator[dict[str, Path]]:
    """The images by their stems, and by those without the first or last words that all of them share."""
    stems = [image.stem.casefold() for image in images]
    beginning, ending = shared_start(stems), shared_start([stem[::-1] for stem in stems])[::-1]
    starts = [""] + [beginning[: cut.end()] for cut in _SEPARATOR.finditer(beginning)]
    ends = [""] + [ending[cut.start() :] for cut in _SEPARATOR.finditer(ending)]
    if letters := re.match(r"[a-z]+(?=[\d(]|$)", beginning):  # as in image12 beside mask12
        starts.append(letters[0])
    for start in filter(_has_no_number, starts):
        for end in filter(_has_no_number, ends):
            if all(len(stem) > len(start + end) for stem in stems):
                yield {
                    stem.removeprefix(start).removesuffix(end): image for stem, image in zip(stems, images, strict=True)
                }


def _pairs_by_affixes(image_of_core: dict[str, Path], labels: set[Path]) -> dict[_Affixes, dict[Path, Path]]:
    pairs: dict[_Affixes, dict[Path, Path]] = defaultdict(dict)
    for label in labels:
        stem = label.stem.casefold()
        cuts = list(_SEPARATOR.finditer(stem))
        letters = re.match(r"[a-z]+(?=[\d(])", stem)
        for start in {0, letters.end() if letters else 0, *(cut.end() for cut in cuts)}:
            for stop in (*(cut.start() for cut in cuts), len(stem)):
                affixes = _Affixes(stem[:start], stem[stop:])
                if stem[start:stop] in image_of_core and all(map(_has_no_number, affixes)):
                    pairs[affixes][image_of_core[stem[start:stop]]] = label
    return pairs


def _best(ways: list[tuple[_Affixes, dict[Path, Path]]]) -> dict[Path, Path]:
    """Class masks before others, training ids before raw ones, and then the way that pairs most."""

    def merit(way: tuple[_Affixes, dict[Path, Path]]) -> tuple[bool, bool, int]:
        words = "".join(way[0])
        return not sounds_secondary(words), "trainid" in words, len(way[1])

    best = max(ways, key=merit)
    if rivals := [way for way in ways if merit(way) == merit(best) and way[1] != best[1]]:
        image = next(iter(best[1]))
        options = preview(sorted({pairs[image].name for _, pairs in (best, *rivals) if image in pairs}))
        raise DataError(f"The mask of {image} could be any of {options}. Say how its name ends, as `mask_suffix:`.")
    return best[1]


def _has_no_number(words: str) -> bool:
    """A number tells one image from another, so it is never only an affix."""
    return not any(word.isdecimal() for word in _SEPARATOR.split(words))
