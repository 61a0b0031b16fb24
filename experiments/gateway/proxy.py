"""The ASGI application that passes each request on to a model server."""

import asyncio
import contextlib

import aiohttp
import yarl

from experiments.gateway import asgi
from experiments.gateway.asgi import Headers, Receive, Scope, Send
from experiments.gateway.senders import TRUST_HEADER

# They concern one connection, or one hop's framing of the body (RFC 9110, section 7.6.1).
_FOR_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_NOT_FORWARDED = _FOR_ONE_HOP | {b"content-length", b"expect", b"host", TRUST_HEADER}
_AUTOMATIC = ("accept", "accept-encoding", "content-type", "user-agent")
_KEEP_ALIVE_S = 1  # Less than any usual server's, so that none closes a connection as it is reused.
_CONNECT_TIMEOUT_S, _PROBE_EVERY_S = 2, 0.25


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


def session(timeout_s: float) -> aiohttp.ClientSession:
    """A client that adds nothing to a request, and keeps nothing from an answer."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
        timeout=aiohttp.ClientTimeout(timeout_s, sock_connect=_CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=_AUTOMATIC,
        auto_decompress=False,
    )


class Proxy:
    """Forwards a request of server number n to upstream n, counting round."""

    def __init__(self, upstreams: list[yarl.URL], timeout_s: float) -> None:
        self._upstreams, self._timeout_s = upstreams, timeout_s
        self._down: set[yarl.URL] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            async with session(self._timeout_s) as self._session:
                return await asgi.lifespan(receive, send)
        admitted = asgi.SERVER in scope  # An exempt request's body is under no limit.
        body = (await receive())["body"] if admitted else b""
        upstream = self._upstreams[scope.get(asgi.SERVER, 0) % len(self._upstreams)]
        path, query = (scope[name].decode("latin-1") for name in ("raw_path", "query_string"))
        if not path.startswith("/"):
            return await asgi.decline(send, 400, "no_path")
        url = yarl.URL.build(
            scheme=upstream.scheme,
            authority=upstream.raw_authority,
            path=path,
            query_string=query,
            encoded=True,
        )
        headers = [
            (name.decode(), value.decode(errors="replace"))
            for name, value in _without(scope["headers"], _NOT_FORWARDED)
        ]
        headers.append(("x-forwarded-for", scope["client"][0]))
        try:
            async with self._session.request(
                scope["method"], url, headers=headers, data=body or None, allow_redirects=False
            ) as answer:
                content = await answer.read()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            await asgi.decline(send, 502, "failed")
            return await self._hold_while_down(upstream) if admitted else None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return await asgi.decline(
                send, 504 if isinstance(error, TimeoutError) else 502, "failed"
            )
        self._down.discard(upstream)
        kept = _without(((n.lower(), value) for n, value in answer.raw_headers), _FOR_ONE_HOP)
        await send({"type": "http.response.start", "status": answer.status, "headers": kept})
        await send({"type": "http.response.body", "body": content})

    async def _hold_while_down(self, upstream: yarl.URL) -> None:
        """Keeps a dead server busy, or it would take every request, unless all are dead."""
        self._down.add(upstream)
        while upstream in self._down and not self._down.issuperset(self._upstreams):
            await asyncio.sleep(_PROBE_EVERY_S)
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                    _, writer = await asyncio.open_connection(upstream.host, upstream.port)
                writer.close()
                self._down.discard(upstream)


def _without(headers: Headers, names: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    """`headers`, less those with these `names` and those that Connection lists."""
    headers = list(headers)
    listed = b",".join(value for name, value in headers if name == b"connection").lower()
    dropped = names.union(map(bytes.strip, listed.split(b",")))
    return [(name, value) for name, value in headers if name not in dropped]
