"""A gateway and a model server on loopback, and a client on a bare socket."""

import concurrent.futures
import contextlib
import http.client
import http.server
import socket
import threading
import time
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from experiments.gateway import server
from experiments.gateway.flags import ServerConfig

DEADLINE_S = 60
KEY = "a-key-of-the-gateway-test"
TRUSTED = {"Authorization": f"Bearer {KEY}"}


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Upstream(http.server.ThreadingHTTPServer):
    """It echoes each body. One that begins with `hold` is answered only after `release.set()`."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Echo)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.requests, self.release = [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.release.set()
        self.shutdown()
        self.server_close()


class _Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self)
        self.server.bodies.append(body)
        if body.startswith(b"hold"):
            self.server.release.wait(DEADLINE_S)
        with contextlib.suppress(ConnectionError):
            self.send_response(201)
            self.send_header("X-Model", "echo")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *words):
        pass


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Call:
    """One request, which is sent at once. A `length` beyond the body's leaves it unfinished."""

    def __init__(self, port, body=b"x", headers=None, line="POST /", length=None):
        self.socket = socket.create_connection(("127.0.0.1", port), DEADLINE_S)
        headers = {"Host": "x", "Content-Length": length or len(body)} | (headers or {})
        head = "".join(f"{name}: {x}\r\n" for name, x in headers.items() if x is not None)
        self.socket.sendall(f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body)

    def answer(self):
        with self.socket, contextlib.closing(http.client.HTTPResponse(self.socket)) as response:
            response.begin()
            return Answer(response.status, response.headers, response.read())


def is_closed_by_the_server(connection):
    with connection, contextlib.suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


class Client(NamedTuple):
    """Speaks to the gateway on `port`."""

    port: int

    def send(self, *arguments, **options):
        return Call(self.port, *arguments, **options)

    def status(self, *arguments, **options):
        return self.send(*arguments, **options).answer().status

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), DEADLINE_S)

    def metric(self, name, **labels):
        """The sum of the samples with these labels, as Prometheus' own parser reads them."""
        page = self.send(b"", line="GET /metrics").answer().body.decode()
        samples = [x for family in text_string_to_metric_families(page) for x in family.samples]
        named = [x for x in samples if x.name == f"offgate_{name}"]
        assert named
        return sum(x.value for x in named if labels.items() <= x.labels.items())

    def placed(self, *arguments, **options):
        """Sends a request, and waits until it has taken a place."""
        before, call = self.metric("occupancy"), self.send(*arguments, **options)
        wait_until(lambda: self.metric("occupancy") > before)
        return call


@contextlib.contextmanager
def serving(http_server, run, port):
    """Calls `run` on a thread, and ends its uvicorn server when the block is left."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield Client(port)
        finally:
            http_server.should_exit = True
        running.result(DEADLINE_S)


@contextlib.contextmanager
def running(folder, upstream, **flags):
    """A gateway that trusts KEY, and keeps its state in `folder`/state."""
    (keys := folder / "keys").write_text(KEY)
    usual = {"trusted_keys": keys, "source_header": "X-Device-Id", "state_dir": folder / "state"}
    config = ServerConfig(upstream=upstream, drain_s=1, **usual | flags)
    with server.listening("127.0.0.1", 0) as listener:
        gateway = server.GatewayServer(config, listener)
        with serving(gateway.http, gateway.run, listener.getsockname()[1]) as client:
            yield client
