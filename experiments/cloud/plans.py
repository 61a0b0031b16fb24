"""plan.toml: a defence, the service that it was chosen for, and what is predicted of it."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from experiments.cloud.matchups import Candidate
from experiments.cloud.policies import flags_in_use
from experiments.cloud.search import Assessment, Limits
from experiments.cloud.service import Service
from experiments.cloud.trials import QueueTrials
from experiments.common.config_files import PLAN_FORMAT
from experiments.common.rows import Row, row

FILE_NAME = "plan.toml"
_HEADING = (
    "# For --plan in offgate serve, drill and export. Every key above [predicted] is a flag.\n"
)
_SERVICE = ("servers", "max_servers", "max_batch", "batch_wait_ms", "edge_ms", "network_ms")
_AUTOSCALING = ("target_utilisation", "scale_interval_s", "startup_s")
_TRAFFIC = (
    *("principals", "requests_per_s", "attacker_fraction", "trusted_fraction"),
    *("user_lifetime_s", "busiest_fifth", "arrivals", "arrival_batch"),
)
_FIGURES = ("p99_", "refused_")


def plan_file(
    queue: QueueTrials,
    admission: Candidate,
    ration: float | None,
    outcome: Assessment,
    limits: Limits,
    gate: Mapping[str, Any] | None = None,
    screen: str = "none",
) -> bytes:
    """The file for a policy and a ration, which had this `outcome` behind the device's `screen`.

    No setting is left to a default, and it names no other file, so it means the same anywhere.
    """
    config, threat = queue.config, queue.threat
    settings = queue.service.completed(admission.policy, admission.config, threat.earning)
    worst = {name: x for name, x in outcome.worst.row.items() if name.startswith(_FIGURES)}
    tables = {
        "admission": flags_in_use(admission.policy, settings),
        "service": _service_flags(queue.service),
        "traffic": {name: getattr(config, name) for name in _TRAFFIC}
        | {"benign_offload": queue.benign_offload, "attacker_prior_per_s": threat.prior_per_s},
        "device": row(gate or {}, ration=ration, ration_depth=ration and config.ration_depth),
        "predicted": row(
            outcome.row,
            {"screen": screen},
            {f"max_{name}": limit for name, limit in limits._asdict().items()},
            {name: x for name, x in worst.items() if not name.endswith("_ci95")},
        ),
    }
    content = {
        title: {name: value for name, value in row(table).items() if value is not None}
        for title, table in tables.items()
    }
    return (_HEADING + tomli_w.dumps({"format": PLAN_FORMAT} | content)).encode()


def _service_flags(service: Service) -> Row:
    """Measured times become their mean and variation, and a line through the full batch's cost."""
    config, further = service.config, service.config.max_batch - 1
    names = _SERVICE + _AUTOSCALING * (config.max_servers is not None)
    times = {"service_ms": config.service_ms, "service_cv": config.service_cv}
    if config.service_times is not None:
        variation = float(service.service_us.std() / service.service_us.mean())
        times = {
            "service_ms": round(service.mean_service_ms, 3),
            "service_cv": round(min(variation, 4), 4),
        }
    return row(
        times,
        {name: getattr(config, name) for name in names},
        capacity=service.capacity,
        batch_marginal_cost=round(max(service.batch_cost[-1] - 1, 0) / further, 4)
        if further
        else None,
    )
