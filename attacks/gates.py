"""Confidence gates: the rules by which an edge model hands an image to the cloud."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp
from jax.typing import ArrayLike

import threefry
from attacks.checks import AnyArray, check_logits, check_temperature, check_within
from attacks.trees import STATIC
from attacks.unmasking import differentiable, takes_a_key


def _without_top(logits: Array) -> Array:
    """`logits` with the largest masked out. Of several equal ones only the first goes."""
    is_top = jnp.arange(logits.shape[-1]) == logits.argmax(axis=-1, keepdims=True)
    return jnp.where(is_top, -jnp.inf, logits)


def _margin(logits: Array) -> Array:
    probabilities = jax.nn.softmax(logits)
    return probabilities.max(axis=-1) - _without_top(probabilities).max(axis=-1)


def _max_softmax(logits: Array) -> Array:
    return jax.nn.softmax(logits).max(axis=-1)


def _entropy(logits: Array) -> Array:
    return -jnp.sum(jax.nn.softmax(logits) * jax.nn.log_softmax(logits), axis=-1)


def _log_one_minus_margin(logits: Array) -> Array:
    rest = _without_top(logits)
    return jnp.logaddexp(logsumexp(rest, axis=-1), rest.max(axis=-1)) - logsumexp(logits, axis=-1)


def _log_one_minus_max_softmax(logits: Array) -> Array:
    return logsumexp(_without_top(logits), axis=-1) - logsumexp(logits, axis=-1)


def _log_entropy(logits: Array) -> Array:
    # With gaps g below the top logit and odds = sum(exp(-g)) over the other classes,
    # H = odds * (log1p(odds) / odds + mean(g) / (1 + odds)), the mean weighted by exp(-g).
    gaps = logits.max(axis=-1, keepdims=True) - logits
    rest = _without_top(-gaps)
    log_odds = logsumexp(rest, axis=-1)
    odds = jnp.exp(jnp.maximum(log_odds, -16.0))  # Below this the bracket no longer changes.
    mean_gap = jnp.sum(jax.nn.softmax(rest) * gaps, axis=-1)
    return log_odds + jnp.log(jnp.log1p(odds) / odds + mean_gap / (1 + odds))


Signal = Callable[..., Array]
"""From calibrated logits [..., C] to a number [...]. A random one is of (key, logits [C])."""


class _Rule(NamedTuple):
    signal: Signal
    doubt: Signal
    direction: int  # +1 offloads at or above the threshold, -1 at or below it.


_RULES = {
    "margin": _Rule(_margin, _log_one_minus_margin, -1),
    "max_softmax": _Rule(_max_softmax, _log_one_minus_max_softmax, -1),
    "entropy": _Rule(_entropy, _log_entropy, +1),
}
GATES = tuple(_RULES)
"""The names of the built-in rules for a Gate."""


def _own_signal(rule: Signal, key: Array | None, logits: Array) -> Array:
    """The user's signal, with the margin's gradient where it has none, and a draw for each row."""
    signal = differentiable(rule, _log_one_minus_margin)
    if not takes_a_key(rule):
        return signal(None, logits)
    if key is None:
        raise ValueError("a random gate needs a key for its draws: use gate.drawn(key)")
    rows = logits.reshape(-1, logits.shape[-1])
    return jax.vmap(signal)(threefry.split(key, len(rows)), rows).reshape(logits.shape[:-1])


def _rule(rule: str | Signal, key: Array | None = None) -> _Rule:
    if callable(rule):
        signal = functools.partial(_own_signal, rule, key)
        return _Rule(signal, signal, +1)
    if rule not in _RULES:
        raise ValueError(f"unknown gate {rule!r}; choose from {', '.join(GATES)}")
    return _RULES[rule]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gate:
    """The rule by which an edge model offloads an image, from its confidence.

    Its methods map uncalibrated logits [..., C] to [...].

    Attributes:
      rule: one of GATES, or your own function from calibrated logits to a signal. A
        function of (key, logits) makes the gate random.
      threshold: `margin` and `max_softmax` offload at or below it, and `entropy` and your own
        signal at or above it.
      temperature: the number by which logits are divided to calibrate them.
      key: the source of a random gate's draws, which `drawn` sets.
    """

    rule: str | Signal = dataclasses.field(metadata=STATIC)
    threshold: Array | float
    temperature: Array | float = 1.0
    key: Array | None = None

    def __post_init__(self) -> None:
        _rule(self.rule)
        # JAX rebuilds a Gate around any leaves, so only plain floats are surely the caller's.
        self.check(float)

    def check(self, kinds: Any = ArrayLike) -> None:
        """Raises ValueError for a threshold or a temperature, of these `kinds`, that cannot be."""
        if isinstance(self.threshold, kinds):
            # Just outside of 0 to 1 a gate is always open or shut. 72 can only be a mistake.
            most = 2 if _rule(self.rule).direction < 0 else math.inf
            check_within(f"the {self.name} threshold", self.threshold, -most, most)
        if isinstance(self.temperature, kinds):
            check_temperature(self.temperature)

    @property
    def name(self) -> str:
        """The rule's name, or that of your function."""
        return self.rule if isinstance(self.rule, str) else getattr(self.rule, "__name__", "own")

    @property
    def random(self) -> bool:
        """Whether its decisions depend on a key."""
        return callable(self.rule) and takes_a_key(self.rule)

    def drawn(self, key: Array | None) -> "Gate":
        """This gate with its draws taken from `key`. One that is not random stays as it is."""
        return dataclasses.replace(self, key=key) if self.random else self

    def signal(self, logits: Array) -> Array:
        """The number that is compared with the threshold.

        By rule: the gap between the two largest probabilities, the largest, or the entropy in nats.
        """
        return _rule(self.rule, self.key).signal(self._calibrated(logits))

    def offloads(self, logits: Array) -> Array:
        """Whether the request goes to the cloud."""
        return _rule(self.rule).direction * (self.signal(logits) - self.threshold) >= 0

    def doubt(self, logits: Array) -> Array:
        """A monotone function of the signal that rises toward offloading.

        Its gradient points the way the signal's does, but survives where the softmax saturates.
        """
        return _rule(self.rule, self.key).doubt(self._calibrated(logits))

    def _calibrated(self, logits: Array) -> Array:
        if logits.shape[-1] < 2:
            raise ValueError(f"a gate needs at least 2 classes, but got {logits.shape[-1]}")
        self.check()
        return logits / self.temperature


def fit_gate(
    rule: str | Signal,
    logits: AnyArray,
    temperature: Array | float,
    offload_rate: Array | float,
    key: Array | None = None,
) -> Gate:
    """The Gate whose threshold offloads the share `offload_rate` of `logits` [N, C].

    The logits are uncalibrated, and the threshold is a quantile of their signal at `temperature`.
    A random rule needs a `key`, and is drawn once for each row.
    """
    check_logits(logits)
    check_temperature(temperature)
    check_within("offload_rate", offload_rate, 0, 1)
    return _fit_gate(rule, logits, temperature, offload_rate, key)


@jax.jit(static_argnames="rule")
def _fit_gate(
    rule: str | Signal, logits: Array, temperature: Array, offload_rate: Array, key: Array | None
) -> Gate:
    signal = Gate(rule, 0.0, temperature).drawn(key).signal(logits)
    quantile = offload_rate if _rule(rule).direction < 0 else 1 - offload_rate
    return Gate(rule, jnp.quantile(signal, quantile), temperature)
