"""Limits that uvicorn lacks: on the number of connections, on slow clients and on headers."""

import asyncio
import time
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_HEADER_BYTES, _MOST_HEADERS, _MOST_PIPELINED = 32_768, 100, 16
_BEYOND_THE_BODY = 2**20  # Lets the middleware answer 413 before the connection is cut.
_CHECKS_IN_A_TIMEOUT = 20


class Connections:
    """Closes connections that wait for their clients: after `timeout_s`, or to stay at `most`.

    One whose request is in the queue or in service is never closed, so no number of idle
    connections keeps out a client that sends its request promptly.
    """

    def __init__(self, most: int, timeout_s: float, most_body_bytes: int) -> None:
        self.most, self.timeout_s, self.most_body_bytes = most, timeout_s, most_body_bytes
        self._open: set[asyncio.Transport] = set()
        self._waiting_since: OrderedDict[asyncio.Transport, float] = OrderedDict()

    def protocol(self, **options: Any) -> asyncio.Protocol:
        """What uvicorn calls for each new connection."""
        return _Limited(self, **options)

    async def close_the_slow(self) -> None:
        """Runs for as long as the server does."""
        while True:
            await asyncio.sleep(self.timeout_s / _CHECKS_IN_A_TIMEOUT)
            # A little later than the middleware, which answers a stalled upload with 408.
            limit = time.monotonic() - self.timeout_s * (1 + 1 / _CHECKS_IN_A_TIMEOUT)
            while self._waiting_since and next(iter(self._waiting_since.values())) < limit:
                self._close_the_oldest()

    def opened(self, transport: asyncio.Transport) -> None:
        self._open.add(transport)
        self.waits(transport, True)
        if len(self._open) > self.most:
            self._close_the_oldest()

    def closed(self, transport: asyncio.Transport) -> None:
        self._open.discard(transport)
        self._waiting_since.pop(transport, None)

    def waits(self, transport: asyncio.Transport, for_client: bool) -> None:
        """Says whether it is now the client's turn."""
        self._waiting_since.pop(transport, None)
        if for_client and transport in self._open:
            self._waiting_since[transport] = time.monotonic()

    def _close_the_oldest(self) -> None:
        self.closed(transport := next(iter(self._waiting_since)))
        transport.abort()


class _Limited(HttpToolsProtocol):
    """An error in one of the parser's callbacks makes uvicorn answer 400 and close."""

    def __init__(self, limits: Connections, **options: Any) -> None:
        super().__init__(**options)
        self._limits = limits
        self._begun = self._complete = self._answered = self._header_bytes = self._body_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limits.opened(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._limits.closed(self.transport)
        super().connection_lost(error)

    def data_received(self, data: Any) -> None:
        self._header_bytes += len(data)  # Until the parser says that they were something else.
        super().data_received(data)
        if self._header_bytes > _MOST_HEADER_BYTES:
            self.transport.abort()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= _MOST_HEADERS or len(name) + len(value) > _MOST_HEADER_BYTES:
            raise ValueError("too many headers, or too long a one")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._begun, self._header_bytes, self._body_bytes = self._begun + 1, 0, 0
        if self._begun > self._answered + _MOST_PIPELINED:
            raise ValueError("too many requests ahead of their answers")
        self._whose_turn()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes, self._body_bytes = 0, self._body_bytes + len(body)
        if self._body_bytes > self._limits.most_body_bytes + _BEYOND_THE_BODY:
            self.transport.abort()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._complete += 1
        self._whose_turn()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._answered += 1
        self._whose_turn()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._whose_turn()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._whose_turn()

    def _whose_turn(self) -> None:
        owes_no_answer = self._complete <= self._answered
        self._limits.waits(self.transport, owes_no_answer or self.flow.write_paused)
