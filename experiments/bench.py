"""Time offgate beside its peers. They come with: pip install '.[bench]'

Example: offgate bench --dataset=cifar100 --data_dir=DIR    (about two minutes on two cores)
"""

import importlib.metadata
from typing import Any

import jax

import queueing
from experiments import command
from experiments.benchmarks import (
    accelerator,
    attack_speed,
    attack_strength,
    commands,
    detector,
    drills,
    gate_attack,
    gateway,
    models,
    photographs,
    proxy_peers,
    queue,
    sweep,
)
from experiments.benchmarks.flags import Config
from experiments.benchmarks.timing import device_name
from experiments.common.checks import parse_choices
from experiments.common.tables import markdown
from experiments.storage import compilations
from experiments.storage.results import Result

# Each suite's module has `race(config)`, and names its `PEERS` as pip does.
_SUITES: dict[str, Any] = {
    "commands": commands,
    "queue": queue,
    "sweep": sweep,
    "attack": gate_attack,
    "attacks": attack_speed,
    "photographs": photographs,
    "strength": attack_strength,
    "models": models,
    "detector": detector,
    "hwmodel": accelerator,
    "gateway": gateway,
    "drills": drills,
}


@command.command
def run(config: Config) -> Result:
    """Runs the chosen suites, and returns their rows, each with its suite and its peers.

    The file benchmarks.md has their tables, and the machine.
    """
    suites = {name: _SUITES[name] for name in parse_choices("--suite", config.suite, _SUITES)}
    # A missing peer is named before any race starts.
    peers = {suite: [_installed(suite, p) for p in each.PEERS] for suite, each in suites.items()}
    result, page = Result([], []), [_machine()]
    for suite, module in suites.items():
        with compilations.not_kept():  # A stored compilation would flatter the first call.
            raced = module.race(config)
        result.rows += [{"suite": suite, "peers": ", ".join(peers[suite])} | r for r in raced.rows]
        result.summary += raced.summary
        page += [f"## {suite}", ", ".join(peers[suite])]
        page += [each if isinstance(each, str) else markdown(each) for each in raced.summary]
    result.files["benchmarks.md"] = "\n\n".join(filter(None, page)).encode() + b"\n"
    return result


def _machine() -> str:
    return f"{device_name()}, {queueing.cores()} cores, jax {jax.__version__}"


def _installed(suite: str, peer: str) -> str:
    if peer in proxy_peers.PROGRAMS:
        return proxy_peers.version_of(peer)
    try:
        return f"{peer} {importlib.metadata.version(peer)}"
    except importlib.metadata.PackageNotFoundError:
        raise ValueError(f"the {suite} suite needs {peer}; see docs/benchmarks.md") from None


if __name__ == "__main__":
    command.launch(Config, run)
