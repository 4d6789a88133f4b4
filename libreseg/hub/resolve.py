"""From what a user typed to a checkpoint whose task and classes are settled."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from libreseg.errors import ModelError, UsageError, suggestion
from libreseg.families import FAMILIES
from libreseg.files import PathLike
from libreseg.hub.catalogue import ASSETS, Card, cards, find_card
from libreseg.hub.checkpoint import Checkpoint, opening
from libreseg.hub.classes import missing_names_error, settle_labels
from libreseg.hub.download import fetch, latest, weight_files
from libreseg.hub.foreign import transformers_settings
from libreseg.hub.reading import is_our_file, read_checkpoint
from libreseg.labels import Classes, Names
from libreseg.tasks import (
    TASKS,
    Task,
    find_task,
    names_of_tasks,
    task_among_words,
    task_called,
    task_in_name,
)

HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?")
_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".onnx")


class Resolved(NamedTuple):
    checkpoint: Checkpoint
    card: Card | None


class _Request(NamedTuple):
    name: str
    task: Task | None
    names: Names | None
    things: Classes | None


class _Located(NamedTuple):
    weights: Path | None
    """None for an architecture to train."""
    card: Card | None = None


class _Tasks(NamedTuple):
    own: Task
    """What the checkpoint was made for."""
    to_run: Task


def resolve(model: PathLike, task: str | None, names: Names | None, things: Classes | None) -> Resolved:
    if not isinstance(model, str | os.PathLike) or not str(model):
        raise UsageError(f"model={model!r}: pass a catalogue name, a path or a Hub id.")
    request = _Request(os.fspath(model), None if task is None else find_task(task), names, things)
    path, card = _locate(request)
    if path is None:
        assert card
        return Resolved(_untrained(request, card), card)

    checkpoint = read_checkpoint(path)
    tasks = _settle_tasks(request, checkpoint.task, card)
    fit = checkpoint.fit or tasks.own.fit
    trained_for = "" if _runs_on(tasks.to_run, tasks.own) else tasks.own.name
    if trained_for:
        checkpoint.family.recipe(tasks.to_run.finds_objects)  # raises if there is none
    elif fit == "windows" and tasks.to_run.fit != "windows":
        raise ModelError(
            f"{request.name} splits images into windows (do_split_image), which {tasks.to_run.name} models cannot."
        )
    labels = settle_labels(request.name, checkpoint, card, names, things)
    if labels.things is None and tasks.own.has_only_things:
        labels = replace(labels, things=tuple(range(len(labels))))
    if tasks.to_run.needs_things and labels.things is None and not trained_for:
        raise ModelError(
            f"{request.name} does not say which classes are countable. Pass things=[...], as indices or names."
        )
    return Resolved(replace(checkpoint, task=tasks.to_run.name, fit=fit, labels=labels, trained_for=trained_for), card)


def _untrained(request: _Request, card: Card) -> Checkpoint:
    task = TASKS[card.task]
    if request.names is not None or request.things is not None or request.task not in (None, task):
        raise UsageError(f"{card.name} is a {card.task} model to train: its classes come from the dataset.")
    return Checkpoint(FAMILIES[card.family], card.config, imgsz=0, task=task.name, fit=task.fit)


def _locate(request: _Request) -> _Located:
    name = request.name
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        return _Located(_weights_in(path))
    if os.path.exists(path):
        return _Located(path)
    if card := find_card(name):
        if card.prompted:
            raise UsageError(f"{card.name} is a prompted model. Open it with LibreVLM({card.name!r}).")
        if card.asset:
            return _Located(ASSETS / card.asset, card)
        return _Located(fetch(card.repo, card.revision) if card.repo and card.labels else None, card)
    if (hub_id := HUB_ID.fullmatch(name)) and not name.casefold().endswith(_FILE_SUFFIXES):
        return _fetch_repo(request, *hub_id.groups())
    hint = suggestion(path.name.removesuffix(".pt"), (card.name for card in cards()))
    raise ModelError(f"There is no file or catalogue model {name!r}.{hint} `libreseg models` lists the catalogue.")


def _weights_in(folder: Path) -> Path:
    """Of a folder in transformers' layout, or of a training run."""
    for name in weight_files(folder.name):
        if (folder / name).is_file():
            return folder / name
    for pattern in ("weights/best-*.safetensors", "best-*.safetensors"):
        if best := sorted(folder.glob(pattern)):
            return best[0]
    raise ModelError(
        f"The folder {folder} has no model.safetensors and no best checkpoint. Pass the weights file itself."
    )


def _fetch_repo(request: _Request, repo: str, revision: str | None) -> _Located:
    if repo.casefold().endswith("_dinov3"):
        raise ModelError(
            f"{repo} holds differences from gated DINOv3 weights. Use an eomt-dinov3 repo, or LibreEoMT3l-panoptic."
        )
    card = next((card for card in cards() if card.labels and (card.repo or "").casefold() == repo.casefold()), None)
    if card and card.prompted:
        return _locate(request._replace(name=card.name))
    if card and revision in (None, card.revision):
        return _Located(fetch(repo, card.revision), card)

    def vet(settings_folder: Path) -> None:
        with opening(repo):
            settings = transformers_settings(settings_folder)
        if settings.network.get("model_type"):  # so the weights will say no more
            _settle_tasks(request, "", card)
            if not settings.names and not card and request.names is None:
                raise missing_names_error(repo, len(settings.network.get("id2label") or range(2)))

    weights = fetch(repo, revision or "main", vet)
    if is_our_file(weights, "safetensors"):  # which its owner may have pushed again since
        weights = latest(repo, revision or "main", weights)
    return _Located(weights, card)


def _settle_tasks(request: _Request, stored_name: str, card: Card | None) -> _Tasks:
    name, asked = request.name, request.task
    stored = task_called(stored_name)
    if stored_name and not stored:
        raise ModelError(f"{name} is a {stored_name!r} checkpoint; libreseg runs {names_of_tasks(bool)} ones.")
    named = TASKS[card.task] if card else task_in_name(Path(name).name)
    if named and stored and named != stored and not (asked and asked.also_runs_on):
        raise ModelError(
            f"The name {name} says {named.name} but the file says {stored.name}. Rename it to end in -{stored.name}."
        )
    hinted = _task_hinted_by(name)
    if asked and hinted and not _runs_on(asked, hinted):
        hinted = None
    own = stored or named or hinted or asked
    if not own:
        choices = " or ".join(f"task={task!r}" for task in TASKS)
        raise ModelError(f"Neither the name {name} nor the file gives a task. Pass {choices}.")
    if asked and not _runs_on(asked, own) and own.name not in asked.trains_from:
        raise UsageError(
            f"task={asked.name!r}, but {name} is a {own.name} model. Leave task= out, or use a {asked.name} model."
        )
    return _Tasks(own, asked or own)


def _runs_on(task: Task, own: Task) -> bool:
    return task == own or own.name in task.also_runs_on


def _task_hinted_by(name: str) -> Task | None:
    """As the authors name their repos. A file that transformers named, or a cached snapshot, goes by its folder."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.name in weight_files(""):
        path = path.parent
    if path.parent.name == "snapshots":
        path = path.parents[1]
    return task_in_name(path.name) or task_among_words(path.name) or task_in_name(path.name, loosely=True)
