"""The static sizes of an attack's program: how many images it holds, and how many it steps."""

from typing import NamedTuple

import jax
from jax import Array

from attacks import sharing
from attacks.objectives import Objective

_SLOTS_FOR_A_FEW = 4  # And the fewest images that are worth another core.
_MOST_SLOTS, _PIXELS_IN_CACHE = 16, 16 * 64 * 64
_WEIGHTS_FOR_AN_INPUT, _FEWEST_WEIGHTS = 40, 1000
_FEW_LARGE_IMAGES, _FEW_SMALL_IMAGES, _SMALL_PIXELS = 8, 64, 32 * 32
_MOST_PIXELS_TO_PAD = 512 * 512  # Of an image. Beyond, the padding would take too much memory.


class Sizes(NamedTuple):
    """How one call's images are laid out. A new budget changes none of it, and compiles nothing.

    Attributes:
      rows: the images, with any padding.
      cores: between how many they are shared.
      queue: the rows that one core may get.
      most_slots: the largest default pool.
    """

    rows: int
    cores: int
    queue: int
    most_slots: int

    @staticmethod
    def of(objective: Objective, images: Array, pool_size: int | None, on_a_cpu: bool) -> "Sizes":
        """For `images`. A few on a CPU are padded, so that any count of them shares one program."""
        count, height, width, _ = images.shape
        most = _most_slots(objective, images)
        fewest = pool_size or min(most, _SLOTS_FOR_A_FEW)
        cores = max(1, min(sharing.cores() if on_a_cpu else 1, count // fewest))
        by_pixels = _FEW_SMALL_IMAGES * _SMALL_PIXELS // max(height * width, _SMALL_PIXELS)
        few = max(by_pixels, _FEW_LARGE_IMAGES)
        if on_a_cpu and 1 < count <= few and height * width <= _MOST_PIXELS_TO_PAD:
            return Sizes(few, cores, few, min(most, _SLOTS_FOR_A_FEW))
        return Sizes(count, cores, -(-count // cores), most)

    def slots(self, ragged: bool = False, survivors: bool = False) -> int:
        """The default pool size. It is smaller if the images finish at `ragged` times.

        A large pool shares each weight widely, but idles while the last hard images finish.
        """
        count, most = self.queue, self.most_slots
        if ragged:
            on_a_cpu = jax.default_backend() == "cpu"
            least, widest, refills = (_SLOTS_FOR_A_FEW, 8, 8) if on_a_cpu else (64, 256, 4)
            if survivors and on_a_cpu:  # Often a single image is left, for hundreds of steps.
                least, refills = least // 2, 4 * refills
            most = min(max(count // refills, least), widest, most)
        return -(-count // -(-count // most))  # Evened out, for images that all take as long.


def _most_slots(objective: Objective, images: Array) -> int:
    """On a CPU, large images go through a light model fastest in pairs: its maps stay in cache.

    A heavy model gains more from sharing each weight, as may one whose weights are hidden.
    """
    if jax.default_backend() != "cpu":
        return 512
    weights = sum(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(objective))
    if weights < _FEWEST_WEIGHTS:
        return _MOST_SLOTS
    _, height, width, channels = images.shape
    for_the_weights = weights // (_WEIGHTS_FOR_AN_INPUT * height * width * channels)
    return min(max(_PIXELS_IN_CACHE // (height * width), for_the_weights, 2), _MOST_SLOTS)
