"""Warns where a gradient attack's failures say little about the model."""

import jax
import numpy as np

import attacks
from experiments.attackers.perturbers import ThreatModel, eot_draws
from experiments.common.batching import to_float
from experiments.datasets import Images

_IMAGES_CHECKED = 16
_WORTH_A_WARNING = 0.25  # Of those. Any attack leaves a few images that luck can win.


def masking_warnings(
    threat: ThreatModel, images: Images, labels: np.ndarray, failed: np.ndarray, seed: int
) -> list[str]:
    """A warning for each sign of masked gradients, on the images where an attack `failed`.

    The attack must have been white-box, untargeted and in the L-infinity norm.
    """
    rows = np.flatnonzero(failed)[:_IMAGES_CHECKED]
    if not len(rows) or not threat.epsilon:
        return []
    model, gate = threat.model, threat.gate
    objective = attacks.gate_doubt(model, gate) if gate else attacks.cross_entropy(model)
    if threat.defence:
        draws = eot_draws(threat.defence, "white_box")
        objective = attacks.averaged(attacks.through(threat.defence.transform, objective), draws)
    ball: attacks.Ball = attacks.LinfBall(threat.epsilon)
    if threat.mask is not None:
        ball = attacks.MaskedBall(ball, jax.device_put(threat.mask))
    clean, truth = jax.device_put((to_float(images[rows]), labels[rows]))
    key = jax.random.key(seed)
    signs = attacks.masking_signs(objective, ball, key, clean, truth, threat.eight_bit)
    texts = ("the gradient is zero or not finite", "a short search without gradients succeeds")
    return [
        f"Gradients may be masked, and the model weaker than it looks: {text} on {count} of "
        f"{len(rows)} images that the attack failed on. Try --attack=square."
        for text, flags in zip(texts, signs, strict=True)
        if (count := np.count_nonzero(flags)) >= _WORTH_A_WARNING * len(rows)
    ]
