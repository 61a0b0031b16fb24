"""Joules: of one detection (RobustEdge's Equation 5), and of the system (its 3 and 4)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from hwmodel.counts import Counts
from hwmodel.platforms import WORD_BITS, Platform, price_at

PJ_PER_MJ = 1e9


class Energy(NamedTuple):
    """For one image, each [..., layers]."""

    mac_pj: Array
    accumulate_pj: Array
    scratchpad_pj: Array
    cache_pj: Array
    dram_pj: Array

    @property
    def total_pj(self) -> Array:
        return self.mac_pj + self.accumulate_pj + self.scratchpad_pj + self.cache_pj + self.dram_pj


class Flow(NamedTuple):
    """What the detector does with one kind of image."""

    exit_fractions: Array  # [..., layers]
    pass_rate: ArrayLike  # The share that it lets through.


class SystemEnergy(NamedTuple):
    """For the average image of the traffic."""

    detection_pj: Array
    natural_transmission_pj: Array
    adversarial_transmission_pj: Array

    @property
    def total_pj(self) -> Array:
        return self.detection_pj + self.natural_transmission_pj + self.adversarial_transmission_pj


@jax.jit
def price(counts: Counts, bits: ArrayLike, platform: Platform) -> Energy:
    """A width that is not among BIT_WIDTHS has no price, and gives NaN."""
    words = bits / WORD_BITS
    prices_pj = (
        price_at(platform.mac_pj, bits),
        price_at(platform.accumulate_pj, bits),
        platform.scratchpad_pj * words,
        platform.cache_pj * words,
        platform.dram_pj * words,
    )
    return Energy(
        *(n * jnp.asarray(pj)[..., None] for n, pj in zip(counts, prices_pj, strict=True))
    )


def with_early_exit_pj(energy: Energy, exit_fractions: Array) -> Array:
    """The mean cost of a detection when these shares of the images leave at each layer."""
    return jnp.sum(jnp.cumsum(energy.total_pj, axis=-1) * exit_fractions, axis=-1)


def transmission_pj(platform: Platform, image_size: ArrayLike) -> Array:
    """Table I doubles the price from 32 to 64 pixels, so it is taken to grow with the side."""
    return jnp.asarray(platform.transmit_mj * PJ_PER_MJ * image_size / 32)


def system_energy(
    energy: Energy,
    send_pj: ArrayLike,
    natural: Flow,
    adversarial: Flow,
    adversarial_share: ArrayLike,
) -> SystemEnergy:
    """Every image is inspected, and those that pass are sent."""
    natural_share = 1 - adversarial_share
    return SystemEnergy(
        natural_share * with_early_exit_pj(energy, natural.exit_fractions)
        + adversarial_share * with_early_exit_pj(energy, adversarial.exit_fractions),
        jnp.asarray(natural_share * natural.pass_rate * send_pj),
        jnp.asarray(adversarial_share * adversarial.pass_rate * send_pj),
    )
