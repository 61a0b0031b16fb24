"""Kept-alive connections to one model server.

A general HTTP client adds half to the gateway's time for a request, so this writes the bytes itself
and leaves the answer to httptools' parser.
"""

import asyncio
import ssl
import time
from typing import Any, NamedTuple

import httptools
import yarl

_KEEP_ALIVE_S = 1  # Less than any usual server's, so that none closes a connection as it is reused.
_CONNECT_TIMEOUT_S, _MOST_ANSWER_BYTES = 2, 2**28
_FRAMING = (b"content-length", b"transfer-encoding")


class UnreachableError(OSError):
    """No connection could be opened, so the server never saw the request."""


class Reply(NamedTuple):
    """A server's whole answer. The headers' names are in lower case."""

    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


class Upstream:
    """The server at `url`."""

    def __init__(self, url: yarl.URL) -> None:
        self._url, self._idle = url, list["_Line"]()
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self.host = str(url.host_port_subcomponent).encode()

    async def ask(self, request: bytes, timeout_s: float) -> Reply:
        """Sends a whole HTTP/1.1 request. Any failure is an OSError, as a timeout is."""
        line = self._idle_line() or await self._connect()
        reply = await line.ask(request, timeout_s)
        self._idle.append(line)
        return reply

    async def is_reachable(self) -> bool:
        """Whether it accepts a connection."""
        try:
            (await self._connect()).transport.close()
        except UnreachableError:
            return False
        return True

    def close(self) -> None:
        """Closes the idle connections."""
        while self._idle:
            self._idle.pop().transport.close()

    def _idle_line(self) -> "_Line | None":
        while self._idle:
            line = self._idle.pop()
            if not line.transport.is_closing() and time.monotonic() < line.usable_until:
                return line
            line.transport.close()
        return None

    async def _connect(self) -> "_Line":
        loop, place = asyncio.get_running_loop(), (str(self._url.raw_host), self._url.port or 0)
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                return (await loop.create_connection(_Line, *place, ssl=self._tls))[1]
        except OSError as error:
            raise UnreachableError(f"{self._url}: {error or 'it timed out'}") from None


class _Line(asyncio.Protocol):
    """One connection, which carries one request at a time. The parser calls each `on_`."""

    def connection_made(self, transport: Any) -> None:
        self.transport, self.usable_until = transport, 0.0
        self._parser = httptools.HttpResponseParser(self)  # type: ignore[arg-type]
        self._reply: asyncio.Future[Reply] | None = None

    async def ask(self, request: bytes, timeout_s: float) -> Reply:
        loop = asyncio.get_running_loop()
        self._reply, self._received = loop.create_future(), 0
        self._is_head, self._ends_at_close = request.startswith(b"HEAD "), False
        self.transport.write(request)
        timer = loop.call_later(timeout_s, self._fail, TimeoutError())
        try:
            return await self._reply
        except asyncio.CancelledError:
            self.transport.abort()
            raise
        finally:
            timer.cancel()
            self._reply = None

    def data_received(self, data: bytes) -> None:
        if self._reply is None or self._received > _MOST_ANSWER_BYTES:
            return self._fail(ConnectionError("an answer was too long, or was never asked for"))
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(ConnectionError(f"not an HTTP answer: {error}"))

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply and self._ends_at_close and error is None:
            self._finish(reusable=False)
        self._fail(ConnectionError("the server closed the connection"))

    def on_message_begin(self) -> None:
        if self._reply is None or self._reply.done():  # The next request would get it.
            raise ValueError("a second answer")
        self._headers, self._parts = list[tuple[bytes, bytes]](), list[bytes]()
        self._in_headers = True

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_headers:  # A trailer is dropped.
            self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self._in_headers = False
        if self._parser.get_status_code() >= 200:
            self._ends_at_close = not any(name in _FRAMING for name, _ in self._headers)
            if self._is_head:  # The parser would wait for the body that the headers describe.
                self._finish(reusable=False)

    def on_body(self, body: bytes) -> None:
        self._parts.append(body)

    def on_message_complete(self) -> None:
        if self._parser.get_status_code() >= 200:
            # An answer that came early leaves the rest of its request in the way of the next.
            self._finish(
                self._parser.should_keep_alive() and not self.transport.get_write_buffer_size()
            )

    def _finish(self, reusable: bool) -> None:
        if self._reply and not self._reply.done():
            status = self._parser.get_status_code()
            self._reply.set_result(Reply(status, self._headers, b"".join(self._parts)))
        self._parts, self.usable_until = [], time.monotonic() + _KEEP_ALIVE_S
        if not reusable:
            self.transport.abort()

    def _fail(self, error: OSError) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)
        self.transport.abort()
