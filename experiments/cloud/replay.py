"""Replays a user's log of offloads through the queue."""

import functools
import itertools
import re

import jax
import numpy as np

import queueing
from experiments.cloud.figures import compare, flatten
from experiments.cloud.flags import PolicyConfig
from experiments.cloud.log_flags import LogConfig
from experiments.cloud.offered import Offered
from experiments.cloud.request_files import RequestFiles
from experiments.cloud.service import Service
from experiments.cloud.traces import read_trace
from experiments.common import terminal
from experiments.common.threads import map_on_threads, threads_for_large_jobs
from experiments.storage.results import Result


def replay(service: Service, settings: PolicyConfig, log: LogConfig, transmit_mj: float) -> Result:
    """Replays a log under each policy. It returns their rows and CSV files, and notes on the log.

    A file lists what became of each request in the first seed; the first policy's is requests.csv.
    A log that leaves nothing to chance runs once.
    """
    config = service.config
    if config.ration is not None:
        raise ValueError("--ration needs every request, and a log has only the offloads")
    service.policies(settings)  # A mistake in them shows before the log is read.
    trace = read_trace(log)
    offered = Offered(trace, service, log.spread_times)
    policies = service.policies(settings, offered.earning(service.throughput_per_s))
    accounting = service.accounting._replace(
        warmup_s=float(config.warmup_s or 0), duration_s=2.0 * int(offered.last_s) + 2
    )
    if accounting.warmup_s > offered.last_s:
        raise ValueError(f"--warmup_s is longer than {log.trace}")
    log_order, request_files = np.argsort(offered.order), RequestFiles(trace, accounting)
    requests_of = functools.lru_cache(2)(offered.requests)  # A seed's policies run side by side.

    def run(job: tuple[int, str]) -> tuple[queueing.Summary, bytes]:
        seed, name = job
        requests = requests_of(seed)
        records = queueing.simulate(policies[name], requests, offered.sources, service.cluster)
        summary = jax.device_get(queueing.summarise(requests, records, accounting))
        if seed:
            return summary, b""
        in_log_order = jax.tree.map(lambda column: np.asarray(column)[log_order], records)
        return summary, request_files.of(in_log_order)

    notes, enough = trace.notes + offered.notes, max(log.max_replayed // len(log_order), 2)
    seeds = range(min(config.seeds, enough) if offered.random else 1)
    if offered.random and enough < config.seeds:
        notes.append(f"The log is long, so {enough} of {config.seeds} seeds run (--max_replayed).")
    # Each run holds a record for every line of the log.
    runs = map_on_threads(run, itertools.product(seeds, policies), threads_for_large_jobs())
    done = list(terminal.track(runs, "Replaying", len(seeds) * len(policies)))
    by_policy, files = {}, {}
    for index, name in enumerate(policies):
        summaries, texts = zip(*done[index :: len(policies)], strict=True)
        by_policy[name] = flatten(jax.tree.map(lambda *x: np.array(x), *summaries), transmit_mj)
        suffix = "_" + re.sub(r"[^\w+]", "_", name) if index else ""
        files[f"requests{suffix}.csv"] = texts[0]
    if trace.service_ms is None or config.service_times is not None:
        notes += service.notes
    return Result(compare(by_policy), [*notes], files)
