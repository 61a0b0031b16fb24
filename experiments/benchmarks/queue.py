"""The queue under GateDrain's flood, from seed to summary, beside the peers' plain FIFO queues."""

import functools

import queueing
from experiments import cloud
from experiments.benchmarks.flags import Config
from experiments.benchmarks.queue_peers import Fifo, in_ciw, in_simpy
from experiments.benchmarks.timing import device_name, on_a_gpu, timed
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.storage.results import Result

PEERS = ("ciw", "simpy")
_AGREEMENT = 0.05  # Between the p99s of different random runs.
_BENIGN = queueing.GROUPS.index("benign")
_SHORT_S, _RUNS_ON_A_CPU, _RUNS_ON_A_GPU = 300, 256, 16_384
_SIMULATORS = {"Ciw": in_ciw, "SimPy": in_simpy}
_FOUR_SERVERS = {"servers": 4, "service_ms": 4 * 27.4, "capacity": 64}  # As loaded as the one.
_CASES: dict[str, dict] = {name: {"policy": name} for name in queueing.POLICIES} | {
    "none, 4 servers": {"policy": "none"} | _FOUR_SERVERS,
    "deadline, 4 servers": {"policy": "deadline"} | _FOUR_SERVERS,
    "deadline, batches of 8": {
        "policy": "deadline",
        "max_batch": 8,
        "batch_wait_ms": 10,
        "batch_marginal_cost": 0.1,
    },
    "deadline, 1 to 4 servers": {"policy": "deadline", "max_servers": 4},
}


def race(bench: Config) -> Result:
    """A case is compared with the peers' queue of as many servers as it starts with."""
    seed, duration_s, repeats = bench.seed, bench.duration_s, bench.repeats
    rows: list[Row] = []
    peers = {}
    for case, flags in bench.cases(_CASES.items()):
        terminal.say(f"Timing {case}")
        config = cloud.FloodConfig(duration_s=duration_s, **flags)
        service = cloud.Service(config, seed)
        scenario, policy = (
            service.flood(config, cloud.RatesConfig()),
            service.policy(config.policy, config),
        )
        ours = timed(
            functools.partial(queueing.run_seeds, service.key, policy, scenario, config.seeds),
            repeats,
        )
        rate = ours.output.offloads.sum() / ours.cpu_s
        p99_ms = ours.output.p99_ms[:, _BENIGN].mean()
        if config.policy == "none":
            peers[config.servers] = _time_peers(seed, config, scenario, p99_ms, min(repeats, 3))
            rows += peers[config.servers].values()
        rows.append(
            row(
                {"racer": f"offgate: {case}", "offloads_per_cpu_s": rate, "p99_benign_ms": p99_ms},
                {
                    f"times_{name.lower()}": rate / peer["offloads_per_cpu_s"]
                    for name, peer in peers[config.servers].items()
                },
                first_s=ours.first_s,
                wall_s=ours.wall_s,
            )
        )
    columns = (
        Column("Queue", "racer"),
        Column("Offloads a CPU second", "offloads_per_cpu_s", ",.0f"),
        Column("Times Ciw", "times_ciw", ".0f"),
        Column("Times SimPy", "times_simpy", ".0f"),
        Column("p99, ms", "p99_benign_ms", ",.0f"),
        Column("12 runs, s", "wall_s", ".3f"),
        Column("First call, s", "first_s", ".2f"),
    )
    forms = _time_forms(seed)
    by_form = (
        Column(f"{forms[0]['runs']:,} runs of {_SHORT_S} s", "racer"),
        Column("Offloads a second", "offloads_per_s", ",.0f"),
        Column("First call, s", "first_s", ".1f"),
    )
    return Result(rows + forms, [table(rows, *columns), table(forms, *by_form)])


def _time_forms(seed: int) -> list[Row]:
    """The same runs in turn on all cores, and in lockstep on the default device."""
    config = cloud.FloodConfig(duration_s=_SHORT_S, policy="be_g")
    service, runs = cloud.Service(config, seed), _RUNS_ON_A_GPU if on_a_gpu() else _RUNS_ON_A_CPU
    policy, scenario = service.policy("be_g", config), service.flood(config, cloud.RatesConfig())
    cases = [queueing.Case(service.key, policy, scenario, runs)]
    names = {False: f"In turn on {queueing.cores()} cores", True: f"In lockstep on {device_name()}"}
    timings = {
        name: timed(functools.partial(queueing.run_cases, cases, lockstep=lockstep), 1)
        for lockstep, name in names.items()
    }
    first, second = (each.output.p99_ms[:, _BENIGN].mean() for each in timings.values())
    if not abs(first / second - 1) < _AGREEMENT:
        raise ValueError(f"the two forms disagree: p99 {first:.0f} ms and {second:.0f}")
    return [
        row(
            racer=name,
            runs=runs,
            offloads_per_s=t.output.offloads.sum() / t.wall_s,
            first_s=t.first_s,
        )
        for name, t in timings.items()
    ]


def _time_peers(
    seed: int,
    config: cloud.FloodConfig,
    scenario: queueing.Scenario,
    our_p99_ms: float,
    repeats: int,
) -> dict[str, Row]:
    queue = Fifo(
        float(scenario.traffic.offloads_per_s.sum()),
        config.service_ms / 1000,
        config.service_cv,
        config.servers,
        cloud.Service(config, seed).capacity,
        float(scenario.accounting.warmup_s),
        config.duration_s,
    )
    rows = {}
    for name, simulate in _SIMULATORS.items():
        timing = timed(functools.partial(simulate, seed, queue), repeats)
        offloads, p99_ms = timing.output[0], timing.output[1] + config.edge_ms
        if not abs(our_p99_ms / p99_ms - 1) < _AGREEMENT:
            raise ValueError(f"the racers disagree: p99 {our_p99_ms:.0f} ms, {name}'s {p99_ms:.0f}")
        racer = name if config.servers == 1 else f"{name}, {config.servers} servers"
        rows[name] = row(
            racer=racer, offloads_per_cpu_s=offloads / timing.cpu_s, p99_benign_ms=p99_ms
        )
    return rows
