"""Servers on loopback in processes of their own, which end when their parent does."""

import contextlib
import json
import os
import pkgutil
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from experiments.gateway import server
from experiments.gateway.flags import SOURCE_HEADER, ServerConfig

_READY, _END_S = "ready", 5


class Child(NamedTuple):
    """A running server."""

    url: str
    pid: int


@contextlib.contextmanager
def started(serve: Callable[..., Callable[[], None]], **options: Any) -> Iterator[Child]:
    """Runs `serve(listener, **options)()` in a new process, until the block is left.

    The first call makes the server ready, and the block begins after it.
    """
    with server.listening("127.0.0.1", 0) as listener:
        url, name = server.url_of(listener), f"{serve.__module__}:{serve.__name__}"
        arguments = [name, str(listener.fileno()), json.dumps(options, default=os.fspath)]
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=[listener.fileno()],
            process_group=0,  # Ctrl-C is for the parent.
        )
    with process:
        try:
            if not process.stdout or process.stdout.readline().strip() != _READY:
                raise OSError(f"{name} ended before it was ready")
            yield Child(url, process.pid)
            process.terminate()  # A gateway then writes the rest of its log.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_END_S)
        finally:
            process.kill()


@contextlib.contextmanager
def own_gateway(upstream: str, keys: list[str], **flags: Any) -> Iterator[Child]:
    """A gateway before `upstream` that trusts `keys` and reads SOURCE_HEADER, in a new folder."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "keys")).write_text("\n".join(keys))
        flags |= {"trusted_keys": file if keys else None, "source_header": SOURCE_HEADER}
        with started(_gateway, upstream=upstream, **{"state_dir": folder} | flags) as child:
            yield child


def new_keys(count: int) -> list[str]:
    """So many secret keys."""
    return [secrets.token_urlsafe() for _ in range(count)]


def _gateway(listener: socket.socket, **flags: Any) -> Callable[[], None]:
    return server.GatewayServer(ServerConfig(**flags), listener).run


def _main(name: str, descriptor: str, options: str) -> None:
    def end_with_the_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    serve = pkgutil.resolve_name(name)(socket.socket(fileno=int(descriptor)), **json.loads(options))
    print(_READY, flush=True)
    serve()


if __name__ == "__main__":
    _main(*sys.argv[1:])
