"""From what a user typed to a checkpoint whose task and classes are settled."""

import os
import re
from dataclasses import replace
from pathlib import Path

from libreseg.errors import ModelError, UsageError, suggestion
from libreseg.files import PathLike
from libreseg.hub.catalogue import ASSETS, Card, cards, find_card, label_set
from libreseg.hub.checkpoint import Checkpoint, read_checkpoint
from libreseg.hub.download import fetch, weight_files
from libreseg.labels import Classes, Labels, Names, folded, ordered_names

_TASKS = {"panoptic": "panoptic", "semantic": "semantic", "sem": "semantic"}
_FITS = {"panoptic": "pad", "semantic": "windows"}
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?")
_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".onnx")


def resolve(
    model: PathLike, task: str | None, names: Names | None, things: Classes | None
) -> tuple[Checkpoint, Card | None]:
    if not isinstance(model, str | os.PathLike) or not str(model):
        raise UsageError(f"model={model!r}: pass a catalogue name, a path or a Hub id.")
    if task is not None and task not in _TASKS:
        raise UsageError(f"task={task!r}: pass 'panoptic' or 'semantic'.")
    name = os.fspath(model)
    path, card = _locate(name)
    if path is None:
        assert card
        if names is not None or things is not None or _TASKS[task or card.task] != card.task:
            raise UsageError(f"{card.name} is a {card.task} model to train: its classes come from the dataset.")
        return Checkpoint(card.family, card.config, 0, card.task, _FITS[card.task]), card
    checkpoint = read_checkpoint(path)
    own_task, task = _settle_task(name, checkpoint, card, _TASKS.get(task or ""))
    labels = _settle_labels(name, checkpoint, card, names, things)
    if task == "panoptic" and labels.things is None:
        raise ModelError(f"{name} does not say which classes are countable. Pass things=[...], as indices or names.")
    return replace(checkpoint, task=task, fit=checkpoint.fit or _FITS[own_task], labels=labels), card


def task_in_name(name: str) -> str | None:
    """The task in a suffix such as `-panoptic`, `-sem.pt` or `-panoptic-1280`."""
    found = re.findall(r"-(panoptic|semantic|sem)(?![a-z0-9])", Path(name).name.casefold())
    return _TASKS[found[-1]] if found else None


def _locate(name: str) -> tuple[Path | None, Card | None]:
    """The weights file (None for an architecture to train) and the card, if there is one."""
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        for file in weight_files(path.name):
            if (path / file).is_file():
                return path / file, None
        raise ModelError(f"The folder {name} has no model.safetensors. Pass the weights file itself.")
    if os.path.exists(path):
        return path, None
    if card := find_card(name):
        if card.asset:
            return ASSETS / card.asset, card
        return (fetch(card.repo, card.revision) if card.repo and card.labels else None), card
    if (hub_id := _HUB_ID.fullmatch(name)) and not name.casefold().endswith(_FILE_SUFFIXES):
        repo, revision = hub_id.groups()
        if repo.casefold().endswith("_dinov3"):
            raise ModelError(f"{repo} holds differences from gated DINOv3 weights. Use the repo without _dinov3.")
        card = next((card for card in cards() if card.labels and (card.repo or "").lower() == repo.lower()), None)
        return fetch(repo, revision or (card.revision if card else "main")), card
    hint = suggestion(path.name.removesuffix(".pt"), (card.name for card in cards()))
    raise ModelError(f"There is no file or catalogue model {name!r}.{hint} `libreseg models` lists the catalogue.")


def _settle_task(name: str, checkpoint: Checkpoint, card: Card | None, asked: str | None) -> tuple[str, str]:
    """The task that the checkpoint was made for, and the one to run."""
    named, stored = card.task if card else task_in_name(name), checkpoint.task
    if stored and stored not in _FITS:
        raise ModelError(f"{name} is a {stored!r} checkpoint; libreseg runs panoptic and semantic ones.")
    if named and stored and named != stored and asked != "semantic":
        raise ModelError(f"The name {name} says {named} but the file says {stored}. Rename it to end in -{stored}.")
    own = stored or named or asked
    if not own:
        raise ModelError(f"Neither the name {name} nor the file gives a task. Pass task='panoptic' or task='semantic'.")
    if asked == "panoptic" and own != asked:
        raise UsageError(f"task='panoptic', but {name} is a semantic model. Leave task= out, or use a panoptic model.")
    return own, asked or own


def _settle_labels(
    name: str, checkpoint: Checkpoint, card: Card | None, names: Names | None, things: Classes | None
) -> Labels:
    labels, count = checkpoint.labels, checkpoint.config["classes"]
    if names is not None:
        try:
            labels = replace(labels, names=ordered_names(names))
        except (ValueError, TypeError) as error:
            raise UsageError(f"names=: {error}.") from error
        if len(labels) != count:
            raise UsageError(f"names= has {len(labels)} names, but {name} has {count} classes.")
    elif card and card.labels and len(label_set(card.labels)) == count:
        labels = label_set(card.labels)

    for other in cards():
        if other.labels and len(known := label_set(other.labels)) == count:
            same_names = list(map(folded, labels.names)) == list(map(folded, known.names))
            if same_names or (not labels.names and other.queries == checkpoint.config.get("queries")):
                own_things = known.things if labels.things is None else labels.things
                labels = Labels(labels.names or known.names, own_things, labels.ids or known.ids)
                break
    if not labels.names:
        raise ModelError(f"{name} has no class names. Pass names=[...] with {count} of them, and things= if panoptic.")
    return labels if things is None else replace(labels, things=labels.indices(things, "things"))
