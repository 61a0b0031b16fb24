"""JPEG's loss, to the last bit of what libjpeg and Pillow give by default.

Baseline 4:2:0 with the accurate integer DCT and triangular upsampling. Entropy coding loses
nothing and is left out. In JAX it can stand inside a compiled attack, on any device.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The standard's Annex K.
_LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA_STEPS = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)
# 2^13 * sqrt(2) * cos((2x + 1) u pi / 16), with the rounding that libjpeg's butterflies add up to.
_HALF_DCT = np.array(
    [
        [8192, 8192, 8192, 8192],
        [11363, 9633, 6437, 2260],
        [10703, 4433, -4433, -10703],
        [9633, -2259, -11362, -6436],
        [8192, -8192, -8192, 8192],
        [6437, -11362, 2261, 9633],
        [4433, -10704, 10704, -4433],
        [2260, -6436, 9633, -11363],
    ]
)
_DCT = np.hstack([_HALF_DCT, _HALF_DCT[:, ::-1] * (-1) ** np.arange(8)[:, None]])
# JFIF's colour matrices, times 2^16.
_TO_YCC = np.array([[19595, 38470, 7471], [-11059, -21709, 32768], [32768, -27439, -5329]])
_CHROMA_TO_RGB = np.array([[0, 91881], [-22554, -46802], [116130, 0]])


def round_trip(pixels: Array, quality: Array | int) -> Array:
    """Integer RGB [H, W, 3] from 0 to 255, after saving at `quality` (1 to 100) and opening."""
    height, width, channels = pixels.shape
    if channels != 3 or width < 5:
        raise ValueError(f"JPEG here needs RGB at least 5 pixels wide, but got {pixels.shape}")
    padded = jnp.pad(pixels, ((0, height % 2), (0, -width % 16), (0, 0)), mode="edge")
    ycc = (_mix(_TO_YCC, padded) + np.array([-255 * 2**15, 2**15 - 1, 2**15 - 1])) >> 16
    quarters = ycc[..., 1:].reshape(len(ycc) // 2, 2, -1, 2, 2).sum(axis=(1, 3))
    halved = (quarters + 1 + np.arange(quarters.shape[1])[:, None] % 2) >> 2
    luma = _quantised(ycc[..., :1], _LUMA_STEPS, quality)[:height, :width]
    chroma = _quantised(halved, _CHROMA_STEPS, quality)[: len(halved), : (width + 1) // 2]
    blended = _doubled(_doubled(chroma).swapaxes(0, 1)).swapaxes(0, 1)[:height, :width]
    chroma = (blended + 8 - np.arange(width)[:, None] % 2) >> 4
    return jnp.clip(luma + 128 + _descale(_mix(_CHROMA_TO_RGB, chroma), 16), 0, 255)


def without_rounding(image: Array) -> Array:
    """A differentiable stand-in for JPEG on floats [H, W, 3]: colour at half the resolution."""
    luma = jnp.sum(image * _TO_YCC[0] / 2**16, axis=-1, keepdims=True)
    halved = jax.image.resize(image - luma, (len(image) // 2, image.shape[1] // 2, 3), "linear")
    return luma + jax.image.resize(halved, image.shape, "linear")


def _quantised(planes: Array, base_steps: np.ndarray, quality: Array | int) -> Array:
    """Planes [H, W, P] around 0, through the DCT of each 8x8 block, its rounding, and back."""
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = jnp.clip((base_steps * percent + 50) // 100, 1, 255).T
    padded = jnp.pad(planes, ((0, -len(planes) % 8), (0, 0), (0, 0)), mode="edge")
    blocks = padded.reshape(len(padded) // 8, 8, -1, 8, planes.shape[-1]).transpose(0, 2, 4, 1, 3)
    spectrum = _descale(_mix(_DCT, _descale(_mix(_DCT, blocks), 11).mT), 15)  # 8 times too large.
    kept = jnp.sign(spectrum) * ((jnp.abs(spectrum) + 4 * steps) // (8 * steps)) * steps
    blocks = _descale(_mix(_DCT.T, _descale(_mix(_DCT.T, kept), 11).mT), 18)
    return jnp.clip(blocks, -128, 127).transpose(0, 3, 1, 4, 2).reshape(padded.shape)


def _doubled(rows: Array) -> Array:
    """Twice as many rows, each three parts of its nearest and one of the next nearest."""
    padded = jnp.concatenate([rows[:1], rows, rows[-1:]])
    pairs = jnp.stack([3 * rows + padded[:-2], 3 * rows + padded[2:]], axis=1)
    return pairs.reshape(-1, *rows.shape[1:])


def _mix(matrix: np.ndarray, vectors: Array) -> Array:
    return jnp.sum(matrix * vectors[..., None, :], axis=-1)


def _descale(values: Array, bits: int) -> Array:
    return (values + 2 ** (bits - 1)) >> bits
