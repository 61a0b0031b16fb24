"""Random perturbations that never query the model, as controls for the attacks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

import threefry
from attacks.attack import Number
from attacks.balls import LinfBall
from attacks.checks import AnyArray, check_epsilon, check_images, check_within


def sign_noise(
    key: Array, images: AnyArray, epsilon: Array | float, eight_bit: bool = True
) -> Array:
    """Adds `epsilon` or its negative, at random, to each value of `images`, and clips to [0, 1].

    With `eight_bit`, `epsilon` is rounded down to whole 8-bit levels.
    """
    check_images(images)
    check_epsilon(epsilon)
    return _noisy(threefry.rademacher, key, images, epsilon, epsilon, eight_bit)


def gaussian_noise(
    key: Array, images: AnyArray, deviation: Array | float, eight_bit: bool = True
) -> Array:
    """Adds Gaussian noise of standard `deviation` to `images`, and clips to [0, 1].

    No budget bounds it. With `eight_bit`, the noise is rounded to whole 8-bit levels.
    """
    check_images(images)
    check_within("deviation, for pixels in [0, 1],", deviation, 0, 1)
    return _noisy(threefry.normal, key, images, deviation, 1.0, eight_bit)


@jax.jit(static_argnames="draw")
def _noisy(
    draw: Callable, key: Array, images: Array, scale: Number, epsilon: Number, eight_bit: bool
) -> Array:
    delta = scale * draw(key, images.shape, dtype=images.dtype)
    return jnp.clip(images + jnp.where(eight_bit, LinfBall(epsilon).snap(delta), delta), 0, 1)
