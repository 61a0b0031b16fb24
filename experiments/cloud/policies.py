"""An admission policy from its name and flags: built in, the user's own, or several joined."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import queueing
from experiments.cloud.flags import PolicyConfig
from experiments.common import plugins

SETTINGS = tuple(field.name for field in dataclasses.fields(PolicyConfig) if field.name != "policy")
_SETTINGS_OF_RULES = {
    "per_source": ("source_rate_per_s", "source_depth"),
    "protected": ("protected_occupancy",),
    "global_bucket": ("global_rate_per_s", "global_depth"),
    "deadline": ("deadline_ms",),
    "earning": ("earned_calm_per_s", "earned_memory_s", "earned_headroom"),
}


def flags_in_use(name: str, settings: PolicyConfig) -> dict[str, Any]:
    """The flags that give the policy `name`: that, and those of `settings` that it reads."""
    built_in = (each for rule in rules_in(name) for each in _SETTINGS_OF_RULES.get(rule, ()))
    return {"policy": name} | {
        n: getattr(settings, n) for n in (SETTINGS if ":" in name else built_in)
    }


def rules_in(name: str) -> dict[str, Any]:
    """The fields of Policy that the built-in parts of `name` set."""
    return queueing.rules_of("+".join(p for p in name.split("+") if ":" not in p) or "none")


def build_policy(
    name: str, settings: PolicyConfig, capacity: int, throughput_per_s: float
) -> queueing.Policy:
    """The policy `name` for a cloud of this size, from `settings` with no default left open."""
    fields = rules_in(name) | {
        field: type(default)(capacity if field == "capacity" else getattr(settings, field))
        for field, default in queueing.Policy._field_defaults.items()
        if field == "capacity" or field in SETTINGS
    }
    if "earning" in fields:
        given = (settings.earned_calm_per_s, settings.earned_memory_s, settings.earned_headroom)
        fields["earning"] = queueing.Earning(throughput_per_s, *(float(x or 0) for x in given))
        if (slot_s := fields["earning"].slot_s) > fields["earning"].memory_s:
            raise ValueError(
                f"--earned_memory_s must span a slot, which lasts {slot_s:,} s; raise it, or "
                "--earned_calm_per_s"
            )
    if (maker := _own_part(name)) is None:
        return queueing.Policy(**fields)
    own = {n: float(values[0]) for n, values in tuned_settings(name).items() if n not in SETTINGS}
    own |= _own_values(settings.own_settings, name, own)
    return maker(**fields | ({"own": own} if own else {}))


def tuned_settings(name: str) -> Mapping[str, Sequence[float]]:
    """The values to try for each setting that the user's own policy lists in its `tuned`."""
    tuned = getattr(_own_part(name), "tuned", {})
    if not isinstance(tuned, Mapping) or not all(
        isinstance(values, Sequence) and values for values in tuned.values()
    ):
        raise ValueError(f"the `tuned` of {name} must map each setting's name to a list of numbers")
    return tuned


def _own_part(name: str) -> Any:
    own = [part.strip() for part in name.split("+") if ":" in part]
    if len(own) > 1:
        raise ValueError(f"{name} joins {len(own)} policies of your own; subclass one instead")
    return plugins.imported("--policy", own[0]) if own else None


def _own_values(text: str | None, name: str, known: Mapping[str, float]) -> dict[str, float]:
    values = {}
    for part in filter(None, (text or "").split(",")):
        setting, _, value = (each.strip() for each in part.partition("="))
        if setting not in known:
            raise ValueError(f"--own_settings names {setting!r}, which {name} has not in `tuned`")
        try:
            values[setting] = float(value)
        except ValueError:
            raise ValueError(f"--own_settings needs name=number, but has {part!r}") from None
    return values
