"""The flags of a gateway, which are also its middleware's options, and those of a drill."""

import dataclasses
from pathlib import Path

from experiments import command
from experiments.cloud.flags import (
    MOST_IDENTITIES,
    FloodConfig,
    PolicyConfig,
    RatesConfig,
    ServersConfig,
)
from experiments.common.flags import flag

SOURCE_HEADER = "X-Device-Id"
"""The header in which a drill names its identities, unless it is told another."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SendersConfig:
    """Who sent a request."""

    source_header: str | None = None
    """The header that names a client's identity. Without it, that is the client's address."""
    trusted_keys: Path | None = None
    """A file of secret keys, one on each line. A request with one as its bearer is trusted."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuardConfig:
    """Trust, limits and records."""

    trusted_proxies: str | None = flag(None, is_list=True)
    """Addresses or networks, between commas, whose header Offgate-Trusted: 1 is believed. Only
    theirs may then name an identity."""
    max_body_mb: float = flag(10.0, 0, 1024)
    """The largest body of a request."""
    client_timeout_s: float = flag(30.0, 0.01, 3600)
    """The time that a client has to send a body, or else its next request's headers."""
    max_identities: int = flag(1_000_000, 1, 100_000_000)
    """Identities that are remembered. Beyond them, those that earned least are forgotten."""
    state_dir: Path | None = None
    """Where the log and what identities have earned are kept. By default gateway-PORT."""
    max_log_mb: float = flag(1000.0, 0, 1e6)
    """The most that is kept of the log, whose oldest part goes first. With 0 there is none."""
    metrics_path: str = "/metrics"
    """Where trusted clients, and those on loopback, get Prometheus metrics."""
    exempt_paths: str | None = flag(None, is_list=True)
    """URLs such as /health, between commas, for which a GET skips admission."""
    max_servers: int | None = flag(None, 1, 1024)
    """A plan's most servers. A gateway cannot follow autoscaling, so it must equal --servers."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GatewayConfig(GuardConfig, SendersConfig, ServersConfig, PolicyConfig, command.PlannedConfig):
    """The options of the middleware."""

    policy: str | None = None  # type: ignore[assignment]
    """The built-in policy to enforce, such as earned or be_g, or several as a+b. Or pass --plan."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServerConfig(GatewayConfig):
    """Where it listens and forwards."""

    upstream: str = flag(dataclasses.MISSING, is_list=True)
    """The model server, as http://HOST:PORT, or several between commas."""
    host: str = "127.0.0.1"
    """The address to listen on. 0.0.0.0 opens the gateway to the network."""
    port: int = flag(8080, 0, 65_535)
    """The port to listen on. 0 picks a free one."""
    max_connections: int = flag(10_000, 1, 1_000_000)
    """Open connections. One more closes the one whose client has kept it waiting longest."""
    upstream_timeout_s: float = flag(30.0, 0.001, 3600)
    """The time that the model server has for an answer."""
    drain_s: int = flag(25, 0, 3600)
    """After SIGTERM or Ctrl-C, the time that admitted requests have to finish."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DrillConfig(RatesConfig, FloodConfig, command.PlannedConfig):
    """What to drill."""

    url: str | None = None
    """Where your gateway takes a POST. Without it, the drill starts its own servers on loopback."""
    confirm_host: str | None = None
    """The host of --url once more, to confirm that it is yours to flood. Loopback needs none."""
    body: Path | None = None
    """A file of one request that your model server accepts. By default 3,072 random bytes."""
    content_type: str = "application/octet-stream"
    """The type of that body."""
    source_header: str = SOURCE_HEADER
    """The header from which your gateway reads an identity."""
    trusted_keys: Path | None = None
    """A file of keys that it trusts, one for each trusted user. Without it, all are anonymous."""
    undefended: bool = True
    """Without --url, first drill a gateway that has no admission control."""
    paced: bool = True
    """Without --url, onnxruntime works for half of each service and waits out the rest. With false
    it works throughout, and its times drift with the machine's speed."""

    policy: str | None = None  # type: ignore[assignment]
    """The built-in policy that your gateway enforces. Without --url, a list: by default earned."""
    duration_s: float | None = flag(None, 0.001, 3600)  # type: ignore[assignment]
    """The drill's length. By default it ends 8 s into the flood."""
    attack_start_s: float | None = flag(None, 0, 3000)
    """When the flood begins. By default after 20 s under earned, and otherwise after 1 s."""
    attacker_requests_per_s: float | None = flag(None, 0, 1e7)
    """The flood's size. By default about seven times what the cloud can serve."""
    attacker_identities: int = flag(2500, 0, MOST_IDENTITIES)
    """Identities over which the attackers spread their requests."""
