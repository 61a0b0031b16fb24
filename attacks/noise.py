"""Random perturbations that never query the model, as controls for the attacks."""

import jax
import jax.numpy as jnp
from jax import Array

from attacks.balls import LinfBall
from attacks.checks import check_images


@jax.jit
def sign_noise(key: Array, images: Array, epsilon: Array | float, eight_bit: bool = True) -> Array:
    """Adds `epsilon` or its negative, at random, to each value of `images`, and clips to [0, 1].

    With `eight_bit`, `epsilon` is rounded down to whole 8-bit levels.
    """
    delta = epsilon * jax.random.rademacher(key, images.shape, images.dtype)
    return _added(images, delta, epsilon, eight_bit)


@jax.jit
def gaussian_noise(
    key: Array, images: Array, deviation: Array | float, eight_bit: bool = True
) -> Array:
    """Adds Gaussian noise of standard `deviation` to `images`, and clips to [0, 1].

    No budget bounds it. With `eight_bit`, the noise is rounded to whole 8-bit levels.
    """
    delta = deviation * jax.random.normal(key, images.shape, images.dtype)
    return _added(images, delta, 1.0, eight_bit)


def _added(images: Array, delta: Array, epsilon: Array | float, eight_bit: bool) -> Array:
    check_images(images)
    return jnp.clip(images + jnp.where(eight_bit, LinfBall(epsilon).snap(delta), delta), 0, 1)
