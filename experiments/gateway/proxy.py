"""The ASGI application that passes each request on to a model server."""

import asyncio
import contextlib

import yarl

from experiments.gateway import asgi
from experiments.gateway.asgi import Headers, Receive, Scope, Send
from experiments.gateway.senders import TRUST_HEADER
from experiments.gateway.upstream import UnreachableError, Upstream

# They concern one connection, or one hop's framing of the body (RFC 9110, section 7.6.1).
_FOR_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_REFRAMED = _FOR_ONE_HOP | {b"content-length"}
_NOT_FORWARDED = _REFRAMED | {b"expect", b"host", TRUST_HEADER}
_PROBE_EVERY_S = 0.25


def http_url(flag: str, text: str) -> yarl.URL:
    """A flag's URL, checked."""
    with contextlib.suppress(ValueError):
        url = yarl.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.user is None:
            return url
    raise ValueError(f"{flag} must look like http://127.0.0.1:8000, with no user or password")


def upstreams_in(listed: str) -> list[yarl.URL]:
    """The servers that --upstream names."""
    urls = [http_url("--upstream", each) for each in listed.split(",")]
    for url in urls:
        if url.path_qs != "/":
            raise ValueError(f"--upstream={url} has a path, but each request keeps its own")
    return urls


class Proxy:
    """Forwards a request of server number n to upstream n, counting round."""

    def __init__(self, urls: list[yarl.URL], timeout_s: float) -> None:
        self._upstreams, self._timeout_s = list(map(Upstream, urls)), timeout_s
        self._down: set[Upstream] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await asgi.lifespan(receive, send)
            for upstream in self._upstreams:
                upstream.close()
            return None
        admitted = asgi.SERVER in scope  # An exempt request's body is under no limit.
        body = (await receive())["body"] if admitted else b""
        upstream = self._upstreams[scope.get(asgi.SERVER, 0) % len(self._upstreams)]
        if not scope["raw_path"].startswith(b"/"):
            return await asgi.decline(send, 400, "no_path")
        try:
            reply = await upstream.ask(_request(scope, upstream.host, body), self._timeout_s)
        except UnreachableError:
            await asgi.decline(send, 502, "failed")
            return await self._hold_while_down(upstream) if admitted else None
        except OSError as error:
            status = 504 if isinstance(error, TimeoutError) else 502
            return await asgi.decline(send, status, "failed")
        self._down.discard(upstream)
        if scope["method"] != "HEAD":
            return await asgi.answer(
                send, reply.status, reply.body, _without(reply.headers, _REFRAMED)
            )
        headers = _without(reply.headers, _FOR_ONE_HOP)  # Its length is that of a body not sent.
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body"})

    async def _hold_while_down(self, upstream: Upstream) -> None:
        """Keeps a dead server busy, or it would take every request, unless all are dead."""
        self._down.add(upstream)
        while upstream in self._down and not self._down.issuperset(self._upstreams):
            await asyncio.sleep(_PROBE_EVERY_S)
            if await upstream.is_reachable():
                self._down.discard(upstream)


def _request(scope: Scope, host: bytes, body: bytes) -> bytes:
    """It is framed anew, from parts that a parser has checked, so nothing can be smuggled in."""
    target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"])))
    headers = [(b"host", host), *_without(scope["headers"], _NOT_FORWARDED)]
    headers.append((b"x-forwarded-for", scope["client"][0].encode()))
    if body or scope["method"] not in ("GET", "HEAD"):
        headers.append((b"content-length", b"%d" % len(body)))
    first = b"%b %b HTTP/1.1" % (scope["method"].encode(), target)
    return b"\r\n".join((first, *map(b": ".join, headers), b"", body))


def _without(headers: Headers, names: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    """`headers`, less those with these `names` and those that Connection lists."""
    headers = list(headers)
    listed = b",".join(value for name, value in headers if name == b"connection").lower()
    dropped = names.union(map(bytes.strip, listed.split(b",")))
    return [(name, value) for name, value in headers if name not in dropped]
