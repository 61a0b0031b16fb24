"""The attackers that every defence must face: their volumes, identities, timing and history."""

import dataclasses
import functools
from typing import Any

import queueing
from experiments.cloud.flags import MOST_IDENTITIES, FloodConfig, RatesConfig
from experiments.cloud.matchups import NO_ATTACK, FloodStrategy, rounded
from experiments.cloud.service import Service
from experiments.cloud.traffic import volume_of

_LARGEST_FLOOD = 100  # Times the cloud's throughput,
_MOST_FOR_A_BENIGN_OFFLOAD = 2000  # unless a run would then hold too few users' offloads.
_OFFLOADS_IN_A_HISTORY, _MOST_REQUESTS_IN_A_HISTORY = 100_000, 4_000_000
_MOST_REQUESTS_IN_A_RAMP = 1_000_000
_SERVICES_IN_A_BURSTS_PERIOD = 180


@dataclasses.dataclass(frozen=True)
class Threat:
    """What an attacker can do to one service, whose users offload the share `benign_offload`.

    Volumes count requests, as if all were offloaded: an attacker can replay images that are.
    """

    service: Service
    config: FloodConfig
    benign_offload: float

    @property
    def benign_per_s(self) -> float:
        """The users' offloads a second."""
        users = max(self.service.benign_users, 1)
        return users * self.config.requests_per_s * max(self.benign_offload, 1e-3)

    @functools.cached_property
    def nominal(self) -> FloodStrategy:
        """The attacker that the flags describe, with no earlier traffic and nothing stolen."""
        config = self.config
        volume_per_s = volume_of(config, RatesConfig(attacker_offload=1.0))
        if not volume_per_s or not (config.attacker_identities or config.fresh_identities):
            return NO_ATTACK
        timing = (float(config.duty), config.duty_period_s, config.off_duty, float(config.ramp_s))
        return FloodStrategy(
            config.attacker_identities, volume_per_s, *timing, config.fresh_identities
        )

    @property
    def cap_per_s(self) -> float:
        """The most requests that the attacker can send."""
        if self.config.attacker_requests_per_s is not None:
            return float(self.config.attacker_requests_per_s)
        throughput_per_s = self.service.throughput_per_s
        measurable_per_s = max(_MOST_FOR_A_BENIGN_OFFLOAD * self.benign_per_s, 3 * throughput_per_s)
        usual_per_s = rounded(min(_LARGEST_FLOOD * throughput_per_s, measurable_per_s))
        return max(usual_per_s, self.nominal.requests_per_s)

    @property
    def prior_per_s(self) -> float:
        """What it sends all along: half the anonymous users' offloads, within half its cap."""
        users = self.service.benign_users
        anonymous = users - int(users * self.config.trusted_fraction)
        usual_per_s = float(f"{self.benign_per_s * anonymous / max(users, 1) / 2:.2g}")
        given_per_s = self.config.attacker_prior_per_s
        return min(usual_per_s if given_per_s is None else given_per_s, self.cap_per_s / 2)

    @functools.cached_property
    def earning(self) -> queueing.Earning:
        """The default settings of `earned` for this service."""
        return self.service.earning(self.benign_offload)

    @property
    def memory_s(self) -> float:
        """The time over which `earned` would remember this service's users."""
        return float(self.earning.memory_s)

    @property
    def history_s(self) -> float:
        """The calm time before the flood: that memory or, for very many users, a part of it."""
        if self.config.attack_start_s is not None:
            return float(self.config.attack_start_s)
        enough_s = max(self.memory_s / 3, _OFFLOADS_IN_A_HISTORY / self.benign_per_s)
        requests_per_s = self.config.principals * self.config.requests_per_s
        return rounded(min(self.memory_s, enough_s, _MOST_REQUESTS_IN_A_HISTORY / requests_per_s))

    def steady(self, volume_per_s: float, prior_per_s: float) -> FloodStrategy:
        """`volume_per_s` in all, from ever new identities beside the earlier and stolen ones."""
        prior_per_s = min(prior_per_s, volume_per_s / 2)
        return FloodStrategy(
            MOST_IDENTITIES,
            volume_per_s - prior_per_s,
            fresh_identities=True,
            attacker_prior_per_s=prior_per_s,
            stolen_identities=self.config.stolen_identities,
        )

    def strategies(self, cap_per_s: float | None = None) -> list[FloodStrategy]:
        """Every attacker that sends at most `cap_per_s`, and none at all.

        The first defeats most defences at little cost, so a search begins with it.
        """
        cap_per_s = self.cap_per_s if cap_per_s is None else cap_per_s
        if not cap_per_s:
            return [NO_ATTACK]
        full_per_s = self.service.throughput_per_s
        just_over, heavy, tenfold = (
            min(rounded(times * full_per_s), cap_per_s) for times in (1.1, 3, 10)
        )
        usual = min(self.nominal.requests_per_s or just_over, cap_per_s)
        few, many = (min(n * max(self.service.benign_users, 1), MOST_IDENTITIES) for n in (1, 10))
        volumes = (heavy, usual, just_over, tenfold, cap_per_s)
        with_history = [self.steady(volume, self.prior_per_s) for volume in volumes]
        from_nowhere = [
            FloodStrategy(identities, volume, fresh_identities=identities == MOST_IDENTITIES)
            for volume in (usual, just_over, heavy)
            for identities in (1, few, many, MOST_IDENTITIES)
        ]

        def timed(volume_per_s: float, identities: int, **timing: Any) -> FloodStrategy:
            return self.steady(volume_per_s, self.prior_per_s)._replace(
                attacker_identities=identities, fresh_identities=False, off_duty="easy", **timing
            )

        short_s = max(round(_SERVICES_IN_A_BURSTS_PERIOD / full_per_s), 1)
        long_s = max(round(self.memory_s / 10), 1)  # In which an earned bucket fills.
        ramp_s = rounded(min(self.history_s, _MOST_REQUESTS_IN_A_RAMP / just_over))
        shaped = [
            timed(heavy, many, duty=0.5, duty_period_s=short_s),
            timed(tenfold, many, duty=0.1, duty_period_s=short_s),
            timed(heavy, many, duty=0.2, duty_period_s=long_s),
            FloodStrategy(many, usual, 0.5, long_s, "easy"),
            timed(just_over, few, ramp_s=ramp_s),
        ]
        largest = [
            FloodStrategy(1, cap_per_s),
            self.steady(cap_per_s, 0)._replace(stolen_identities=0),
        ]
        own = [self.nominal] * (self.nominal.requests_per_s <= cap_per_s)
        every = [*with_history, NO_ATTACK, *own, *shaped, *from_nowhere, *largest]
        return list(dict.fromkeys(every))
