"""Runs the middleware and the proxy as an HTTP server."""

import asyncio
import dataclasses
import gc
import resource
import signal
import socket
import threading
from pathlib import Path
from typing import Any

import uvicorn
import uvloop

from experiments.gateway.asgi import App
from experiments.gateway.connections import Connections
from experiments.gateway.flags import GatewayConfig, ServerConfig
from experiments.gateway.middleware import Gateway
from experiments.gateway.proxy import Proxy, upstreams_in

_BACKLOG, _SPARE_FILES = 2048, 64


def listening(host: str, port: int) -> socket.socket:
    """A socket that accepts connections, which wait until a server runs on it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def url_of(listener: socket.socket) -> str:
    """Where a client reaches `listener`."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def allow_files(count: int) -> int:
    """Lets this process open `count` sockets, or as many as it may. It returns that number."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + _SPARE_FILES
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed - _SPARE_FILES


class GatewayServer:
    """The gateway that `config` describes, on the socket `listener`."""

    def __init__(self, config: ServerConfig, listener: socket.socket) -> None:
        upstreams = upstreams_in(config.upstream)
        servers = len(upstreams) if config.servers == 1 else config.servers
        if servers % len(upstreams):
            raise ValueError(f"--servers={servers} cannot be shared by {len(upstreams)} upstreams")
        options = {f.name: getattr(config, f.name) for f in dataclasses.fields(GatewayConfig)}
        folder = config.state_dir or Path(f"gateway-{listener.getsockname()[1]}")
        options |= {"servers": servers, "state_dir": folder}
        self.gateway = Gateway(Proxy(upstreams, config.upstream_timeout_s), **options)
        outgoing = servers * config.max_batch
        self.connections = Connections(
            max(allow_files(config.max_connections + outgoing) - outgoing, 1),
            config.client_timeout_s,
            round(config.max_body_mb * 1e6),
        )
        self._listener = listener
        self.http = http_server(
            self.gateway,
            http=self.connections.protocol,
            timeout_keep_alive=config.client_timeout_s,
            timeout_graceful_shutdown=config.drain_s,
        )

    def run(self) -> None:
        """Serves until SIGTERM or Ctrl-C, and then until the admitted requests are answered."""

        async def serve() -> None:
            watch = asyncio.create_task(self.connections.close_the_slow())
            await self.http.serve([self._listener])
            watch.cancel()

        # uvicorn sends itself the signal again at the end, which must not end the command.
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        handlers = {number: signal.signal(number, self.http.handle_exit) for number in numbers}
        gc.freeze()  # A full collection would stop every request for a tenth of a second.
        try:
            uvloop.run(serve())
        finally:
            gc.unfreeze()
            for number, handler in handlers.items():
                signal.signal(number, handler)


def http_server(app: App, **options: Any) -> uvicorn.Server:
    """uvicorn for `app`, quiet, and believing no header about a client's address."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="on",
        ws="none",
        backlog=_BACKLOG,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        access_log=False,
        log_config=None,
        log_level="error",
        **options,
    )
    return uvicorn.Server(config)
