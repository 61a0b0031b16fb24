"""One timetable of requests, sent to a real server and put through the simulator."""

from typing import Any

import jax
import numpy as np

import queueing
import threefry
from experiments.cloud.figures import flatten
from experiments.cloud.flags import FloodConfig, RatesConfig
from experiments.cloud.service import Service
from experiments.common.intervals import mean_interval
from experiments.common.rows import Row, row
from experiments.gateway import load
from queueing.records import ATTACKER, REFUSED, SERVED, TRUSTED

MOST_REQUESTS, MOST_PER_S = 1_000_000, 5000
FIGURES = (
    *("p50_benign_ms", "p99_benign_ms", "p99_trusted_ms", "refused_trusted"),
    *("refused_established", "refused_newcomer", "refused_attacker"),
)
_REFUSALS = (429, 503)


class Timetable:
    """The offloads that the flags' users and attacker send, drawn once.

    Attributes:
      row: the flood's timing and size.
      trusted_identities: how many of their senders are trusted, stolen ones included.
    """

    def __init__(self, config: FloodConfig, rates: RatesConfig, seed: int) -> None:
        self.service = Service(config, seed)
        scenario = self.service.flood(config, rates)
        if (per_s := float(scenario.traffic.offloads_per_s.sum())) > MOST_PER_S:
            raise ValueError(
                f"a drill sends up to {MOST_PER_S:,} requests a second, not {per_s:,.0f}"
            )
        self.row = row(
            attack_start_s=config.attack_start_s or 0,
            duration_s=config.duration_s,
            flood_per_s=scenario.traffic.requests_per_s[ATTACKER],
            attacker_identities=config.attacker_identities,
        )
        count, self._sources = queueing.sizes(scenario)
        traffic = (scenario.traffic, scenario.service_us, count, self._sources)
        drawn: Any = jax.device_get(queueing.draw_requests(self.service.key, *traffic))
        due_s = drawn.arrival.s + drawn.arrival.us / 1e6
        self._due_s, self._accounting = due_s[due_s < config.duration_s], scenario.accounting
        if not 0 < len(self._due_s) <= MOST_REQUESTS:
            raise ValueError(
                f"a drill sends 1 to {MOST_REQUESTS:,} requests, not {len(self._due_s):,}; change "
                "--duration_s"
            )
        self._requests = jax.tree.map(lambda column: column[: len(self._due_s)], drawn)
        stolen = False if self._requests.stolen is None else self._requests.stolen
        self._trusted = (self._requests.tier == TRUSTED) | stolen
        sources, self._key = np.unique(self._requests.source[self._trusted], return_inverse=True)
        self.trusted_identities = len(sources)

    def measured(self, endpoint: load.Endpoint) -> Row:
        """Sends the timetable to `endpoint`, which has a key for each trusted identity."""
        key = np.full(len(self._due_s), -1)
        key[self._trusted] = self._key
        answers = load.send_on_schedule(endpoint, self._due_s, self._requests.source, key)
        served, nothing = answers.status // 100 == 2, np.zeros(len(key), np.int32)
        columns: Any = (
            np.where(served, SERVED, REFUSED),
            1000 * answers.latency_ms,
            nothing,
            nothing,
        )
        # The network's delay is in what was measured.
        accounting = self._accounting._replace(network_ms=0.0)
        summary = queueing.summarise(self._requests, queueing.Records(*columns), accounting)
        return row(
            _figures([summary]),
            {f"sent_{x}": n for x, n in zip(queueing.GROUPS, summary.sent.tolist(), strict=True)},
            requests=len(key),
            errors=np.sum(~served & ~np.isin(answers.status, _REFUSALS)),
            sent_late_p99_ms=np.percentile(answers.late_ms, 99),
        )

    def predicted(
        self,
        policy: queueing.Policy,
        service_us: np.ndarray | None = None,
        prefix: str = "predicted",
    ) -> Row:
        """Simulates it for each seed, with times from `service_us` or else the flags'."""
        service, summaries = self.service, []
        table_us = service.service_us if service_us is None else service_us
        with jax.default_device(jax.devices("cpu")[0]):
            for seed in range(service.config.seeds):
                key = threefry.fold_in(service.key, seed)
                drawn_us = np.asarray(queueing.draw_service_us(key, table_us, len(self._due_s)))
                requests = self._requests._replace(service_us=drawn_us)
                records = queueing.simulate(policy, requests, self._sources, service.cluster)
                summaries.append(queueing.summarise(requests, records, self._accounting))
        return {f"{prefix}_{name}": value for name, value in _figures(summaries).items()}


def _figures(summaries: list[queueing.Summary]) -> Row:
    samples = flatten(jax.tree.map(lambda *each: np.array(each), *summaries), transmit_mj=0)
    return row({name: mean_interval(samples[name])[0] for name in FIGURES})
