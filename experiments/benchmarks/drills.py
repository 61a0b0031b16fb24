"""Our gateway, nginx and HAProxy before onnxruntime, under the same floods."""

from experiments.benchmarks import proxy_peers
from experiments.benchmarks.flags import Config
from experiments.cloud.flags import FloodConfig, RatesConfig
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.storage.results import Result

PEERS = ("uvicorn", "aiohttp", "onnxruntime", *proxy_peers.PROGRAMS)
_POLICIES = ("none", "be_g", "deadline", "earned")
_PAPERS_FLOOD, _TENFOLD = (25, 250), (250, 2500)  # Requests a second, and identities.
_AS_USERS = (250, 500)  # Each identity then sends as much as a user, so it passes for a regular.
_PRIOR_PER_S, _CALM_SHARE, _SHORT_CALM_S = 3, 2 / 3, 1
_COLUMNS = (
    Column("Racer", "racer"),
    Column("Server", "server"),
    Column("Flood", "flood_per_s", ",.0f"),
    Column("Identities", "attacker_identities", ","),
    Column("p99, ms", "p99_benign_ms", ",.1f"),
    Column("Predicted", "predicted_p99_benign_ms", ",.1f"),
    Column("In hindsight", "hindsight_p99_benign_ms", ",.1f"),
    Column("Trusted refused", "refused_trusted", ".1%"),
    Column("Predicted", "predicted_refused_trusted", ".1%"),
    Column("Established refused", "refused_established", ".1%"),
    Column("Predicted", "predicted_refused_established", ".1%"),
    Column("Errors", "errors"),
)


def race(config: Config) -> Result:
    from experiments.gateway import children
    from experiments.gateway.practice import Practice, endpoint_at
    from experiments.gateway.timetable import Timetable

    calm_s, rates, rows = _CALM_SHARE * config.drill_s, RatesConfig(), list[Row]()
    peers = proxy_peers.peers(round(calm_s * rates.benign_offload))

    def timetable_of(racer: str, flood: tuple[int, int], remembers: bool) -> Timetable:
        terminal.say(f"Drilling {racer}: {flood[0]} a second from {flood[1]:,} identities")
        start_s = calm_s if remembers else _SHORT_CALM_S  # The others learn nothing from a calm.
        flags = FloodConfig(
            attack_start_s=start_s,
            duration_s=start_s + config.drill_s,
            attacker_requests_per_s=flood[0],
            attacker_identities=flood[1],
            attacker_prior_per_s=_PRIOR_PER_S,
        )
        return Timetable(flags, rates, config.seed)

    def drill_policies(practice: Practice, server: str) -> None:
        for name in _POLICIES:
            as_users = [_AS_USERS] * (name == "earned" and server == "paced")
            for flood in (_PAPERS_FLOOD, _TENFOLD, *as_users):
                timetable = timetable_of(name, flood, name == "earned")
                settings = timetable.service.completed(name, FloodConfig())
                figures = practice.drill(timetable, name, settings)
                rows.append(row(timetable.row, figures, racer=name, server=server))

    with Practice.started(FloodConfig(), FloodConfig.service_ms, paced=False) as practice:
        drill_policies(practice, "free")
    # Only this server is the same for each racer in turn.
    with Practice.started(FloodConfig(), FloodConfig.service_ms, paced=True) as practice:
        drill_policies(practice, "paced")
        for peer in peers:
            racer = f"{peer.program}: {peer.setting}"
            for flood in (_TENFOLD, *[_AS_USERS] * peer.remembers):
                timetable = timetable_of(racer, flood, peer.remembers)
                keys = children.new_keys(timetable.trusted_identities)
                with proxy_peers.started(peer, practice.urls[0], keys) as url:
                    measured = timetable.measured(endpoint_at(url, keys))
                rows.append(row(timetable.row, measured, racer=racer, server="paced"))
    return Result(rows, [table(rows, *_COLUMNS)])
