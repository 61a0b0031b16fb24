"""An admission policy in words."""

import queueing
from experiments.cloud import PolicyConfig

_RULES = {
    "per_source": "Let each identity offload {source_rate_per_s:g} requests a second, in bursts "
    "of {source_depth:g}.",
    "protected": "Admit an untrusted user's request only while the cloud holds fewer than "
    "{protected_occupancy}.",
    "global_bucket": "Let all untrusted users together offload {global_rate_per_s:g} requests a "
    "second, in bursts of {global_depth:g}.",
    "priority": "Serve trusted users first, and identities in turn.",
    "deadline": "Drop an untrusted request once it has waited {deadline_ms:g} ms.",
}


def describe(name: str, settings: PolicyConfig) -> str:
    """A sentence for each rule of the policy `name`, with the numbers in `settings`."""
    if ":" in name:
        return "Your own policy."
    policy = queueing.policy(name)
    rules = [rule.format(**vars(settings)) for on, rule in _RULES.items() if getattr(policy, on)]
    return " ".join(rules) or "First come, first served."
