"""Reads requests' bodies, within limits on each one's size and time, and on all together."""

import asyncio

from experiments.gateway.asgi import Receive

_LARGEST_BODIES_AT_ONCE = 16


class UploadError(Exception):
    """A body that was not read whole, with the status and the outcome to answer with."""

    def __init__(self, status: int, outcome: str) -> None:
        self.status, self.outcome = status, outcome


class Uploads:
    """The bodies that are still arriving. They hold no place in the queue."""

    def __init__(self, most_bytes: int, timeout_s: float) -> None:
        self._most_bytes, self._timeout_s, self._held = most_bytes, timeout_s, 0
        # The untrusted and the trusted, oldest first: each one's timer, and its bytes so far.
        self._sizes: tuple[dict[asyncio.Timeout, int], ...] = ({}, {})

    def check_length(self, stated: bytes) -> None:
        """Refuses a Content-Length that is over the limit."""
        if stated.isdigit() and float(stated) > self._most_bytes:
            raise UploadError(413, "too_large")

    async def read(self, receive: Receive, trusted: bool) -> bytes:
        """A request's whole body."""
        body, sizes, timer = bytearray(), self._sizes[trusted], asyncio.timeout(self._timeout_s)
        try:
            async with timer:
                sizes[timer] = 0
                while (message := await receive())["type"] == "http.request":
                    body += (part := message.get("body", b""))
                    if len(body) > self._most_bytes:
                        raise UploadError(413, "too_large")
                    if not message.get("more_body"):
                        return bytes(body)
                    if timer in sizes:
                        sizes[timer] += len(part)
                        self._held += len(part)
                        self._make_room()
        except TimeoutError:
            raise UploadError(408, "too_slow") from None
        finally:
            self._held -= sizes.pop(timer, 0)
        raise UploadError(400, "abandoned")

    def _make_room(self) -> None:
        """Ends the oldest uploads, so that stalled ones cannot keep the memory from the others."""
        while self._held > _LARGEST_BODIES_AT_ONCE * self._most_bytes:
            sizes = self._sizes[0] or self._sizes[1]
            self._held -= sizes.pop(timer := next(iter(sizes)))
            if not timer.expired():
                timer.reschedule(0)
