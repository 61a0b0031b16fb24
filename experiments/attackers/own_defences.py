"""The user's own preprocessing, detector or gate: tried on a few inputs, and given a gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

import attacks
import threefry
from experiments.common import plugins
from experiments.common.batching import to_float
from experiments.datasets import Images

_IMAGES_TRIED, _ROWS_TRIED = 4, 64
_PIXEL_RANGE = (-0.5, 1.5)  # Noise that is not clipped may leave [0, 1] a little.
_NUDGE, _MOST_JITTER = 1e-6, 0.05  # Of the logits, and of the spread of a gate's signal.
_NEARLY_A_LEVEL = 1e-3
_ASK_FOR_A_KEY = "take a JAX key as its first argument, and draw from that"


def check_defence_name(flag: str, text: str) -> None:
    """Refuses what is neither a built-in preprocessing nor a function that can be imported."""
    plugins.choose(flag, text, attacks.DEFENCES)


def defence_named(flag: str, text: str, images: Images) -> attacks.Defence:
    """A built-in preprocessing, or the user's function of (image) or (key, image).

    Theirs is tried on the first of the 8-bit `images`, and gets BPDA where it needs it.
    """
    function = plugins.choose(flag, text, attacks.DEFENCES)
    if not callable(function):
        return attacks.DEFENCES[text]
    name, sample = f"{flag}={text}", _clean_and_noisy(images)
    shown = _tried(name, function, sample, sample.shape[1:], _ASK_FOR_A_KEY)
    if shown.min() < _PIXEL_RANGE[0] or shown.max() > _PIXEL_RANGE[1]:
        raise ValueError(
            f"{name} must return pixels in [0, 1], but they run from {shown.min():.3g} to "
            f"{shown.max():.3g}"
        )
    return attacks.Defence(
        Partial(_on_exact_levels, attacks.differentiable(function)), attacks.takes_a_key(function)
    )


def own_detector(text: str, images: Images) -> tuple[attacks.Suspicion, list[str]]:
    """The user's function from an image to a score, tried on the first of the 8-bit `images`.

    It comes with a warning if it has no gradient for the attacker to follow.
    """
    function, name = plugins.imported("--detector", text), f"--detector={text}"
    if attacks.takes_a_key(function):
        raise ValueError(f"{name} must take one image and nothing else; it cannot be random")
    sample = _clean_and_noisy(images)
    _tried(name, function, sample, (), "a detector cannot be random")
    suspicion = Partial(_on_exact_levels, attacks.differentiable(function, _flat), None)
    if np.any(jax.jit(jax.vmap(jax.grad(suspicion)))(sample)):
        return suspicion, []
    return suspicion, [
        f"{name} has no gradient, so it may look better than it is: the attacker only sees whether "
        "an image passes. Return the score less its threshold, in JAX's operations."
    ]


def check_gate(text: str, rule: str | Callable, logits: np.ndarray, temperature: float) -> None:
    """Tries the user's gate on some uncalibrated `logits` [N, C]. A built-in one passes.

    Noise that the attacker is not told of would stop it at the first lucky draw, so it is refused.
    """
    if not callable(rule):
        return
    name, rows = f"--gate={text}", np.asarray(logits[:_ROWS_TRIED] / temperature, np.float32)
    if attacks.takes_a_key(rule):
        _tried(name, rule, rows, (), _ASK_FOR_A_KEY)
        return
    (together,) = _tried(name, rule, rows[None], (len(rows),), _ASK_FOR_A_KEY)
    (moved,) = _outputs(name, rule, np.roll(rows * np.float32(1 + _NUDGE), 1, axis=0)[None])
    if np.median(np.abs(np.roll(moved, -1) - together)) > _MOST_JITTER * together.std() > 0:
        raise ValueError(f"{name} gives another signal for the same logits; {_ASK_FOR_A_KEY}")


def _on_exact_levels(function: Callable, key: Array | None, image: Array) -> Array:
    """`function` of `image`, with each pixel that is nearly an 8-bit level as a file would give it.

    A search's sums are off in the last bit, which `floor(255 * image)` would make a whole level.
    """
    fixed = jax.lax.stop_gradient(image)
    levels = jnp.round(255 * fixed)
    exact = jnp.asarray(to_float(np.arange(256)), image.dtype)[levels.astype(int)]
    snapped = jnp.where(jnp.abs(255 * fixed - levels) < _NEARLY_A_LEVEL, exact, fixed)
    return function(key, snapped + (image - fixed))


def _flat(image: Array) -> Array:
    return jnp.zeros((), image.dtype)


def _clean_and_noisy(images: Images) -> np.ndarray:
    """A few images as floats, and the same with noise, which reaches pure black and white."""
    clean = to_float(images[np.arange(min(len(images), _IMAGES_TRIED))])
    return np.concatenate([clean, attacks.sign_noise(jax.random.key(0), clean, 8 / 255)])


def _tried(
    name: str, function: Callable, inputs: np.ndarray, shape: tuple[int, ...], if_random: str
) -> np.ndarray:
    """`function` of each of `inputs`. It must give finite floats of `shape`, the same each time."""
    outputs = _outputs(name, function, inputs)
    if outputs.shape[1:] != shape:
        wanted = f"shape {shape}" if shape else "one number"
        raise ValueError(
            f"{name} must return {wanted} for an input of shape {inputs.shape[1:]}, but returns "
            f"shape {outputs.shape[1:]}"
        )
    if not jnp.issubdtype(outputs.dtype, jnp.floating):
        raise ValueError(f"{name} must return floats, but returns {outputs.dtype}")
    if not np.isfinite(outputs).all():
        raise ValueError(f"{name} returns NaN or infinity")
    if not np.allclose(outputs, _outputs(name, function, inputs), rtol=1e-4, atol=1e-6):
        raise ValueError(f"{name} gives another result each time; {if_random}")
    return outputs


def _outputs(name: str, function: Callable, inputs: np.ndarray) -> np.ndarray:
    """Traces `function` anew, so that a number that it draws with NumPy is drawn again."""

    def of_one(key: Array, values: Array) -> Any:
        return function(key, values) if attacks.takes_a_key(function) else function(values)

    try:
        outputs = jax.jit(jax.vmap(of_one))(threefry.split(jax.random.key(0), len(inputs)), inputs)
        jax.block_until_ready(outputs)
    except MemoryError:
        raise
    except Exception as error:  # The user's code may raise anything.
        cause = f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            raise ValueError(
                f"{name} cannot be traced by JAX; use jax.numpy, or jax.pure_callback. {cause}"
            ) from error
        raise ValueError(
            f"{name} fails on an input of shape {inputs.shape[1:]}. {cause}"
        ) from error
    if not isinstance(outputs, Array):
        raise ValueError(f"{name} must return one array, but returns {type(outputs).__name__}")
    return np.asarray(outputs)
