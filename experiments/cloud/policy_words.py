"""An admission policy in words."""

from experiments.cloud.flags import PolicyConfig
from experiments.cloud.policies import rules_in

_RULES = {
    "per_source": "Let each identity offload {source_rate_per_s:g} requests a second, in bursts "
    "of {source_depth:g}.",
    "protected": "Admit an untrusted user's request only while the cloud holds fewer than "
    "{protected_occupancy}.",
    "global_bucket": "Let all untrusted users together offload {global_rate_per_s:g} requests a "
    "second, in bursts of {global_depth:g}.",
    "priority": "Serve trusted users first, and identities in turn.",
    "earning": "Let each anonymous identity keep the rate that it used in calm times (up to "
    "{earned_calm_per_s:,g} offloads a second in all), ahead of any flood.",
    "deadline": "Drop an untrusted request once it has waited {deadline_ms:g} ms.",
}


def describe(name: str, settings: PolicyConfig) -> str:
    """A sentence for each rule of the policy `name`, with the numbers in completed `settings`."""
    on = rules_in(name)
    rules = [words.format(**vars(settings)) for rule, words in _RULES.items() if rule in on]
    return " ".join(["Your own policy."] * (":" in name) + rules) or "First come, first served."
