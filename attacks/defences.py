"""Preprocessing defences. They act on the user's pixels, before the model normalises them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

import threefry
from attacks import jpeg
from attacks.checks import check_within
from attacks.trees import as_pytree

Transform = Callable[[Array, Array], Array]
"""(key, image [H, W, C]) to an image of the same shape."""


def bpda(transform: Transform, smooth: Callable[[Array], Array] = jnp.asarray) -> Transform:
    """`transform` with the gradient of `smooth`, by default the identity (Athalye et al., 2018)."""
    return Partial(_bpda, as_pytree(transform), as_pytree(smooth))


def recompress(quality: Array | int) -> Transform:
    """The transform that saves an image as JPEG at `quality` (1 to 100) and opens it again.

    Its gradient is that of JPEG's colour subsampling alone.
    """
    check_within("quality", quality, 1, 100, whole=True)
    return bpda(Partial(_recompress, quality), jpeg.without_rounding)


def reduce_depth(bits: Array | int) -> Transform:
    """The transform that rounds each channel to 2^bits levels, with the identity's gradient."""
    check_within("bits", bits, 1, 24, whole=True)
    return bpda(Partial(_reduce_depth, bits))


def add_noise(deviation: Array | float) -> Transform:
    """The transform that adds Gaussian noise of standard `deviation`, and clips to [0, 1]."""
    check_within("deviation, for pixels in [0, 1],", deviation, 0, 1)
    return Partial(_add_noise, deviation)


def median_filter() -> Transform:
    """The transform that takes each channel's 3x3 median, with the border repeated.

    It has a true gradient, and needs no `bpda`.
    """
    return Partial(_median_filter)


def resize_and_pad(least_scale: Array | float = 0.9) -> Transform:
    """The transform that shrinks an image at random, and places it at random on black.

    The new sides are whole pixels, down to about `least_scale` of the old.
    """
    check_within("least_scale", least_scale, 0, 1)
    return Partial(_resize_and_pad, least_scale)


def in_turn(*transforms: Transform) -> Transform:
    """The transform that applies `transforms` from first to last, each with a key of its own."""
    return Partial(_in_turn, tuple(map(as_pytree, transforms)))


def _bpda(transform: Transform, smooth: Callable, key: Array, image: Array) -> Array:
    stand_in = smooth(image)
    return transform(key, jax.lax.stop_gradient(image)) + (
        stand_in - jax.lax.stop_gradient(stand_in)
    )


def _recompress(quality: Array, key: Array, image: Array) -> Array:
    return jpeg.round_trip(jnp.round(image * 255).astype(int), quality).astype(image.dtype) / 255


def _reduce_depth(bits: Array, key: Array, image: Array) -> Array:
    levels = 2**bits - 1
    return jnp.round(image * levels) / levels


def _add_noise(deviation: Array, key: Array, image: Array) -> Array:
    noise = threefry.normal(key, image.shape, dtype=image.dtype)
    return jnp.clip(image + deviation * noise, 0, 1)


def _median_filter(key: Array, image: Array) -> Array:
    def ordered(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
        low, high = jnp.minimum(a, b), jnp.maximum(a, b)
        return jnp.minimum(low, c), jnp.clip(c, low, high), jnp.maximum(high, c)

    # With each column in order, the median is that of three candidates. A sort is far slower.
    padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge")
    low, middle, high = (
        ordered(x[:, :-2], x[:, 1:-1], x[:, 2:])
        for x in ordered(padded[:-2], padded[1:-1], padded[2:])
    )
    return ordered(low[2], middle[1], high[0])[1]


def _resize_and_pad(least_scale: Array, key: Array, image: Array) -> Array:
    draws, sides = threefry.uniform(key, (3,)), jnp.array(image.shape[:2])
    least = jnp.floor(least_scale * sides)
    size = jnp.maximum(least + jnp.floor(draws[0] * (sides - least)), 1)
    corner = jnp.floor(draws[1:] * (sides - size + 1))
    return jax.image.scale_and_translate(
        image, image.shape, (0, 1), size / sides, corner, "linear", antialias=False
    )


def _in_turn(transforms: tuple[Transform, ...], key: Array, image: Array) -> Array:
    for index, transform in enumerate(transforms):
        image = transform(threefry.fold_in(key, index), image)
    return image


class Defence(NamedTuple):
    """A preprocessing defence, which transforms each image before the model sees it.

    Attributes:
      transform: from (key, image) to an image.
      random: whether the result depends on the key, so that an attacker must average over draws.
    """

    transform: Transform
    random: bool = False


DEFENCES = {
    **{f"jpeg_{quality}": Defence(recompress(quality)) for quality in (90, 75, 50)},
    **{f"bits_{bits}": Defence(reduce_depth(bits)) for bits in (7, 6, 5)},
    **{f"noise_{levels}": Defence(add_noise(levels / 255), True) for levels in (0.5, 1, 2)},
    "median": Defence(median_filter()),
    "resize_pad": Defence(resize_and_pad(), True),
    "squeeze": Defence(in_turn(reduce_depth(5), median_filter())),
}
"""GateDrain's twelve preprocessing defences, by name."""
