"""Finding the images that a label file names."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

from libreseg.errors import DataError, preview


class ImageIndex:
    """The images are listed only if one is not where its name says."""

    def __init__(self, folder: Path, list_images: Callable[[], Iterable[Path]]) -> None:
        self._folder, self._list_images = folder, list_images

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem: dict[str, list[Path]] = {}
        for path in self._list_images():
            by_stem.setdefault(path.stem.casefold(), []).append(path)
        return by_stem

    def named_like(self, file_name: str) -> list[Path]:
        """By stem, anywhere: Cityscapes' `file_name` lacks the city folder and has an extra _gtFine."""
        name = PurePosixPath(file_name)
        stem = name.stem.casefold()
        same_stem = self._by_stem.get(stem) or self._by_stem.get(stem.replace("_gtfine", ""), [])
        same_folder = [path for path in same_stem if path.parts[-len(name.parts) : -1] == name.parts[:-1]] or same_stem
        return [path for path in same_folder if path.name == name.name] or same_folder

    def find(self, file_name: str, named_in: Path) -> Path:
        """Where it should be, if it is missing."""
        direct = self._folder / file_name
        if os.path.isfile(direct):
            return direct
        candidates = self.named_like(file_name)
        if len(candidates) > 1:
            raise DataError(f"{named_in}: the image {file_name} could be any of {preview(map(str, candidates))}.")
        return candidates[0] if candidates else direct
