"""Sends requests on a schedule that no answer can slow, and times each from when it was due."""

import asyncio
import gc
import secrets
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import aiohttp
import numpy as np
import uvloop

from experiments.common import terminal
from experiments.gateway import server

NO_ANSWER = 0
"""The status of a request that timed out, lost its connection or could not be sent."""
_TIMEOUT_S, _MOST_IN_FLIGHT = 30, 8000


class Endpoint(NamedTuple):
    """Where requests go, and what they carry.

    Attributes:
      url: each is a POST to it.
      body: their content,
      content_type: and its type.
      source_header: the header that names an identity.
      keys: bearer keys, for the trusted.
    """

    url: str
    body: bytes
    content_type: str
    source_header: str
    keys: Sequence[str] = ()


class Answers(NamedTuple):
    """For each request: its status, the time until its answer, and how late it left."""

    status: np.ndarray
    latency_ms: np.ndarray
    late_ms: np.ndarray


def send_on_schedule(
    endpoint: Endpoint, due_s: np.ndarray, source: np.ndarray, key: np.ndarray
) -> Answers:
    """Sends request n at `due_s[n]` from identity `source[n]`, with `key[n]` unless that is -1.

    The identities are new with every call, so they spend nothing that real users have earned.
    """
    answers = Answers(np.full(len(due_s), NO_ANSWER), np.zeros(len(due_s)), np.zeros(len(due_s)))
    names, most_in_flight = f"drill-{secrets.token_hex(8)}-", server.allow_files(_MOST_IN_FLIGHT)

    async def send(client: aiohttp.ClientSession, number: int, due: float) -> None:
        answers.late_ms[number] = 1000 * (time.perf_counter() - due)
        headers = _headers(endpoint, f"{names}{source[number]}", key[number])
        try:
            answers.status[number] = await _post(client, endpoint, headers)
        except (aiohttp.ClientError, TimeoutError):
            return
        finally:
            answers.latency_ms[number] = 1000 * (time.perf_counter() - due)

    async def send_all(seconds: Iterable[np.ndarray]) -> None:
        async with _session() as client:
            began, in_flight = time.perf_counter(), set[asyncio.Task]()
            for number in (number for second in seconds for number in second.tolist()):
                due = began + due_s[number]
                await asyncio.sleep(due - time.perf_counter())
                if len(in_flight) < most_in_flight:
                    in_flight.add(task := asyncio.create_task(send(client, number, due)))
                    task.add_done_callback(in_flight.discard)
            await asyncio.gather(*in_flight)

    seconds = np.split(np.arange(len(due_s)), np.searchsorted(due_s, np.arange(1, due_s[-1])))
    gc.freeze()  # A full collection would be timed as the server's.
    try:
        uvloop.run(send_all(terminal.track(seconds, "Sending")))
    finally:
        gc.unfreeze()
    return answers


def round_trips_ms(endpoints: Sequence[Endpoint], count: int, pause_s: float = 0) -> np.ndarray:
    """The times [count, endpoints] of requests sent one by one. Each must be served."""

    async def timed(client: aiohttp.ClientSession, endpoint: Endpoint) -> float:
        await asyncio.sleep(pause_s)
        headers = _headers(endpoint, f"drill-{secrets.token_hex(8)}", 0 if endpoint.keys else -1)
        began = time.perf_counter()
        try:
            status = await _post(client, endpoint, headers)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ConnectionError(
                f"no answer from {endpoint.url}: {error or 'it timed out'}"
            ) from None
        if not 200 <= status < 300:
            raise ValueError(
                f"{endpoint.url} answered a lone request with status {status}; check its path, "
                "--body and --content_type"
            )
        return 1000 * (time.perf_counter() - began)

    async def time_all() -> list[list[float]]:
        async with _session() as client:
            return [[await timed(client, each) for each in endpoints] for _ in range(count)]

    return np.array(uvloop.run(time_all()))


def _session() -> aiohttp.ClientSession:
    """It keeps no cookie, and no connection for so long that a server might be closing it."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1),
        timeout=aiohttp.ClientTimeout(_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _headers(endpoint: Endpoint, name: str, key: int) -> dict[str, str]:
    headers = {"content-type": endpoint.content_type, endpoint.source_header: name}
    return headers if key < 0 else headers | {"authorization": f"Bearer {endpoint.keys[key]}"}


async def _post(client: aiohttp.ClientSession, endpoint: Endpoint, headers: dict[str, str]) -> int:
    # A redirect could lead to a host that the user never named.
    request = client.post(endpoint.url, data=endpoint.body, headers=headers, allow_redirects=False)
    async with request as answer:
        await answer.read()
        return answer.status
