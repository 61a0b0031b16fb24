"""How well calibrated an edge model is, and where a gate sends its images."""

import jax
import jax.numpy as jnp
import numpy as np

import attacks
from experiments.common.rows import Row, row

NATURAL_CANDIDATES = 8
PerImage = np.ndarray | jax.Array


def gate_row(
    gate: attacks.Gate,
    logits: np.ndarray,
    labels: np.ndarray | None,
    cloud_labels: PerImage | None,
) -> Row:
    """The calibration error and the routing of `logits` [N, C] at one gate.

    A figure that needs `labels` or `cloud_labels` is None without them.
    """
    offloaded = offloads(gate, logits)
    shares = routing(offloaded, logits.argmax(axis=1), cloud_labels, labels)

    def ece(temperature: jax.typing.ArrayLike) -> jax.Array | None:
        if labels is None:
            return None
        return attacks.expected_calibration_error(logits, labels, temperature)

    return row(
        gate=gate.name,
        images=len(logits),
        temperature=gate.temperature,
        threshold=gate.threshold,
        ece_before=ece(1.0),
        ece_after=ece(gate.temperature),
        **shares._asdict(),
        best_of_8_offload_rate=attacks.natural_selection_rate(
            float(shares.offload_rate), NATURAL_CANDIDATES
        ),
    )


def offloads(gate: attacks.Gate, logits: np.ndarray) -> np.ndarray:
    """Whether `gate` offloads each of `logits` [N, C]. A random one always gets the same draws."""
    return np.asarray(jax.jit(attacks.Gate.offloads)(gate.drawn(jax.random.key(1)), logits))


def made_worse(ece_before: float | None, ece_after: float | None) -> list[str]:
    """A warning if the temperature raised the calibration error, and otherwise nothing."""
    if ece_before is None or ece_after is None or ece_after <= ece_before:
        return []
    return [
        f"Warning: this temperature makes the calibration error worse, from {ece_before:.3%} to "
        f"{ece_after:.3%}. The scores are better left as they are, with --temperature=1."
    ]


def routing(
    offloaded: PerImage,
    edge_labels: PerImage,
    cloud_labels: PerImage | None,
    labels: np.ndarray | None,
) -> attacks.Routing:
    """`attacks.routing` from predictions, as Python floats. What needs missing labels is NaN."""

    def correct(answers: PerImage | None) -> jax.Array:
        unknown = answers is None or labels is None
        return jnp.asarray(np.full(len(offloaded), np.nan) if unknown else answers == labels, float)

    with jax.enable_x64():  # So that 998 of 1,000 is written as 0.998.
        shares = attacks.routing(
            jnp.asarray(offloaded), correct(edge_labels), correct(cloud_labels)
        )
        if cloud_labels is None:
            shares = shares._replace(combined_accuracy=jnp.array(np.nan))
        return jax.tree.map(float, shares)
