"""What the gateway costs on one core: added latency, refusals a second, and memory."""

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import queueing
from experiments.benchmarks.flags import Config
from experiments.cloud.flags import FloodConfig, RatesConfig
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.common.threads import in_background
from experiments.gateway.accounts import Savings
from experiments.gateway.state import StateFolder
from experiments.storage.results import Result

PEERS = ("uvicorn", "aiohttp")
_PINGS_PER_S, _UNLIMITED_PER_S = 100, 10**9
_FLOODS_PER_S = (250, 5500, 8000, _UNLIMITED_PER_S)
_IDENTITIES_PER_S = 1_000_000 / 90  # Of --drill_s.
_COLUMNS = (
    Column("Work", "racer"),
    Column("Added at the median, ms", "added_p50_ms", ".2f"),
    Column("At p99", "added_p99_ms", ".2f"),
    Column("Refused a second", "refused_per_s", ",.0f"),
    Column("Trusted p99, ms", "p99_trusted_ms", ".1f"),
    Column("Trusted refused", "refused_trusted", ".1%"),
    Column("Peak MB", "peak_mb", ",.0f"),
)


def race(config: Config) -> Result:
    if sys.platform != "linux" or queueing.cores() < 2:
        raise ValueError("the gateway suite needs Linux and two cores, one of them for the gateway")
    rows = [
        *_added_latency(config),
        *(_refusals(config, x) for x in _FLOODS_PER_S),
        _memory(config),
    ]
    return Result(rows, [table(rows, *_COLUMNS)])


def sleeping_server(listener: socket.socket, service_ms: float) -> Callable[[], None]:
    """A model server that uses no processor, as one on another machine would not."""
    from experiments.gateway.model_server import serving

    return serving(listener, lambda body: b"0\n", service_ms)


@contextlib.contextmanager
def _on_its_own_core(pid: int) -> Iterator[None]:
    """The process `pid` gets one core, and this one the others."""
    own, *others = cores = sorted(os.sched_getaffinity(0))
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), [own])
    os.sched_setaffinity(0, others)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _added_latency(config: Config) -> list[Row]:
    """Requests go to a server that answers at once, in turn directly and through the gateway."""
    from experiments.gateway import children, load
    from experiments.gateway.practice import endpoint_at

    terminal.say("Timing the gateway")
    rows, count = [], max(round(config.drill_s / 9 * _PINGS_PER_S / 2), 2)
    with (
        children.started(sleeping_server, service_ms=0) as model,
        children.own_gateway(model.url, [], policy="earned", service_ms=1.0) as gateway,
        _on_its_own_core(gateway.pid),
    ):
        for size in (3072, 150_528):  # The pixels of a picture of 32, and of 224.
            endpoints = [endpoint_at(x.url)._replace(body=bytes(size)) for x in (model, gateway)]
            direct, through = load.round_trips_ms(endpoints, count, 1 / _PINGS_PER_S).T
            p50, p99 = np.percentile(through, (50, 99)) - np.percentile(direct, (50, 99))
            rows.append(row(racer=f"Bodies of {size:,} bytes", added_p50_ms=p50, added_p99_ms=p99))
    return rows


def _refusals(config: Config, per_s: float) -> Row:
    """GateDrain's trusted users are timed beside a flood of new identities."""
    from experiments.benchmarks.flooding import flood
    from experiments.gateway import children
    from experiments.gateway.practice import endpoint_at
    from experiments.gateway.timetable import Timetable

    racer = "A flood as fast as it takes" if per_s == _UNLIMITED_PER_S else f"A flood of {per_s:,}"
    terminal.say(racer)
    flags = FloodConfig(attacker_identities=0, duration_s=config.drill_s / 3)
    users = Timetable(flags, RatesConfig(), config.seed)
    keys = children.new_keys(users.trusted_identities)
    with (
        children.started(sleeping_server, service_ms=flags.service_ms) as model,
        children.own_gateway(model.url, keys, policy="earned") as gateway,
        _on_its_own_core(gateway.pid),
    ):
        port = int(gateway.url.rpartition(":")[2])
        with in_background(flood(port, per_s, flags.duration_s, 10**7) for _ in [0]) as flooded:
            measured = users.measured(endpoint_at(gateway.url, keys))
            return row(*flooded.result(), measured, racer=racer)


def _memory(config: Config) -> Row:
    """It starts with a million identities that have all earned, and then meets a million more."""
    from experiments.benchmarks.flooding import flood
    from experiments.gateway import children

    count = round(_IDENTITIES_PER_S * config.drill_s)
    terminal.say(racer := f"{count:,} identities that have earned, and as many new ones")
    identities = np.random.default_rng(config.seed).integers(2**64, size=count, dtype=np.uint64)
    with tempfile.TemporaryDirectory() as folder:
        state = StateFolder(Path(folder))
        state.save(Savings(identities, np.ones(count, "f"), np.ones(count, "f"), np.ones(1)))
        state.release()
        with (
            children.started(sleeping_server, service_ms=FloodConfig.service_ms) as model,
            children.own_gateway(model.url, [], policy="earned", state_dir=folder) as gateway,
            _on_its_own_core(gateway.pid),
        ):
            sent = flood(int(gateway.url.rpartition(":")[2]), _UNLIMITED_PER_S, 600, count)
            status = Path(f"/proc/{gateway.pid}/status").read_text()
    return row(
        sent, racer=racer, peak_mb=int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    )
