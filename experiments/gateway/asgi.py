"""ASGI's types, and whole requests and answers in its messages."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]
SERVER = "offgate.server"
"""The key under which an admitted request's scope has the number of its server."""
OUTCOME_HEADER = "offgate-outcome"
"""In an answer that the model did not give, it says why."""


async def answer(send: Send, status: int, body: bytes, headers: Headers = ()) -> None:
    """Sends a whole answer."""
    headers = [*headers, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def decline(send: Send, status: int, outcome: str) -> None:
    """Answers in the model's place. A client may try again after an overload or a failure."""
    headers = [(OUTCOME_HEADER.encode(), outcome.encode()), (b"content-type", b"text/plain")]
    if status == 429 or status >= 500:
        headers.append((b"retry-after", b"1"))
    await answer(send, status, f"{outcome}\n".encode(), headers)


async def lifespan(receive: Receive, send: Send) -> None:
    """Agrees to the server's start, and then to its end."""
    for _ in ("startup", "shutdown"):
        await send({"type": f"{(await receive())['type']}.complete"})
