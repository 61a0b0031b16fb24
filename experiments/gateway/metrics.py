"""A gateway's counts and latencies, for Prometheus and for its last report."""

import collections
from collections.abc import Callable, Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from experiments.common.rows import Row, row

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_LATEST.encode()
TIERS = ("anonymous", "trusted")
OUTCOMES = ("served", "refused", "expired", "abandoned", "failed", "too_large", "too_slow")
_BOUNDS_S = (0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1, 0.15, 0.25, 0.5, 1, 2, 5, 10, 30)


class GatewayMetrics:
    """Counts requests by tier and outcome. `gauges` gives each further figure's value and help."""

    def __init__(self, gauges: Callable[[], dict[str, tuple[float, str]]]) -> None:
        self.counts: collections.Counter[tuple[bool, str]] = collections.Counter()
        self._gauges, self._registry = gauges, prometheus_client.CollectorRegistry()
        self._registry.register(self)  # type: ignore[arg-type]
        self._latency_s, self._service_s = (
            prometheus_client.Histogram(
                f"offgate_{name}_seconds",
                words,
                ["tier"],
                registry=self._registry,
                buckets=_BOUNDS_S,
            )
            for name, words in (
                ("latency", "From a served request's arrival to its answer."),
                ("service", "The part of that which its server took."),
            )
        )

    def served(self, trusted: bool, latency_s: float, service_s: float) -> None:
        """Records the times of a request that the model answered."""
        self._latency_s.labels(TIERS[trusted]).observe(latency_s)
        self._service_s.labels(TIERS[trusted]).observe(service_s)

    def collect(self) -> Iterator[Metric]:
        """What Prometheus' client asks of a collector."""
        counts = CounterMetricFamily("offgate_requests", "Requests.", labels=["tier", "outcome"])
        for each in self.rows():
            for outcome in OUTCOMES:
                counts.add_metric([each["tier"], outcome], each[outcome])
        yield counts
        for name, (value, words) in self._gauges().items():
            yield GaugeMetricFamily(f"offgate_{name}", words, value)

    def page(self) -> bytes:
        """All metrics in Prometheus' text format."""
        return prometheus_client.generate_latest(self._registry)

    def rows(self) -> list[Row]:
        """For each tier, the count of each outcome."""
        return [
            row({"tier": TIERS[trusted]}, {each: self.counts[trusted, each] for each in OUTCOMES})
            for trusted in (True, False)
        ]
