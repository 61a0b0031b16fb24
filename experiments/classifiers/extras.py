"""Names the extra that a kind of model needs."""

import importlib.util

_PACKAGES = {
    "onnx": ("onnx", "onnxruntime"),
    "tflite": ("ai-edge-litert",),
    "torch": ("torch", "timm", "transformers"),
}


def is_installed(package: str) -> bool:
    """Whether a package can be imported. It is not imported to find out."""
    return importlib.util.find_spec(package.replace("-", "_")) is not None


def require(extra: str, source: object, *only: str) -> None:
    """Refuses `source` unless the packages of `extra`, or `only` those of them, are installed."""
    if missing := [each for each in only or _PACKAGES[extra] if not is_installed(each)]:
        raise ValueError(f"{source} needs offgate's {extra} extra: pip install {' '.join(missing)}")
