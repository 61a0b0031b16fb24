"""Controls that ask the model nothing."""

import jax
import jax.numpy as jnp
from jax import Array

from attacks.balls import LinfBall
from attacks.checks import check_images


@jax.jit
def sign_noise(key: Array, images: Array, epsilon: Array | float, eight_bit: bool = True) -> Array:
    """Every pixel moves by the whole budget, up or down at random."""
    delta = epsilon * jax.random.rademacher(key, images.shape, images.dtype)
    return _added(images, delta, epsilon, eight_bit)


@jax.jit
def gaussian_noise(
    key: Array, images: Array, deviation: Array | float, eight_bit: bool = True
) -> Array:
    """It has no budget: only [0, 1] bounds it."""
    delta = deviation * jax.random.normal(key, images.shape, images.dtype)
    return _added(images, delta, 1.0, eight_bit)


def _added(images: Array, delta: Array, epsilon: Array | float, eight_bit: bool) -> Array:
    check_images(images)
    return jnp.clip(images + jnp.where(eight_bit, LinfBall(epsilon).snap(delta), delta), 0, 1)
