"""Checkpoints from huggingface.co: their settings and their safetensors, and never a pickle."""

import functools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def is_name(text: str) -> bool:
    """Whether `text` is OWNER/NAME, and not rather the path of a file or a folder."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) or Path(text).exists():
        return False
    mistyped = Path(text).parent.is_dir() or text.endswith(".safetensors")
    return text.startswith("timm/") or not mistyped


def download(name: str, *files: str) -> Path:
    """The folder in the hub's cache that holds these files of the checkpoint `name`."""
    *_, last = [_fetched(name, file) for file in files]
    return last.parent


def fetch_ahead(names: Iterable[str]) -> None:
    """Downloads those of `names` that are checkpoints, so that none fails hours into a run."""
    for name in filter(is_name, names):
        download(name, CONFIG, WEIGHTS)


@functools.cache  # Even a file that is already here costs a request, which can fail.
def _fetched(name: str, file: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:  # A cut connection raises its HTTP client's own errors.
        raise OSError(
            f"cannot get {file} of {name} from huggingface.co ({type(error).__name__}); check "
            f"its name and tag, or pass a folder that holds its {CONFIG} and {WEIGHTS}"
        ) from None


def read_config(folder: Path) -> dict[str, Any]:
    """The content of a checkpoint's config.json."""
    try:
        return dict(json.loads((folder / CONFIG).read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"cannot read the checkpoint in {folder}: {error}") from None
