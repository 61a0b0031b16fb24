"""The three filters of feature squeezing (Xu et al., 2018)."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

_SEARCH_SIDE, _PATCH_SIDE, _STRENGTH = 13, 3, 2 / 255  # Xu et al.'s non-local means for CIFAR-10.


def squeezed(images: Array) -> list[Array]:
    """Three copies of `images` [N, H, W, C]: at 5 bits, after a 2x2 median, after non-local means.

    Each has the identity's gradient.
    """
    fixed = jax.lax.stop_gradient(images)
    copies = (jnp.round(fixed * 31) / 31, _median_of_four(fixed), _non_local_means(fixed))
    return [copy + (images - fixed) for copy in copies]


def _median_of_four(images: Array) -> Array:
    """As SciPy's filter takes it: the third smallest of a pixel and those above and to its left."""
    padded = jnp.pad(images, ((0, 0), (1, 0), (1, 0), (0, 0)), mode="edge")
    high, low = (pick(padded[:, :-1], padded[:, 1:]) for pick in (jnp.maximum, jnp.minimum))
    lesser_high = jnp.minimum(high[:, :, :-1], high[:, :, 1:])
    return jnp.maximum(lesser_high, jnp.maximum(low[:, :, :-1], low[:, :, 1:]))


def _non_local_means(images: Array) -> Array:
    """Each pixel becomes a mean of those nearby, weighted by how alike their surroundings are."""
    _, height, width, _ = images.shape
    halo, reach = _PATCH_SIDE // 2, _SEARCH_SIDE // 2
    margins = ((0, 0), (0, 0), (halo + reach,) * 2, (halo + reach,) * 2)
    padded = jnp.pad(images.transpose(3, 0, 1, 2), margins, mode="reflect")
    own = padded[..., reach:-reach, reach:-reach]

    def add_neighbour(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        other = jax.lax.dynamic_slice(padded, (0, 0, *divmod(index, _SEARCH_SIDE)), own.shape)
        add = functools.partial(functools.reduce, jnp.add)
        gaps = add((own - other) ** 2) / len(own)
        rows = add(gaps[:, y : y + height] for y in range(_PATCH_SIDE))
        distance = add(rows[:, :, x : x + width] for x in range(_PATCH_SIDE)) / _PATCH_SIDE**2
        weight = jnp.exp(-jnp.minimum(distance / _STRENGTH**2, 30))
        return sums[0] + weight * other[..., halo:-halo, halo:-halo], sums[1] + weight

    blank = jnp.zeros_like(own[..., halo:-halo, halo:-halo])
    total, weights = jax.lax.fori_loop(0, _SEARCH_SIDE**2, add_neighbour, (blank, blank[0]))
    return (total / weights).transpose(1, 2, 3, 0)
