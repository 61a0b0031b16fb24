"""The gate that an audit attacks: as the user deploys it, or else fitted."""

import jax
import numpy as np

import attacks
from experiments.attackers.own_defences import check_gate
from experiments.auditing.evidence import DeployedGate
from experiments.auditing.flags import GateConfig
from experiments.common import plugins
from experiments.common.checks import check_threshold


def deployed_gate(
    config: GateConfig, logits: np.ndarray, labels: np.ndarray | None, stored_temperature: float
) -> tuple[attacks.Gate, DeployedGate]:
    """The gate that the flags describe, with what they leave open fitted to validation `logits`.

    A given threshold belongs to the scores as the model gives them, so no temperature is fitted.
    """
    rule = plugins.choose("--gate", config.gate, attacks.GATES)
    if config.temperature is not None:
        temperature, source = config.temperature, "given"
    elif config.threshold is not None or labels is None:
        temperature, source = stored_temperature, "stored"
    else:
        temperature, source = float(attacks.fit_temperature(logits, labels).temperature), "labels"
    check_gate(config.gate, rule, logits, temperature)
    if (threshold := config.threshold) is None:
        fitted = attacks.fit_gate(rule, logits, temperature, config.offload_rate, jax.random.key(0))
        threshold = float(fitted.threshold)
    else:
        check_threshold(config.gate, threshold, logits.shape[1])
    gate = attacks.Gate(rule, threshold, temperature)
    return gate, DeployedGate(
        gate.name, threshold, temperature, config.threshold is not None, source
    )
