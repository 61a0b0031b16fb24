"""Replays a user's log of offloads through the queue."""

import functools
import re
from pathlib import Path

import jax
import numpy as np

import queueing
from experiments.cloud.figures import compare, flatten
from experiments.cloud.service import Service
from experiments.cloud.traces import Trace, read_trace
from experiments.common import terminal
from experiments.common.rows import Row
from experiments.common.threads import map_on_threads, threads_for_large_jobs
from experiments.storage.results import columns_to_csv


def replay(
    service: Service, policies: dict[str, queueing.Policy], path: Path, transmit_mj: float
) -> tuple[list[Row], dict[str, bytes]]:
    """Replays the log at `path` under each policy, and returns their rows and their CSV files.

    A file lists what became of each request in the first seed; the first policy's is requests.csv.
    A log with its own service times leaves nothing to chance, and runs once.
    """
    trace = read_trace(path)
    order = np.argsort(trace.time_us, kind="stable")
    requests = _requests(trace, order)
    if requests.service_us.max() * max(service.batch_cost) > queueing.MAX_STEP_US:
        raise ValueError(f"{path}: a service must take at most {queueing.MAX_STEP_US // 1000:,} ms")
    sources, drawn = int(requests.source.max()) + 1, trace.service_ms is None
    accounting = service.accounting._replace(
        warmup_s=float(service.config.warmup_s or 0), duration_s=2.0 * requests.arrival.s[-1] + 2
    )
    if accounting.warmup_s > trace.time_us.max() / 1e6:
        raise ValueError(f"--warmup_s is longer than {path}")

    cpu = jax.devices("cpu")[0]  # Even beside a GPU, as in `queueing.run_cases`.
    key, requests = jax.device_put((service.key, requests), cpu)

    def run(policy: queueing.Policy, seed: int) -> tuple[queueing.Summary, queueing.Records | None]:
        offered = requests
        if drawn:
            own_key = jax.random.fold_in(key, seed)
            times_us = queueing.draw_service_us(own_key, service.service_us, len(order))
            offered = requests._replace(service_us=times_us)
        records = queueing.simulate(policy, offered, sources, service.cluster)
        summary = queueing.summarise(offered, records, accounting)
        return jax.device_get((summary, None if seed else records))

    by_policy, log_order = {}, np.argsort(order)
    files: dict[str, bytes] = {}
    seeds = range(service.config.seeds if drawn else 1)
    for name, policy in terminal.track(list(policies.items()), "Replaying"):
        # Each run holds a record for every line of the log.
        done = map_on_threads(functools.partial(run, policy), seeds, threads_for_large_jobs())
        runs, records = zip(*done, strict=True)
        by_policy[name] = flatten(jax.tree.map(lambda *each: np.array(each), *runs), transmit_mj)
        suffix = "_" + re.sub(r"[^\w+]", "_", name) if files else ""
        in_log_order = jax.tree.map(lambda column: column[log_order], records[0])
        files[f"requests{suffix}.csv"] = _requests_csv(trace, in_log_order, accounting)
    return compare(by_policy), files


def _requests(trace: Trace, order: np.ndarray) -> queueing.Requests:
    # A name that is trusted at one time and not at another counts as two identities.
    numbers: dict[tuple[str, bool], int] = {}
    identities = zip(trace.source, (trace.tier > 0).tolist(), strict=True)
    source = np.array([numbers.setdefault(identity, len(numbers)) for identity in identities])
    service_ms = np.ones(len(order)) if trace.service_ms is None else trace.service_ms
    columns = (
        *np.divmod(trace.time_us, 10**6),
        source,
        trace.tier,
        queueing.service_from_samples(service_ms),
    )
    seconds, us, *others = (jax.numpy.asarray(column[order], np.int32) for column in columns)
    return queueing.Requests(queueing.Time(seconds, us), *others)


def _requests_csv(
    trace: Trace, records: queueing.Records, accounting: queueing.Accounting
) -> bytes:
    exact = records._replace(wait_us=records.wait_us.astype(np.float64))
    return columns_to_csv(
        time_s=trace.time_s.tolist(),
        source=trace.source,
        tier=np.array(queueing.TIERS)[trace.tier].tolist(),
        outcome=np.array(queueing.OUTCOMES)[records.outcome].tolist(),
        wait_ms=(exact.wait_us / 1000).tolist(),
        latency_ms=queueing.latency_ms(exact, accounting).round(6).tolist(),
    )
