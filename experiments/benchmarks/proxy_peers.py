"""nginx and HAProxy on loopback, with the keys and the identities that our gateway is given."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from experiments.gateway.flags import SOURCE_HEADER

PROGRAMS = ("nginx", "haproxy")
_START_S = 10


class Peer(NamedTuple):
    program: str
    setting: str  # In words.
    rules: str  # In its own language.
    remembers: bool = False


def _nginx(setting: str, rate: int, at_once: int) -> Peer:
    rules = f"limit_req_zone $untrusted zone=all:1m rate={rate}r/s; limit_conn open {at_once};"
    return Peer("nginx", setting, rules)


def peers(usual_requests: int) -> list[Peer]:
    """Each at the settings near its best. A user has made `usual_requests` before the flood."""
    regular = (
        f"{{ sc_http_req_cnt(0) ge {max(usual_requests // 2, 1)} }} {{ sc_http_req_rate(0) le 12 }}"
    )
    table = (
        "stick-table type string len 64 size 1m expire 1h store http_req_cnt,http_req_rate(10s)\n"
        f"http-request track-sc0 req.hdr({SOURCE_HEADER}) if !trusted\n"
        f"http-request set-priority-class int(-1) if !trusted {regular}"
    )
    return [
        _nginx("limit_req at 15 a second", 15, 1000),
        _nginx("limit_req at 200, and limit_conn 1", 200, 1),
        Peer("haproxy", "priority, 57 ms in the queue", "timeout queue 57ms"),
        Peer("haproxy", "priority, 57 ms, regulars first", f"timeout queue 57ms\n{table}", True),
    ]


def version_of(program: str) -> str:
    done = subprocess.run([_path_of(program), "-v"], capture_output=True, text=True, check=True)
    return (done.stdout + done.stderr).splitlines()[0].split(" - ")[0]


@contextlib.contextmanager
def started(peer: Peer, upstream: str, keys: Sequence[str]) -> Iterator[str]:
    """Runs `peer` before `upstream`, and gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        file, places = Path(folder, "conf"), (f"127.0.0.1:{port}", upstream.removeprefix("http://"))
        write = _nginx_file if peer.program == "nginx" else _haproxy_file
        file.write_text(write(peer.rules, *places, keys))
        flags = ["-p", folder, "-e", "stderr", "-c"] if peer.program == "nginx" else ["-q", "-f"]
        with subprocess.Popen([_path_of(peer.program), *flags, file]) as process:
            try:
                _await_port(port, process)
                yield f"http://{places[0]}"
            finally:
                process.terminate()


def _path_of(program: str) -> str:
    if found := shutil.which(program) or shutil.which(program, path="/usr/sbin"):
        return found
    raise ValueError(f"the drills suite needs {program}: apt-get install nginx-light haproxy")


def _await_port(port: int, process: subprocess.Popen) -> None:
    deadline = time.monotonic() + _START_S
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise OSError(f"{process.args!r} did not start")


def _nginx_file(rules: str, place: str, upstream: str, keys: Sequence[str]) -> str:
    """A request whose key in a zone is empty is not limited by it."""
    trusted = " ".join(f'"Bearer {key}" "";' for key in keys)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    return f"""daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
  access_log off; map_hash_bucket_size 128; {" ".join(f"{x}_temp_path {x};" for x in kinds)}
  map $http_authorization $untrusted {{ default all; {trusted} }}
  map $untrusted $device {{ "" ""; default $http_{SOURCE_HEADER.lower().replace("-", "_")}; }}
  limit_req_zone $device zone=each:32m rate=2r/s;
  limit_conn_zone $untrusted zone=open:1m;
  {rules}
  limit_req zone=each burst=5 nodelay; limit_req zone=all burst=1 nodelay;
  limit_req_status 429; limit_conn_status 429;
  upstream model {{ server {upstream}; keepalive 16; keepalive_timeout 1s; }}
  proxy_http_version 1.1; proxy_set_header Connection "";
  server {{ listen {place}; location / {{ proxy_pass http://model; }} }}
}}
"""


def _haproxy_file(rules: str, place: str, upstream: str, keys: Sequence[str]) -> str:
    trusted = "\n".join(f'acl trusted req.hdr(authorization) -m str "Bearer {x}"' for x in keys)
    return f"""global
maxconn 4000
nbthread 1
listen model
mode http
bind {place}
timeout connect 2s
timeout client 30s
timeout server 30s
http-reuse always
{trusted}
http-request set-priority-class int(-2) if trusted
{rules}
server one {upstream} maxconn 1
"""
