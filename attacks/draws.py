"""Random values for every pixel of an image."""

import math
from collections.abc import Callable
from typing import Any

from jax import Array


def for_each_value(
    draw: Callable[..., Array], key: Array, shape: tuple[int, ...], **options: Any
) -> Array:
    """`draw(key, shape, **options)`, for a function of `threefry`.

    The values are the same. With three channels as the last axis, a CPU would take about three
    times as long to compile them.
    """
    return draw(key, (math.prod(shape),), **options).reshape(shape)
