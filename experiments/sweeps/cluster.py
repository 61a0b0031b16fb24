"""Runs a sweep's tasks on a Ray cluster. Ray places them, and retries those whose worker died."""

import contextlib
import functools
import importlib.util
import logging
import os
import re
import socket
import tempfile
import urllib.parse
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import as_completed
from copy import deepcopy
from pathlib import Path
from typing import Any

import jax

from experiments.storage import compilations, source_code
from experiments.storage.files import files_of
from experiments.sweeps import inputs
from experiments.sweeps.inputs import Input
from experiments.sweeps.tasks import Finished, PointResult, Site, Task, failure, run_task

_RETRIES = 3
_BARE_WORD = re.compile(r"[\w,-]+")
_CONNECT_TIMEOUT_S = 5
_CPUS_FOR_A_COMMAND = 4  # Where nodes have so many. One on each core would exhaust the memory.


def run_on(
    address: str,
    tasks: Sequence[Task],
    read: Mapping[str, list[Input]],
    modules: Collection[str],
    folder: Path | None,
) -> Finished:
    """Runs `tasks` on the cluster at `address`, and yields each with its results as it finishes.

    Workers are sent offgate, the user's `modules` and the inputs that each key is to `read`. The
    files that they write come back into `folder`.
    """
    ray = _connect(address, modules)
    try:
        remote = ray.remote(max_retries=_RETRIES, max_calls=0)(_work)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        sent = functools.cache(lambda source: ray.put(source.packed()))
        running = {}
        for task in tasks:
            needed = {s for key in task.keys for s in read[key] if not task.batched}
            # Inside a list, Ray leaves it to the worker whether to fetch an object.
            files = [(source, sent(source)) for source in needed]
            result = remote.options(**_resources(task, nodes)).remote(
                task, files, folder is not None, jax.__version__
            )
            running[result.future()] = task, result
        for done in as_completed(running):
            task, _ = running.pop(done)
            try:
                results, written = done.result()
            except ray.exceptions.RayError as error:
                results, written = (
                    [failure(getattr(error, "cause", error))] * len(task.keys),
                    None,
                )
            if folder and written:
                inputs.unpack(written, folder)
            yield task, results
    finally:
        ray.shutdown()


def _connect(address: str, modules: Collection[str]) -> Any:
    if importlib.util.find_spec("ray") is None:
        raise ValueError("--address needs Ray: pip install '.[ray]' in offgate's folder")
    if address != "auto":  # Ray itself would keep trying for minutes.
        try:
            place = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it must be auto, HOST:PORT or ray://HOST:PORT")
            socket.create_connection((place.hostname, place.port), _CONNECT_TIMEOUT_S).close()
        except (OSError, ValueError) as error:
            raise ConnectionError(f"no Ray cluster at --address={address}: {error}") from None
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    if ray.is_initialized():
        raise ValueError("a sweep connects to Ray by itself; call ray.shutdown() first")
    code = [str(source_code.place_of(name)) for name in {*source_code.PACKAGES, *modules}]
    environment = {"py_modules": code, "env_vars": {"RAY_USAGE_STATS_ENABLED": "0"}}
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    for _ in range(1 + _RETRIES):
        try:
            ray.init(address, runtime_env=deepcopy(environment), **quiet)
            return ray
        except ConnectionAbortedError as error:
            # Ray's proxy forks a server for each client, and now and then gRPC aborts in the fork.
            cause = str(error)
            ray.shutdown()
        except (ray.exceptions.RayError, RuntimeError) as error:  # Such as a wrong token.
            cause = str(error)
            break
    raise ConnectionError(f"cannot join the Ray cluster at {address}: {cause}")


def _resources(task: Task, nodes: Sequence[Mapping[str, float]]) -> dict[str, float]:
    if task.batched:
        return {"num_cpus": 1}
    if any(node.get("GPU") for node in nodes):
        return {"num_cpus": 1, "num_gpus": 1}
    return {"num_cpus": min([_CPUS_FOR_A_COMMAND, *(n["CPU"] for n in nodes if n.get("CPU"))])}


def _work(
    task: Task, files: list[tuple[Input, Any]], keep_files: bool, jax_version: str
) -> tuple[list[PointResult], bytes | None]:
    import ray

    if jax.__version__ != jax_version:  # The rows would be stored under the wrong one.
        raise ValueError(f"a worker has jax {jax.__version__}, and this machine {jax_version}")
    fetch: Callable[[Any], Any] = ray.get
    paths = {
        source.text: str(inputs.received(source, functools.partial(fetch, content)))
        for source, content in files
    }
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), compilations.kept():
        # A bare word stays as it is, since a command may know it as a built-in name too.
        for word in list(filter(_BARE_WORD.fullmatch, paths)):
            Path(word).symlink_to(paths.pop(word))
        folder = Path(scratch, ".points")
        results = run_task(task, Site(folder if keep_files else None, paths, cores=1))
        written = files_of(folder)
        packed = inputs.pack(folder, written) if written else None

    def as_given(value: Any) -> Any:
        """Rows and errors name the user's files, not this worker's copies."""
        for text, copy in paths.items():
            value = value.replace(copy, text) if isinstance(value, str) else value
        return value

    return (jax.tree.map(as_given, results) if paths else results), packed
