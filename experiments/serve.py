"""Enforce a plan or an admission policy, as an HTTP gateway before any model server.

Example: offgate serve --upstream=http://127.0.0.1:8000 --plan=plan.toml --source_header=X-Device-Id
"""

import dataclasses

from experiments import command, gateway
from experiments.common import terminal
from experiments.common.tables import Column, table
from experiments.gateway.flags import ServerConfig
from experiments.storage.results import Result


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ServerConfig):
    """Flags of offgate serve."""


@command.command
def run(config: Config) -> Result:
    """Serves until SIGTERM or Ctrl-C. There is then a row for each tier, with its outcomes."""
    gateway.check_installed()
    from experiments.gateway import metrics, server

    with server.listening(config.host, config.port) as listener:
        served = server.GatewayServer(config, listener)
        enforced, recorder = served.gateway.enforced, served.gateway.recorder
        notes = [f"Enforcing {enforced.arguments}", *_notes(config, served.connections.most)]
        for line in (*notes, f"Listening on {server.url_of(listener)}"):
            terminal.say(line)
        served.run()
    rows = recorder.metrics.rows()
    columns = (Column(name.capitalize().replace("_", " "), name, ",") for name in metrics.OUTCOMES)
    replay = f"To replay its log: offgate simulate --trace={recorder.log.path} {enforced.arguments}"
    summary = table(rows, Column("Tier", "tier"), *columns)
    return Result(rows, [summary, *[replay] * recorder.log.path.exists()])


def _notes(config: Config, connections: int) -> list[str]:
    """What the flags leave in a state that the user may not expect."""
    notes = {
        "Without --source_header, a client's identity is its address.": not config.source_header,
        "Without --trusted_keys or --trusted_proxies, nobody is trusted.": not (
            config.trusted_keys or config.trusted_proxies
        ),
        f"The limit on open files allows {connections:,} connections.": connections
        < config.max_connections,
    }
    return [note for note, applies in notes.items() if applies]


if __name__ == "__main__":
    command.launch(Config, run)
