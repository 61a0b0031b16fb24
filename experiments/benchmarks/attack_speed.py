"""Five label attacks in a race with torchattacks and Foolbox, to the same success."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from experiments import classifiers, datasets
from experiments.benchmarks.attack_race import AttackRace
from experiments.benchmarks.flags import Config
from experiments.benchmarks.timing import on_a_gpu, timed
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.storage.results import Result
from experiments.train_classifier import trained_once

PEERS = ("torch", "timm", "torchattacks", "foolbox")
_MODELS = ("timm/resnet18.a1_in1k", "timm/mobilenetv3_small_100.lamb_in1k")
_SIDE = 64
# For each attack, its budget, and the steps in which torchattacks sets the success to reach.
_CASES = {
    "pgd": (1 / 255, 20),
    "apgd_ce": (1 / 255, 20),
    "cw": (0.3, 64),
    "square": (8 / 255, 384),
    "autoattack": (1 / 255, 8),
}
_IN_FOOLBOX = ("pgd", "cw")
_RETIRING = ("square", "autoattack")  # Their batches shrink, so the largest is best.
_TOLERANCE = 0.01  # The last image in a hundred is a matter of luck.
_LADDER = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
_LONG_S = 2.0  # A run this long is timed once.


class _Run(NamedTuple):
    steps: int
    success: float
    wall_s: float


class _Racer:
    """Runs once for each number of steps that it is asked about."""

    def __init__(
        self, attack: Callable[[int], np.ndarray], judge: Callable[[np.ndarray], float]
    ) -> None:
        self.attack, self.judge, self.run = attack, judge, functools.cache(self._run)

    def finish(self, target: float, usual: int, repeats: int) -> _Run:
        """The best time at the fewest steps that reach `target`, or else at twice the usual."""
        rungs = [steps for steps in _LADDER if steps <= 2 * usual]
        low, high = 0, rungs.index(usual)
        if self.run(usual).success < target:
            low, high = high + 1, len(rungs) - 1
        while low < high:
            middle = (low + high) // 2
            reached = self.run(rungs[middle]).success >= target
            low, high = (low, middle) if reached else (middle + 1, high)
        run = self.run(rungs[high])
        # The run at the usual steps came first, and may have compiled or tuned.
        count = repeats if run.wall_s < _LONG_S else int(run.steps == usual)
        return run._replace(
            wall_s=min(r.wall_s for r in (run, *map(self._run, [run.steps] * count)))
        )

    def _run(self, steps: int) -> _Run:
        began = time.perf_counter()
        attacked = self.attack(steps)
        wall_s = time.perf_counter() - began
        return _Run(steps, self.judge(attacked), wall_s)


def race(config: Config) -> Result:
    dataset, on_gpu = datasets.load(config, datasets.Framing(_SIDE)), on_a_gpu()
    count, rows = config.race_images or (1000 if on_gpu else 128), []
    for checkpoint in config.cases(_MODELS):
        model = trained_once(config, model=checkpoint, image_size=_SIDE, epochs=1)
        small, labels = classifiers.relabel(dataset, model.class_names).test.sample(
            4 * count, config.seed
        )
        framing = datasets.Framing(_SIDE, "bicubic")  # Beforehand, so that no side pays for it.
        images = framing.pictures(small)
        setup = AttackRace(model, datasets.Batch(images, labels), count, config.seed)
        batch_size = _best_batch_size(setup)
        for name in config.cases(_CASES):
            terminal.say(f"Racing {name} on {model.weights.network.architecture}")
            setting = {
                "model": model.weights.network.architecture,
                "images": len(setup.images),
            }
            rows.append(row(setting, _race(setup, name, batch_size, config.repeats)))
    columns = (
        Column(f"{rows[0]['images']:,} images", "model"),
        Column("Attack", "racer"),
        Column("Faster peer", "peer"),
        Column("Steps", "peer_steps"),
        Column("Success", "peer_success", ".1%"),
        Column("s", "peer_s", ".3f"),
        Column("offgate's steps", "steps"),
        Column("Success", "success", ".1%"),
        Column("s", "wall_s", ".3f"),
        Column("Times the peer", "speedup", ".1f"),
        Column("At its steps, as published", "same_steps_speedup", ".1f"),
        Column("First call, s", "first_s", ".1f"),
    )
    return Result(rows, [table(rows, *columns)])


def _race(setup: AttackRace, name: str, batch_size: int, repeats: int) -> Row:
    from experiments.benchmarks.attack_peers import in_foolbox, in_torchattacks

    epsilon, usual = _CASES[name]
    judge = functools.partial(setup.success, name, epsilon)
    batch_size = len(setup.images) if name in _RETIRING else batch_size
    makers = {"torchattacks": in_torchattacks} | (
        {"Foolbox": in_foolbox} if name in _IN_FOOLBOX else {}
    )
    peers = {
        title: _Racer(
            functools.partial(setup.theirs, make, name, epsilon, batch_size=batch_size), judge
        )
        for title, make in makers.items()
    }
    target = peers["torchattacks"].run(usual).success - _TOLERANCE
    finishes = {title: racer.finish(target, usual, repeats) for title, racer in peers.items()}
    peer = min(
        finishes, key=lambda title: (finishes[title].success < target, finishes[title].wall_s)
    )
    racer = _Racer(functools.partial(setup.ours, name, epsilon, stop="first_success"), judge)
    first_s = racer.run(usual).wall_s
    ours, theirs = racer.finish(target, usual, repeats), finishes[peer]
    as_published = timed(functools.partial(setup.ours, name, epsilon, theirs.steps), 1)
    # With very few steps, looking for the first success can cost more than it saves.
    spent = _Run(theirs.steps, judge(as_published.output), as_published.wall_s)
    ours = min(ours, spent, key=lambda run: (run.success < target, run.wall_s))
    return row(
        {"racer": name, "epsilon": epsilon, "target": target, "peer": peer},
        {"peer_steps": theirs.steps, "peer_success": theirs.success, "peer_s": theirs.wall_s},
        ours._asdict(),
        speedup=theirs.wall_s / ours.wall_s if ours.success >= target else None,
        same_steps_speedup=theirs.wall_s / as_published.wall_s,
        first_s=first_s,
    )


def _best_batch_size(setup: AttackRace) -> int:
    from experiments.benchmarks.attack_peers import in_torchattacks

    def seconds(size: int) -> float:
        return timed(
            functools.partial(setup.theirs, in_torchattacks, "bim", 0.01, 2, size), 1
        ).wall_s

    return min({-(-len(setup.images) // parts) for parts in (1, 2, 4)}, key=seconds)
