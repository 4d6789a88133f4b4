"""Fetching weights from the Hugging Face Hub into its usual cache."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from libreseg.errors import LibresegError, ModelError

CONFIG = "config.json"
PREPROCESSOR_CONFIG = "preprocessor_config.json"
SHARD_INDEX_SUFFIX = ".index.json"


def weight_files(name: str) -> tuple[str, ...]:
    """What the weights of a repo or folder may be called, best first."""
    whole = ("model.safetensors", "pytorch_model.bin")
    return *whole, *(file + SHARD_INDEX_SUFFIX for file in whole), f"{name.rpartition('/')[2]}.pt"


def shard_names(weights: Path) -> list[str]:
    """The files beside a sharded model's index that it lists; none for any other file."""
    if not weights.name.endswith(SHARD_INDEX_SUFFIX):
        return []
    try:
        return sorted({Path(name).name for name in json.loads(weights.read_bytes())["weight_map"].values()})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"Cannot open {weights}: it is damaged. Download or copy it again.") from error


def cached_weights(repo: str, revision: str, file: str | None = None) -> Path | None:
    """Look in the cache by its documented layout: importing the client would double the time of `libreseg models`."""
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"
    ref = root / "refs" / revision
    snapshot = root / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision)
    for name in [file] if file else weight_files(repo):
        if (snapshot / name).is_file() and all((snapshot / shard).is_file() for shard in shard_names(snapshot / name)):
            return snapshot / name
    return None


def fetch(repo: str, revision: str, vet: Callable[[Path], None] | None = None) -> Path:
    """The path of a repo's weights, with its config.json beside them. Cached weights cost no request.

    `vet` is for a repo that we know nothing of. It gets the folder of the repo's settings files, and may refuse
    before the weights download.
    """
    if cached := cached_weights(repo, revision):
        if vet:
            _complete_settings(repo, cached.parent)
        return cached
    try:
        # The settings go first, so that cached weights imply a complete download.
        names = (CONFIG, PREPROCESSOR_CONFIG) if vet else (CONFIG,)
        settings = [path for name in names if (path := _download(repo, revision, name))]
        if vet and settings:
            vet(settings[0].parent)
        for name in weight_files(repo):
            if weights := _download(repo, revision, name):
                for shard in shard_names(weights):
                    _download(repo, revision, shard)
                return weights
        cause = f"it has none of {', '.join(weight_files(repo))}"
    except LibresegError:
        raise
    except Exception as error:  # the client raises its HTTP library's errors too, and that library varies
        cause = failure_cause(error)
    raise ModelError(
        f"Cannot download {repo} from the Hugging Face Hub: {cause}. To supply it yourself, save model.safetensors "
        f"and the JSON files from https://huggingface.co/{repo}/tree/{revision} in a folder whose name ends in "
        "-panoptic, -semantic or -instance, and pass that folder as the model."
    )


def fetch_folder(repo: str, revision: str, weights: str, other_files: list[str]) -> Path:
    """The cached folder with a repo's weights and its files that match those patterns."""
    from huggingface_hub import hf_hub_download, snapshot_download

    if cached := cached_weights(repo, revision, weights):
        return cached.parent
    try:
        snapshot_download(repo, revision=revision, allow_patterns=other_files)  # first, so that the weights imply them
        return Path(hf_hub_download(repo, weights, revision=revision)).parent
    except Exception as error:
        raise ModelError(f"Cannot download {repo} from the Hugging Face Hub: {failure_cause(error)}.") from error


def latest(repo: str, revision: str, cached: Path) -> Path:
    """A cached file as the Hub has it now. Without an answer from the Hub, it is the cached one."""
    with suppress(Exception):
        return _download(repo, revision, cached.name) or cached
    return cached


def _download(repo: str, revision: str, name: str) -> Path | None:
    """None if the repo has no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(repo, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None


def _complete_settings(repo: str, snapshot: Path) -> None:
    """Another program may have cached the weights alone. The cache also records the files that a repo lacks."""
    known_absent = snapshot.parents[1] / ".no_exist" / snapshot.name
    for name in (CONFIG, PREPROCESSOR_CONFIG):
        if not (snapshot / name).exists() and not (known_absent / name).exists():
            with suppress(Exception):  # cached weights must open without a network
                _download(repo, snapshot.name, name)


def failure_cause(error: BaseException) -> str:
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return "it is not cached and HF_HUB_OFFLINE is set"
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            hints = {401: "check the name and HF_TOKEN", 403: "access is refused; check HF_TOKEN and HF_ENDPOINT"}
            return f"the server answered {status} ({hints.get(status, 'check the name and revision, or try later')})"
    root = error.__cause__ or error
    return f"{type(root).__name__}: {' '.join(str(root).split()).rstrip('.')}"
