"""Time offgate beside its peers. They come with: pip install '.[bench]'

Example: offgate bench --dataset=cifar100 --data_dir=DIR    (about two minutes on two cores)
"""

import dataclasses
import importlib.metadata
import importlib.util

import jax

from experiments import classifiers, command
from experiments.benchmarks import gate_attack, models, queue
from experiments.checks import bounded, check_choice
from experiments.stages.models import ModelsConfig, prepare
from experiments.storage.results import Result

_PEERS = {"queue": ("ciw", "simpy"), "attack": ("torch",), "models": ("timm", "torch")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ModelsConfig, command.Config):
    """Flags of offgate bench."""

    suite: str = "queue,attack"
    """queue, attack or models, between commas, or all. The models suite needs timm too."""
    repeats: int = bounded(5, 1)
    """Timed calls after the first. The median counts."""
    test_images: int = bounded(1000, 10)
    """Images in the attack's race."""
    duration_s: float = bounded(3000.0, 1000, 100_000)
    """Simulated length of a run in the queue's race."""


@command.command
def run(config: Config) -> Result:
    suites = list(_PEERS) if config.suite == "all" else config.suite.split(",")
    for suite in suites:
        check_choice("--suite", suite, _PEERS)
        for peer in _PEERS[suite]:
            if importlib.util.find_spec(peer) is None:
                raise ValueError(f"the {suite} suite needs {peer}: pip install {peer}")
    result = Result([], [])
    for suite in suites:
        if suite == "queue":
            rows, summary = queue.race(config.seed, config.duration_s, config.repeats)
        elif suite == "models":
            rows, summary = models.race(config.seed, config.repeats)
        else:
            subject = prepare(config, config.seed)
            edge = classifiers.calibrated(subject.edge, subject.dataset, offload_rate=0.46)
            images = subject.dataset.test.sample(config.test_images, config.seed).images
            rows, summary = gate_attack.race(edge, images, config.repeats)
        peers = ", ".join(f"{peer} {importlib.metadata.version(peer)}" for peer in _PEERS[suite])
        result.rows += [{"suite": suite, "peers": peers} | each for each in rows]
        result.summary += summary
    return result


if __name__ == "__main__":
    # A stored compilation would flatter the first call.
    jax.config.update("jax_enable_compilation_cache", False)
    command.launch(Config, run)
