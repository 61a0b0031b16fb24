"""All that a gateway writes down: its log, its metrics and its accounts."""

import asyncio
import itertools
import time
from collections.abc import Callable
from pathlib import Path

from experiments.common import terminal
from experiments.gateway.door import Door
from experiments.gateway.enforced import Enforced
from experiments.gateway.flags import GatewayConfig
from experiments.gateway.metrics import GatewayMetrics
from experiments.gateway.request_log import RequestLog
from experiments.gateway.room import Room, Ticket
from experiments.gateway.state import StateFolder

_FLUSHES_FOR_A_SAVE = 30  # A flush is each second.
_RECORDS_AT_ONCE = 64  # One by one, they would be an eighth of each request's delay.
_SERVICES_IN_A_CHECK, _TOLERATED_DRIFT = 200, 1.3


class Recorder:
    """Keeps the time and the records of one gateway. A full disk costs records, never requests."""

    def __init__(self, config: GatewayConfig, enforced: Enforced, door: Door, room: Room) -> None:
        folder = Path(config.state_dir or "gateway")
        self.state, self.log = StateFolder(folder), RequestLog(folder, config.max_log_mb)
        self._service, self._accounts, self._room = enforced.service, door.accounts, room
        if self._accounts:
            self._accounts.restore(self.state.load())
        self.metrics = GatewayMetrics(self._gauges)
        self._keeper: asyncio.Task | None = None
        self._zero_us = self._began_us = self._failed_writes = 0
        self._unrecorded: list[tuple[Ticket, str, int | None]] = []
        self._services_ms: list[float] = []
        self._warned = False

    def now_us(self) -> int:
        """The time since the first request, from which a replay of the log counts too."""
        now_us = time.monotonic_ns() // 1000
        if self._keeper is None:
            self._zero_us, self._began_us = now_us, time.time_ns() // 1000
            self._keeper = asyncio.create_task(self._keep())
        return now_us - self._zero_us

    def record(self, ticket: Ticket, outcome: str, answered_us: int | None = None) -> None:
        """Counts and logs a request. One that was served has the time when it was `answered`."""
        self._unrecorded.append((ticket, outcome, answered_us))
        if len(self._unrecorded) >= _RECORDS_AT_ONCE:
            self._catch_up()

    def metrics_page(self) -> bytes:
        """The metrics as of now, in Prometheus' text format."""
        self._catch_up()
        return self.metrics.page()

    def close(self) -> None:
        """Writes what is left, and gives up the folder."""
        if self._keeper:
            self._keeper.cancel()
        self._flush()
        self._try(self._save)
        self.state.release()

    def _catch_up(self) -> None:
        for each in self._unrecorded:
            self._write_down(*each)
        self._unrecorded.clear()

    def _write_down(self, ticket: Ticket, outcome: str, answered_us: int | None) -> None:
        self.metrics.counts[ticket.sender.trusted, outcome] += 1
        alone_ms = None
        if answered_us is not None:
            latency_us, service_us = (
                answered_us - x for x in (ticket.arrival_us, ticket.decided_us)
            )
            self.metrics.served(ticket.sender.trusted, latency_us / 1e6, service_us / 1e6)
            # A replay forms its own batches, and prices them from the time of one request.
            alone_ms = service_us / 1000 / self._service.batch_cost[ticket.batch - 1]
            self._check_drift(alone_ms)
        self.log.add(ticket, outcome, self._began_us, alone_ms)

    def _flush(self) -> None:
        self._catch_up()
        self._try(self.log.flush)

    async def _keep(self) -> None:
        for flushes in itertools.count(1):
            await asyncio.sleep(1)
            self._flush()
            if flushes % _FLUSHES_FOR_A_SAVE == 0:
                await asyncio.to_thread(self._try, self._save)

    def _save(self) -> None:
        if self._accounts:  # Under another policy, what was earned earlier stays as it is.
            self.state.save(self._accounts.savings())

    def _try(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError as error:
            self._failed_writes += 1
            if self._failed_writes.bit_count() == 1:  # Ever more rarely.
                terminal.say(f"Warning: the gateway goes on, but could not write: {error}")

    def _check_drift(self, service_ms: float) -> None:
        """A deadline and the test of calm are only right for the service that they were set for."""
        self._services_ms.append(service_ms)
        if len(self._services_ms) < _SERVICES_IN_A_CHECK:
            return
        mean_ms, stated_ms = (
            sum(self._services_ms) / _SERVICES_IN_A_CHECK,
            self._service.mean_service_ms,
        )
        self._services_ms.clear()
        if not self._warned and max(mean_ms / stated_ms, stated_ms / mean_ms) > _TOLERATED_DRIFT:
            self._warned = True
            terminal.say(
                f"Warning: a service takes {mean_ms:.3g} ms, and the settings are for "
                f"{stated_ms:.3g} ms. Plan again, or pass --service_ms={mean_ms:.3g}."
            )

    def _gauges(self) -> dict[str, tuple[float, str]]:
        gauges: dict[str, tuple[float, str]] = {
            "occupancy": (self._room.occupancy, "Places taken, in the queue and in service."),
            "in_service": (self._room.in_service, "Requests that servers have."),
            "failed_writes": (
                self._failed_writes,
                "Writes of the log or the accounts that failed.",
            ),
        }
        if self._accounts:
            gauges["calm"] = (self._accounts.weight, "1 in calm, 0.01 if busy and 0 in a flood.")
        return gauges
