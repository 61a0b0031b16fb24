"""Rehearse benign traffic and a flood on a real server, beside the simulator's prediction.

Watch the attack and the defence, in a minute:  offgate drill
Your own service:  offgate drill --url=http://127.0.0.1:8080/predict --plan=plan.toml --body=FILE
"""

import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING

from experiments import cloud, command, gateway
from experiments.cloud.policies import rules_in
from experiments.common import terminal
from experiments.common.rows import Row
from experiments.common.tables import Table, text
from experiments.gateway.flags import DrillConfig
from experiments.storage.results import Result

if TYPE_CHECKING:
    from experiments.gateway.timetable import Timetable

_CALM_S, _CALM_TO_EARN_S, _FLOOD_S = 1, 20, 8
_FLOOD = 6.85  # Times the throughput: for GateDrain's service, ten times its flood.
_MOST_BODY_BYTES = 2**26
_LATENCY_TOLERANCE, _REFUSAL_TOLERANCE = 0.1, 0.03
_SOURCES = {"measured": "", "predicted": "predicted_", "in hindsight": "hindsight_"}
_SHOWN = {
    "p99_benign_ms": ("Benign p99, ms", ",.0f"),
    "refused_trusted": ("Trusted refused", ".1%"),
    "refused_established": ("Established refused", ".1%"),
    "refused_attacker": ("Attacker refused", ".1%"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(DrillConfig):
    """Flags of offgate drill."""


@command.command
def run(config: Config) -> Result:
    """Drills each policy. Its row has the measured figures, and each one's `predicted_` twin."""
    gateway.check_installed()
    if ":" in (config.policy or ""):
        raise ValueError(f"a gateway enforces only built-in policies, and not {config.policy}")
    rows, notes = _on_our_servers(config) if config.url is None else _on_the_users(config)
    cells = [
        [each["policy"], source, *(text(each[prefix + n], spec) for n, (_, spec) in _SHOWN.items())]
        for each in rows
        for source, prefix in _SOURCES.items()
        if f"{prefix}p99_benign_ms" in each
    ]
    headings = ["Policy", "", *(heading for heading, _ in _SHOWN.values())]
    return Result(rows, [*notes, Table(headings, cells), *(x for r in rows for x in _findings(r))])


def _on_our_servers(config: Config) -> tuple[list[Row], list[str]]:
    from experiments.gateway.practice import Practice

    for name in ("confirm_host", "body", "trusted_keys"):
        if getattr(config, name) is not None:
            raise ValueError(f"--{name} is for your own service; name that as --url")
    listed = ["none"] * config.undefended + (config.policy or "earned").lower().split(",")
    config = dataclasses.replace(config, network_ms=0.0)
    timetables = {name: _timetable(config, name) for name in map(str.strip, listed)}
    service, rows = cloud.Service(config, config.seed), []
    terminal.say(f"Starting onnxruntime, which answers in {service.mean_service_ms:.3g} ms")
    with Practice.started(config, service.mean_service_ms, config.paced) as practice:
        for name, timetable in timetables.items():
            settings = service.completed(name, config, service.earning(config.benign_offload))
            rows.append(_announced(timetable, name) | practice.drill(timetable, name, settings))
    return rows, [
        "A prediction is from the model server's times before its drill, and hindsight from those "
        "in the flood."
    ]


def _on_the_users(config: Config) -> tuple[list[Row], list[str]]:
    from experiments.gateway import load, practice, proxy, senders

    url, name = proxy.http_url("--url", str(config.url)), config.policy
    host = str(url.host)
    if not senders.is_loopback(host) and (config.confirm_host or "").lower() != host:
        raise ValueError(
            f"a drill floods its target. If {host} is yours to flood, add --confirm_host={host}"
        )
    if name is None or "," in name:
        raise ValueError("say what your gateway enforces: pass its --plan, or its one --policy")
    if config.body is not None and Path(config.body).stat().st_size > _MOST_BODY_BYTES:
        raise ValueError(f"--body may have up to 64 MiB, and {config.body} has more")
    body = practice.BODY if config.body is None else Path(config.body).read_bytes()
    service = cloud.Service(config, config.seed)
    policy = service.policy(name, config, service.earning(config.benign_offload))
    notes, keys = service.notes, []
    if config.trusted_keys is None:
        notes.append("Without --trusted_keys, every user of the drill is anonymous.")
        config = dataclasses.replace(config, trusted_fraction=0.0)
    else:
        keys = senders.read_keys(Path(config.trusted_keys))
    timetable = _timetable(config, name)
    if len(keys) < timetable.trusted_identities:
        raise ValueError(
            f"the drill has {timetable.trusted_identities:,} trusted identities, and "
            f"--trusted_keys has {len(keys):,} keys; add some, or lower --trusted_fraction"
        )
    header = senders.header_name(config.source_header)
    endpoint = load.Endpoint(str(url), body, config.content_type, header, keys)
    # Without a key, so that it spends nothing of a trusted user's.
    lone_ms = load.round_trips_ms([endpoint._replace(keys=())], 1).item()
    notes.append(f"A lone request took {lone_ms:,.1f} ms.")
    return [
        _announced(timetable, name) | timetable.measured(endpoint) | timetable.predicted(policy)
    ], notes


def _timetable(config: Config, name: str) -> "Timetable":
    """The timetable for the policy `name`, with the defaults of a short drill."""
    from experiments.gateway.timetable import Timetable

    start_s, flood_per_s = config.attack_start_s, config.attacker_requests_per_s
    usual_start_s = _CALM_TO_EARN_S if "earning" in rules_in(name) else _CALM_S
    if start_s is None:
        start_s = min(usual_start_s, (config.duration_s or 2 * usual_start_s) / 2)
    if flood_per_s is None and config.rate_shaping is None:
        flood_per_s = float(f"{_FLOOD * cloud.Service(config, config.seed).throughput_per_s:.3g}")
    config = dataclasses.replace(
        config,
        attack_start_s=start_s,
        duration_s=config.duration_s or start_s + config.ramp_s + _FLOOD_S,
        attacker_requests_per_s=flood_per_s,
    )
    return Timetable(config, config, config.seed)


def _announced(timetable: "Timetable", name: str) -> Row:
    """Says which drill begins, and gives the same as a row."""
    about: Row = {"policy": name} | timetable.row
    terminal.say(
        "Drilling {policy}: {attack_start_s:g} s of calm, then {flood_per_s:,.0f} hostile requests "
        "a second until {duration_s:g} s".format(**about)
    )
    return about


def _agrees(drill: Row, name: str) -> bool:
    measured, predicted = drill[name], drill[f"predicted_{name}"]
    if measured is None or predicted is None:
        return measured is predicted
    if name.endswith("_ms"):
        return abs(measured - predicted) <= _LATENCY_TOLERANCE * predicted
    # A short drill has few requests from each group.
    chance = 3 * math.sqrt(predicted * (1 - predicted) / drill[name.replace("refused", "sent")])
    return abs(measured - predicted) <= max(_REFUSAL_TOLERANCE, chance)


def _findings(drill: Row) -> list[str]:
    """Whether the measured figures are the predicted ones, and what may explain it if not."""
    differ = [
        heading.lower().removesuffix(", ms")
        for name, (heading, _) in _SHOWN.items()
        if not _agrees(drill, name)
    ]
    lines = ["p99 is within 10% of the prediction, and refusals within 3 points or within chance."]
    if differ:
        lines = [
            f"it differs from the prediction in {' and '.join(differ)}. Check the gateway's "
            "--source_header and policy, the service times, and that nothing else was running."
        ]
    if drill["errors"]:
        lines.append(
            f"{drill['errors']:,} requests met an error or no answer, and count as refused."
        )
    if drill["sent_late_p99_ms"] > _LATENCY_TOLERANCE * (drill["predicted_p99_benign_ms"] or 0):
        lines.append(
            f"the drill sent 1% of its requests over {drill['sent_late_p99_ms']:,.0f} ms late, "
            "which counts as latency. Run it on a quieter machine, or with a smaller flood."
        )
    return [f"{drill['policy']}: {line}" for line in lines]


if __name__ == "__main__":
    command.launch(Config, run)
