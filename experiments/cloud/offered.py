"""A log as the simulator's requests. What the log leaves open is drawn, anew for each seed."""

from typing import Any

import jax
import numpy as np

import queueing
import threefry
from experiments.cloud.service import Service
from experiments.cloud.traces import Trace, numbered

_TICKS_US = (60 * 10**6, 10**6, 10**5, 10**4, 10**3)
_FEWEST_TICKS = 10  # A few round times may be meant exactly, as in a log written by hand.
_SPELLS = 20  # The median over so many parts of a log is that of its calm times.


class Offered:
    """A log's requests in order of arrival, and `order`, the row of the log that each is."""

    def __init__(self, trace: Trace, service: Service, spread: bool) -> None:
        self.order = np.argsort(trace.time_us, kind="stable")
        self.notes: list[str] = []
        self._key, self._time_us = service.key, trace.time_us[self.order]
        self._table_us, service_us = self._service(trace, service)
        # A name that is trusted at one time and not at another counts as two identities.
        identities = 2 * numbered(trace.source) + (trace.tier > 0)
        source = (np.cumsum(np.bincount(identities) > 0) - 1)[identities]
        self.sources = int(source.max()) + 1
        columns: list[Any] = [
            x[self.order].astype(np.int32) for x in (source, trace.tier, service_us)
        ]
        self._requests = queueing.Requests(_time(self._time_us), *columns)
        for name in ("fingerprint", "flagged"):
            if (column := getattr(trace, name)) is not None:
                self._requests = self._requests._replace(**{name: column[self.order]})
        self._within_us = self._spread(trace, spread)
        self.last_s = (self._time_us[-1] + np.max(self._within_us)) / 1e6
        self.random = bool(np.any(self._within_us) or not service_us.all())

    def requests(self, seed: int) -> queueing.Requests:
        """The requests of one seed, on the CPU even beside a GPU, as in `queueing.run_cases`."""
        cpu, requests = jax.devices("cpu")[0], self._requests
        key, count = threefry.fold_in(jax.device_put(self._key, cpu), seed), len(self.order)
        if not requests.service_us.all():
            drawn = np.asarray(queueing.draw_service_us(key, self._table_us, count))
            known = requests.service_us
            requests = requests._replace(service_us=np.where(known, known, drawn))  # type: ignore[arg-type]
        if np.any(self._within_us):
            shares = np.random.default_rng(np.asarray(jax.random.key_data(key))).random(count)
            later_us = self._time_us + (shares * self._within_us).astype(np.int64)
            requests = requests._replace(arrival=_time(np.sort(later_us)))  # Rows keep their order.
        return jax.device_put(requests, cpu)

    def earning(self, throughput_per_s: float) -> queueing.Earning:
        """The settings of `earned` that suit the log's users, at their median rate."""
        benign = np.asarray(self._requests.tier) != queueing.TIERS.index("attacker")
        span_s = max(float(self.last_s), 1.0)
        counts, _ = np.histogram(self._time_us[benign] / 1e6, _SPELLS, (0, span_s))
        usual_per_s = max(float(np.median(counts)), 1.0) * _SPELLS / span_s
        users = max(len(np.unique(np.asarray(self._requests.source)[benign])), 1)
        return queueing.Earning.for_service(throughput_per_s, usual_per_s, usual_per_s / users)

    def _service(self, trace: Trace, service: Service) -> tuple[np.ndarray, np.ndarray]:
        """The times to draw from, and each row's own or else 0, in microseconds."""
        own_us = np.zeros(len(self.order), np.int32)
        if trace.service_ms is None:
            self.notes.append("The log has no service times (--service_column), so they are drawn.")
            return service.service_us, own_us
        known = ~np.isnan(trace.service_ms)
        table_us = own_us[known] = queueing.service_from_samples(trace.service_ms[known])
        if table_us.max() * max(service.batch_cost) > queueing.MAX_STEP_US:
            raise ValueError(f"a batch must take at most {queueing.MAX_STEP_US // 1000:,} ms")
        if not known.all():
            self.notes.append(
                f"{np.sum(~known):,} rows have no service time, as refused requests do not, and "
                "draw one from the other rows'."
            )
        if service.config.service_times is not None:
            self.notes.append("The log has service times, so --service_times only prices batches.")
        return table_us, own_us

    def _spread(self, trace: Trace, spread: bool) -> np.ndarray | int:
        """How long after its logged time a request may have come, where that matters to a queue."""
        if trace.within_us is not None:
            return trace.within_us[self.order]
        gaps_us = np.diff(self._time_us)
        step_us, shared = np.gcd.reduce(gaps_us), np.sum(gaps_us == 0)
        tick_us = next((tick for tick in _TICKS_US if step_us % tick == 0), 0)
        if not shared or 4 * tick_us < self._table_us.mean():
            return 0
        if spread and len(gaps_us) - shared >= _FEWEST_TICKS:
            self.notes.append(
                f"Times are in steps of {tick_us / 1000:,g} ms, too coarse for this service, so "
                "each request is placed at random within its step. Real bursts may be sharper."
            )
            return tick_us
        self.notes.append(
            f"Warning: {shared:,} requests share a round time with the one before, and arrive "
            "with it. If the times were rounded, latency is overstated."
        )
        return 0


def _time(time_us: np.ndarray) -> queueing.Time:
    return queueing.Time(*np.array(np.divmod(time_us, 10**6), np.int32))
