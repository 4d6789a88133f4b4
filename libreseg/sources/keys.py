"""Naming each item's outputs."""

import os
import re
from pathlib import Path
from typing import Any

from libreseg.files import folder_of
from libreseg.sources import urls

_NAME_BYTES = 200
_LONGEST_NAME = _NAME_BYTES // 4
_UNNAMED = re.compile(r"image(\d+)", re.IGNORECASE)
_DEVICE_NAMES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


def page_key(key: str, page: int) -> str:
    return f"{key}-page{page:04d}"


class Keys:
    """Relative paths without extension that mirror the source's folders, and differ even where case is ignored."""

    def __init__(self, root: str) -> None:
        self._prefix = os.path.join(root, "") if root else ""
        self._relative_folders: dict[str, str] = {}
        self._uses: dict[str, int] = {}
        self._unnamed = 0

    def claim(self, value: Any) -> str:
        if isinstance(value, Path):
            return self._claim_name(*self._relative(value))
        if isinstance(value, str):
            return self._claim_name("", urls.file_name(value))
        key = f"camera{value}" if isinstance(value, int) else f"image{self._unnamed}"
        self._unnamed += 1  # counted and not recorded, since an iterator may never end
        return self._claim_free(key) if key in self._uses else key

    def claim_page(self, key: str, page: int) -> str:
        return self._claim_free(page_key(key, page))

    def _relative(self, path: Path) -> tuple[str, str]:
        """Its folder under the root, and its name. In plain strings, since a source may hold a million files."""
        folder, name = folder_of(path), path.name
        if folder not in self._relative_folders:
            absolute = os.path.join(os.path.abspath(folder), "")
            is_inside = self._prefix and absolute.startswith(self._prefix)
            self._relative_folders[folder] = absolute[len(self._prefix) :].replace(os.sep, "/") if is_inside else ""
        return self._relative_folders[folder], name

    def _claim_name(self, folder: str, name: str) -> str:
        """`folder` is empty, or ends in a slash."""
        stem = name.rpartition(".")[0] or name
        key = folder + (stem.encode(errors="ignore")[:_NAME_BYTES].decode(errors="ignore") or "image")
        numbered = self._unnamed and _UNNAMED.fullmatch(key)
        if key.casefold() in self._uses or (numbered and int(numbered[1]) < self._unnamed):
            key += name.removeprefix(stem)[:8].replace(".", "_") or "_"
        return self._claim_free(key)

    def _claim_free(self, wanted: str) -> str:
        key = wanted
        while (folded := key.casefold()) in self._uses:
            self._uses[wanted.casefold()] += 1
            key = f"{wanted}-{self._uses[wanted.casefold()]}"
        self._uses[folded] = 1
        return key


def safe_name(text: str) -> str:
    """Any text as the name of one file or folder, on any system."""
    name = re.sub(r"[^\w -]", "_", text)[:_LONGEST_NAME].strip()
    return f"_{name}" if not name or _DEVICE_NAMES.fullmatch(name) else name
