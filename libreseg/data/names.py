"""What the name of a folder or a file says about its part in a dataset. These are words, not known datasets."""

import re

_LABEL_WORDS = re.compile(r"mask|label|annot|truth|seg|(?<![a-z])(gt|ann|lbl|manual|target)", re.IGNORECASE)
_SECONDARY_WORDS = re.compile(r"viz|visual|overlay|preview|object|instance|colou?r", re.IGNORECASE)
_OBJECT_WORDS = re.compile(r"object|instance", re.IGNORECASE)
_SPLIT_WORDS = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])", re.IGNORECASE)
_SPLIT_BEGINNINGS = re.compile(r"(?<![a-z])(train|val|test)", re.IGNORECASE)


def sounds_like_labels(name: str) -> bool:
    return _LABEL_WORDS.search(name) is not None


def sounds_secondary(name: str) -> bool:
    """As the pictures and instance masks that lie beside class masks do."""
    return _SECONDARY_WORDS.search(name) is not None


def sounds_like_objects(name: str) -> bool:
    """As masks with a value for each object do."""
    return _OBJECT_WORDS.search(name) is not None


def split_named_in(path: str) -> str | None:
    """The last one that is named in a word of its own, as in `images/valid` or `instances_train2017.json`."""
    matches = _SPLIT_WORDS.findall(path)
    return "".join(matches[-1]).lower() if matches else None


def may_share_a_split(name: str, other: str) -> bool:
    """Not so `train` and `valannot`."""
    splits, other_splits = ({word.lower() for word in _SPLIT_BEGINNINGS.findall(text)} for text in (name, other))
    return not splits or not other_splits or splits == other_splits
