"""Drills on servers of our own: onnxruntime, behind a gateway or any other proxy, on loopback."""

import contextlib
import importlib.util
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import queueing
from experiments.cloud.flags import PolicyConfig, ServiceConfig
from experiments.cloud.policies import flags_in_use
from experiments.common.rows import Row, row
from experiments.gateway import children, load, request_log
from experiments.gateway.flags import SOURCE_HEADER
from experiments.gateway.timetable import Timetable

BODY = np.random.default_rng(0).bytes(3 * 32 * 32)
"""What a request carries by default: the pixels of a small picture."""
_TIMING_S, _FEWEST_TIMINGS, _MOST_TIMINGS = 1.5, 4, 400


def endpoint_at(url: str, keys: Sequence[str] = ()) -> load.Endpoint:
    """One of our own servers, with the body that it takes."""
    return load.Endpoint(url, BODY, "application/octet-stream", SOURCE_HEADER, keys)


class Practice(NamedTuple):
    """Running model servers, whose service takes about `service_ms`."""

    urls: list[str]
    service_ms: float

    @staticmethod
    @contextlib.contextmanager
    def started(config: ServiceConfig, service_ms: float, paced: bool) -> Iterator["Practice"]:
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
                stack.enter_context(
                    children.started(model_server, service_ms=service_ms, paced=paced)
                )
                for _ in range(config.servers)
            ]
            yield Practice([each.url for each in servers], service_ms)

    def times_ms(self) -> np.ndarray:
        """The servers' times for some requests in a row, as a gateway would see them."""
        count = round(1000 * _TIMING_S / self.service_ms / len(self.urls))
        count = min(max(count, _FEWEST_TIMINGS), _MOST_TIMINGS)
        return load.round_trips_ms(list(map(endpoint_at, self.urls)), count + 1)[1:].ravel()

    def drill(self, timetable: Timetable, name: str, settings: PolicyConfig) -> Row:
        """The figures behind a new gateway, and the simulator's.

        Those `predicted_` are from the servers' times beforehand, and those `hindsight_` from their
        times in the flood, which differ if the machine's speed does. `settings` are those of the
        policy `name`, with no default left open.
        """
        service, keys = timetable.service, children.new_keys(timetable.trusted_identities)
        flags: dict[str, Any] = flags_in_use(name, settings)
        flags |= {"capacity": service.capacity, "service_ms": service.mean_service_ms}
        with tempfile.TemporaryDirectory() as folder:
            with children.own_gateway(",".join(self.urls), keys, state_dir=folder, **flags) as own:
                before_ms = self.times_ms()
                measured = timetable.measured(endpoint_at(own.url, keys))
            during_ms = _logged_times_ms(Path(folder), timetable.row["attack_start_s"])
        policy = service.policy(name, settings)
        return row(
            measured,
            timetable.predicted(policy, queueing.service_from_samples(before_ms)),
            timetable.predicted(policy, queueing.service_from_samples(during_ms), "hindsight"),
            service_ms=before_ms.mean(),
            hindsight_service_ms=during_ms.mean(),
        )


def _logged_times_ms(folder: Path, from_s: float) -> np.ndarray:
    """The service times in a gateway's log, from so many seconds after its first request."""
    import pandas as pd  # It is slow to import.

    log = pd.read_csv(folder / request_log.FILE_NAME)
    return log.service_ms[log.time_s >= log.time_s.min() + from_s].dropna().to_numpy()
