"""A row: one flat line of a command's output."""

import math
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

Row = dict[str, Any]


def row(*parts: Mapping[str, Any], **values: Any) -> Row:
    """A flat row of plain Python values. What is undefined or infinite becomes None."""
    merged = {key: value for part in (*parts, values) for key, value in part.items()}
    return {key: plain(value) for key, value in merged.items()}


def plain(value: Any) -> Any:
    """One value as JSON can hold it: a function by its name, and NaN or infinity as None."""
    if type(value) in (str, int):  # The commonest, before the slower tests.
        return value
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        scalar = np.asarray(value)[()]
        # Through its shortest text, float32 0.46 stays 0.46 and not 0.46000000834.
        value = float(str(scalar)) if isinstance(scalar, np.floating) else scalar.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
