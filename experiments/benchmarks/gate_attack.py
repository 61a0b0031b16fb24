"""The margin-gate attack at 8/255, in a race with PyTorch to the same offload rate."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import attacks
from experiments import classifiers
from experiments.benchmarks.flags import Config
from experiments.benchmarks.timing import on_a_gpu, timed
from experiments.classifiers.cascades import prepare
from experiments.common import terminal
from experiments.common.batching import to_float, to_uint8
from experiments.common.rows import row
from experiments.common.tables import Column, table
from experiments.storage.results import Result

PEERS = ("torch",)
_EPSILON, _MOST_STEPS, _TARGET = 8 / 255, 40, 0.995
_PEER_BATCH_SIZES = (32, 100, 334, 1000)


def race(config: Config) -> Result:
    """To 99.5% offload or, where this model never gets there, to the rate that 40 steps reach."""
    from experiments.benchmarks.torch_attack import TorchAttack
    from experiments.benchmarks.torch_models import Twin

    cascade, repeats = prepare(config, config.seed), config.repeats
    edge = classifiers.calibrated(cascade.edge, cascade.dataset, offload_rate=0.46)
    images = cascade.dataset.test.sample(config.test_images, config.seed).images
    gate, clean = classifiers.gates(edge)["margin"], jax.device_put(to_float(images))
    twin = Twin(edge, on_gpu=on_a_gpu())
    twin.check_against(edge, images[:100])
    peer, peer_clean = TorchAttack(twin, gate), twin.nchw(to_float(images))

    def offload_rate(attacked: Any) -> float:
        """Both sides are judged alike, on 8-bit images."""
        if not isinstance(attacked, jax.Array):
            attacked = attacked.permute(0, 2, 3, 1).cpu()
        return float(
            np.asarray(gate.offloads(jax.device_put(edge.logits(to_uint8(attacked))))).mean()
        )

    def ours(steps: int) -> jax.Array:
        attack = attacks.gate_pgd(edge.model, gate, _EPSILON, steps)
        return attacks.run(attack, jax.random.key(0), clean).images

    def theirs(steps: int, batch_size: int = len(images), retire: bool = True) -> Any:
        return peer.attack(peer_clean, _EPSILON, steps, batch_size, retire)

    terminal.say("Finding the fewest steps that each side needs")
    compiled = timed(functools.partial(ours, _MOST_STEPS), 1)
    target = min(_TARGET, offload_rate(compiled.output), offload_rate(theirs(_MOST_STEPS)))

    def fewest_steps(attack: Callable[[int], Any]) -> int:
        return next(n for n in range(1, _MOST_STEPS + 1) if offload_rate(attack(n)) >= target)

    our_steps, their_steps = fewest_steps(ours), fewest_steps(theirs)
    timings = {}
    for racer, retire in (("PyTorch", False), ("PyTorch, retiring finished images", True)):
        terminal.say(f"Timing {racer}")
        timings[racer] = min(
            (
                timed(functools.partial(theirs, their_steps, size, retire), repeats)
                for size in _PEER_BATCH_SIZES
            ),
            key=lambda timing: timing.wall_s,
        )
    warm = timed(functools.partial(ours, our_steps), repeats)
    timings["offgate"] = warm._replace(first_s=compiled.first_s)
    rows = [
        row(
            racer=racer,
            images=len(images),
            steps=our_steps if racer == "offgate" else their_steps,
            attacked_offload=offload_rate(timing.output),
            wall_s=timing.wall_s,
            first_s=timing.first_s,
            speedup=timings["PyTorch"].wall_s / timing.wall_s,
        )
        for racer, timing in timings.items()
    ]
    columns = (
        Column("Gate attack", "racer"),
        Column("Steps", "steps"),
        Column("Offloaded", "attacked_offload", ".1%"),
        Column(f"{len(images):,} images, s", "wall_s", ".4f"),
        Column("Times PyTorch", "speedup", ".1f"),
        Column("First call, s", "first_s", ".2f"),
    )
    return Result(rows, [table(rows, *columns)])
