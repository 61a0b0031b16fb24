"""Drills on servers of our own: onnxruntime, behind a gateway or any other proxy, on loopback."""

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import queueing
from experiments.cloud.flags import PolicyConfig, ServiceConfig
from experiments.cloud.policies import flags_in_use
from experiments.common.rows import Row, row
from experiments.gateway import children, load
from experiments.gateway.flags import SOURCE_HEADER
from experiments.gateway.timetable import Timetable

BODY = np.random.default_rng(0).bytes(3 * 32 * 32)
"""What a request carries by default: the pixels of a small picture."""
_TIMING_S, _FEWEST_TIMINGS, _MOST_TIMINGS = 2, 4, 400


def target_at(url: str, keys: Sequence[str] = ()) -> load.Target:
    """One of our own servers, as the target of requests."""
    return load.Target(url, BODY, "application/octet-stream", SOURCE_HEADER, keys)


class Practice(NamedTuple):
    """Running model servers, whose service takes about `service_ms`."""

    urls: list[str]
    service_ms: float

    @staticmethod
    @contextlib.contextmanager
    def started(config: ServiceConfig, service_ms: float) -> Iterator["Practice"]:
        """Starts a model server for each of --servers."""
        if (
            config.max_batch > 1
            or config.max_servers
            or config.servers > max(queueing.cores() - 1, 1)
        ):
            raise ValueError(
                "the drill's own model servers neither batch nor scale, and each needs a core "
                "besides the gateway's; pass the --url of your own gateway"
            )
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise ValueError("a drill without --url needs: pip install onnx onnxruntime")
        from experiments.gateway.model_server import model_server

        with contextlib.ExitStack() as stack:
            servers = [
                stack.enter_context(children.started(model_server, service_ms=service_ms))
                for _ in range(config.servers)
            ]
            yield Practice([each.url for each in servers], service_ms)

    def times_ms(self) -> np.ndarray:
        """The servers' times for some requests in a row, as a gateway would see them."""
        count = round(1000 * _TIMING_S / self.service_ms / len(self.urls))
        count = min(max(count, _FEWEST_TIMINGS), _MOST_TIMINGS)
        return load.round_trips_ms(list(map(target_at, self.urls)), count + 1)[1:].ravel()

    def drill(self, timetable: Timetable, name: str, settings: PolicyConfig) -> Row:
        """The figures behind a new gateway, and the simulator's from times taken beforehand.

        `settings` are those of the policy `name`, with no default left open.
        """
        service, keys = timetable.service, children.new_keys(timetable.trusted_identities)
        flags: dict[str, Any] = flags_in_use(name, settings)
        flags |= {"capacity": service.capacity, "service_ms": service.mean_service_ms}
        with children.own_gateway(",".join(self.urls), keys, **flags) as gateway:
            times_ms = self.times_ms()
            measured = timetable.measured(target_at(gateway.url, keys))
        table_us = queueing.service_from_samples(times_ms)
        predicted = timetable.predicted(service.policy(name, settings), table_us)
        return row(measured, predicted, service_ms=times_ms.mean())
