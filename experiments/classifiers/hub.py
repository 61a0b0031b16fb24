"""Checkpoints from huggingface.co: their settings and their safetensors, and never a pickle."""

import json
import re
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
    import huggingface_hub

    for file in files:
        try:
            path = huggingface_hub.hf_hub_download(name, file)
        except Exception as error:  # A cut connection raises its HTTP client's own errors.
            raise OSError(
                f"cannot get {file} of {name} from huggingface.co ({type(error).__name__}); check "
                f"its name and tag, or pass a folder that holds its {CONFIG} and {WEIGHTS}"
            ) from None
    return Path(path).parent


def read_config(folder: Path) -> dict[str, Any]:
    """The content of a checkpoint's config.json."""
    try:
        return dict(json.loads((folder / CONFIG).read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"cannot read the checkpoint in {folder}: {error}") from None
