"""Fetching weights from the Hugging Face Hub into its usual cache."""

from contextlib import suppress
from pathlib import Path

from libreseg.errors import ModelError

CONFIG = "config.json"


def weight_files(name: str) -> tuple[str, ...]:
    """What the weights of a repo or folder may be called, best first."""
    return "model.safetensors", "pytorch_model.bin", f"{name.rpartition('/')[2]}.pt"


def cached_weights(repo: str, revision: str) -> Path | None:
    """Look in the cache by its documented layout: importing the client would double the time of `libreseg models`."""
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"
    ref = root / "refs" / revision
    snapshot = root / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision)
    return next((snapshot / name for name in weight_files(repo) if (snapshot / name).is_file()), None)


def fetch(repo: str, revision: str) -> Path:
    """The path of a repo's weights, with its config.json beside them. Cached weights cost no request."""
    if cached := cached_weights(repo, revision):
        return cached
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        with suppress(RemoteEntryNotFoundError):  # first, so that cached weights imply a complete download
            hf_hub_download(repo, CONFIG, revision=revision)
        for name in weight_files(repo):
            with suppress(RemoteEntryNotFoundError):
                return Path(hf_hub_download(repo, name, revision=revision))
        cause = f"it has none of {', '.join(weight_files(repo))}"
    except Exception as error:  # the client raises its HTTP library's errors too, and that library varies
        cause = _cause(error)
    raise ModelError(
        f"Cannot download {repo} from the Hugging Face Hub: {cause}. To supply it yourself, save model.safetensors "
        f"and {CONFIG} from https://huggingface.co/{repo}/tree/{revision} in a folder whose name ends in -panoptic "
        "or -semantic, and pass that folder as the model."
    )


def _cause(error: BaseException) -> str:
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return "it is not cached and HF_HUB_OFFLINE is set"
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            hints = {401: "check the name and HF_TOKEN", 403: "access is refused; check HF_TOKEN and HF_ENDPOINT"}
            return f"the server answered {status} ({hints.get(status, 'check the name and revision, or try later')})"
    root = error.__cause__ or error
    return f"{type(root).__name__}: {' '.join(str(root).split()).rstrip('.')}"
