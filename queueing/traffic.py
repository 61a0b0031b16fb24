"""Who sends how much, and the offloads that follow from it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from queueing.clock import MAX_STEP_US, US_PER_S, Time
from queueing.kernel import as_one_kernel
from queueing.records import ANONYMOUS, ATTACKER, TRUSTED, Requests


class Traffic(NamedTuple):
    """Independent Poisson sources. Each field has one entry for each of TIERS."""

    identities: Array
    requests_per_s: Array  # Of the whole tier, shared evenly among its identities.
    offload_probability: Array

    @property
    def offloads_per_s(self) -> Array:
        return self.requests_per_s * self.offload_probability


@jax.jit
def population(
    benign_offload: Array | float,
    attacker_offload: Array | float,
    *,
    principals: Array | int = 50,
    attacker_fraction: Array | float = 0.5,
    attacker_identities: Array | int = 250,
    requests_per_s: Array | float = 1.0,
) -> Traffic:
    """GateDrain's population, in which every principal sends `requests_per_s`.

    The benign split evenly between the tiers, and an odd one is anonymous. The attackers spread
    their volume over `attacker_identities`, and send nothing if that is 0.
    """
    attackers = jnp.round(principals * attacker_fraction).astype(jnp.int32)
    trusted = (principals - attackers) // 2
    sending = (attackers > 0) & (attacker_identities > 0)
    senders = jnp.stack([trusted, principals - attackers - trusted, attackers * sending])
    return Traffic(
        identities=senders.at[ATTACKER].set(attacker_identities * sending),
        requests_per_s=senders * jnp.asarray(requests_per_s, jnp.float32),
        offload_probability=jnp.array(
            [benign_offload, benign_offload, attacker_offload], jnp.float32
        ),
    )


def enough_arrivals(offloads_per_s: float, duration_s: float) -> int:
    """A count of arrivals that covers the duration in all but one run in a billion.

    It is rounded up to five binary digits, so that similar loads share a compilation.
    """
    mean = offloads_per_s * duration_s
    count = math.ceil(mean + 6 * math.sqrt(mean) + 32)
    step = 2 ** max(0, count.bit_length() - 5)
    return -(-count // step) * step


@jax.jit(static_argnames="count")
def draw_requests(key: Array, traffic: Traffic, service_us: Array, count: int) -> Requests:
    """The first `count` offloads. Requests answered on the edge are never drawn."""
    gap_bits, sender_bits, service_bits = jax.random.bits(key, (3, count), jnp.uint32)
    rates = traffic.offloads_per_s
    gaps_us = -jnp.log(_unit(gap_bits)) * (US_PER_S / rates.sum())

    # The tiers divide (0, 1) by their rates, and each tier's identities divide its part evenly.
    position = _unit(sender_bits) * rates.sum()
    trusted_end, anonymous_end = rates[TRUSTED], rates[TRUSTED] + rates[ANONYMOUS]
    past_trusted = position >= trusted_end
    past_anonymous = (position >= anonymous_end) & (rates[ATTACKER] > 0)

    def of_tier(trusted: Array | float, anonymous: Array | float, attacker: Array | float) -> Array:
        return jnp.where(past_anonymous, attacker, jnp.where(past_trusted, anonymous, trusted))

    identities = of_tier(*traffic.identities)
    share = (position - of_tier(0.0, trusted_end, anonymous_end)) / of_tier(*rates)
    first_source = of_tier(0, traffic.identities[TRUSTED], traffic.identities[:ATTACKER].sum())
    within_tier = jnp.clip(jnp.nan_to_num(share * identities).astype(jnp.int32), 0, identities - 1)
    return Requests(
        arrival=as_one_kernel(_accumulate, jnp.minimum(gaps_us.round(), MAX_STEP_US)),
        source=(first_source + jnp.maximum(within_tier, 0)).astype(jnp.int32),
        tier=of_tier(TRUSTED, ANONYMOUS, ATTACKER).astype(jnp.int32),
        service_us=service_us[service_bits % jnp.uint32(len(service_us))],
    )


def _unit(bits: Array) -> Array:
    """Uniform strictly inside (0, 1)."""
    return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23


def _accumulate(gaps_us: Array) -> Time:
    def advance(time: Time, gap_us: Array) -> tuple[Time, Time]:
        later = time.plus(gap_us.astype(jnp.int32))
        return later, later

    return jax.lax.scan(advance, Time.zero(), gaps_us)[1]
