"""Sharing a model on the Hugging Face Hub, with a card that describes it."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from libreseg.errors import ModelError, UsageError
from libreseg.hub.catalogue import Card, find_card
from libreseg.hub.checkpoint import Checkpoint
from libreseg.hub.download import failure_cause, weight_files
from libreseg.hub.resolve import HUB_ID

_LICENSE_IDS = {"MIT": "mit", "Apache-2.0": "apache-2.0"}


def push(checkpoint: Checkpoint, card: Card | None, repo: str, private: bool) -> str:
    """The weights and the card go in one commit. Returns the repo's address."""
    from huggingface_hub import CommitOperationAdd, HfApi

    if not isinstance(repo, str) or not HUB_ID.fullmatch(repo) or "@" in repo:
        raise UsageError(f"repo_id={repo!r}: pass 'owner/name'.")
    files = {weight_files(repo)[0]: checkpoint.encode(), "README.md": model_card(checkpoint, card, repo).encode()}
    api = HfApi()
    try:
        address = api.create_repo(repo, private=private, exist_ok=True)
        is_refused = private and not api.model_info(repo).private  # an existing repo keeps its visibility
        if not is_refused:
            additions = [CommitOperationAdd(name, content) for name, content in files.items()]
            api.create_commit(repo, additions, commit_message="Upload a libreseg model")
    except Exception as error:  # the client raises its HTTP library's errors too, and that library varies
        raise ModelError(f"Cannot upload to {repo} on the Hugging Face Hub: {failure_cause(error)}.") from error
    if is_refused:
        raise UsageError(f"{repo} exists and is public, so nothing was uploaded. Pass private=False to publish there.")
    return str(address)


def model_card(checkpoint: Checkpoint, card: Card | None, repo: str) -> str:
    record = checkpoint.training or {}
    origin = card or find_card(str(record.get("settings", {}).get("model", "")))
    header: dict[str, Any] = {"library_name": "libreseg", "pipeline_tag": "image-segmentation"}
    header["tags"] = [f"{checkpoint.task}-segmentation", checkpoint.family.name]
    if origin and origin.repo:
        header["base_model"] = origin.repo
    if card:
        header["license"] = _LICENSE_IDS.get(card.license, "other")

    lines = [f"---\n{yaml.safe_dump(header, sort_keys=False)}---", f"# {_as_text(repo)}"]
    lines.append(f"A libreseg model for {checkpoint.task} segmentation, with an input of {checkpoint.imgsz} pixels.")
    if origin:
        lines.append(f"It comes from {origin.name}, whose licence is {origin.license}.")
    lines += [
        "## Use",
        f'```python\nfrom libreseg import LibreYOLO\n\nLibreYOLO("{repo}")("photo.jpg", save=True)\n```',
    ]
    lines += ["## Scores", *_scores(record, card if card and card.task == checkpoint.task else None)]
    rows = [f"| {index} | {_as_text(name)} |" for index, name in enumerate(checkpoint.labels.names)]
    lines += ["## Classes", "\n".join(["| Index | Name |", "|---|---|", *rows])]
    return "\n\n".join(lines) + "\n"


def _scores(record: Mapping[str, Any], card: Card | None) -> list[str]:
    scores = {key: value for key, value in record.get("best_scores", {}).items() if isinstance(value, float)}
    if not scores:
        return [f"Its authors published {card.score}." if card and card.score else "None were recorded."]
    rows = [f"| {_as_text(key.removeprefix('metrics/'))} | {value:.4f} |" for key, value in scores.items()]
    images = _as_text(str(record.get("data", {}).get("val_images", "its")))
    return [f"On {images} val images, by which these weights were chosen.", "\n".join(["| | |", "|---|---|", *rows])]


def _as_text(text: str) -> str:
    """On one line, with all that Markdown or HTML would act on as character references."""
    return re.sub(r"[^\w ,-]|_", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))
