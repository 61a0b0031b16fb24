"""The users and the attacker that the flags describe."""

import math

import jax

import queueing
from experiments.cloud.flags import MOST_IDENTITIES, OFF_DUTY, FloodConfig, RatesConfig
from experiments.common.checks import check_choice


def traffic_of(config: FloodConfig, rates: RatesConfig) -> queueing.Traffic:
    """The flags' traffic. A part that changes nothing is left out, which is faster to simulate."""
    check_choice("--off_duty", config.off_duty, OFF_DUTY)
    flood, users = flood_of(config), users_of(config)
    if config.arrivals != "poisson" and users.busiest_fifth != queueing.Users().busiest_fifth:
        raise ValueError("--busiest_fifth needs --arrivals=poisson: periodic users have one period")
    volume_per_s, identities = volume_of(config, rates), config.attacker_identities
    if config.fresh_identities:
        # They are numbered by all candidates, the users' included.
        users_per_s = (
            config.principals * (1 - config.attacker_fraction) + 1
        ) * config.requests_per_s
        others_per_s = users_per_s + flood.prior_per_s
        requests = (volume_per_s + others_per_s) * (config.duration_s - flood.start_s)
        identities = min(math.ceil(1.05 * requests) + 100, MOST_IDENTITIES)
    traffic = queueing.population(
        float(rates.benign_offload),
        float(rates.attacker_offload),
        principals=config.principals,
        attacker_fraction=float(config.attacker_fraction),
        attacker_identities=identities,
        requests_per_s=float(config.requests_per_s),
        attacker_requests_per_s=volume_per_s,
        trusted_fraction=float(config.trusted_fraction),
    )
    batch = config.arrival_batch if config.arrivals == "batched" else 1
    periodic = queueing.Periodic(1 / config.requests_per_s, batch, config.arrivals == "in_phase")
    usual_flood = queueing.Flood(prior_identities=flood.prior_identities)
    return jax.device_get(traffic)._replace(  # What follows is arithmetic on three numbers.
        periodic=None if config.arrivals == "poisson" else periodic,
        duty=duty_of(config, rates) if config.duty < 1 else None,
        flood=None if flood == usual_flood else flood,
        users=None if users == queueing.Users() else users,
        ration=None if config.ration is None else ration_of(config),
    )


def volume_of(config: FloodConfig, rates: RatesConfig) -> float:
    """The flood's requests a second."""
    if config.rate_shaping is not None:
        if config.attacker_requests_per_s is not None or rates.attacker_offload == 0:
            raise ValueError(
                "--rate_shaping needs offloads, and replaces --attacker_requests_per_s"
            )
        each_per_s = config.rate_shaping * config.source_rate_per_s / rates.attacker_offload
        return config.attacker_identities * each_per_s
    if config.attacker_requests_per_s is not None:
        return float(config.attacker_requests_per_s)
    return float(round(config.principals * config.attacker_fraction) * config.requests_per_s)


def flood_of(config: FloodConfig) -> queueing.Flood:
    """The attack's timing and identities."""
    return queueing.Flood(
        float(config.attack_start_s or 0),
        float(config.ramp_s),
        config.fresh_identities,
        float(config.attacker_prior_per_s or 0),
        config.attacker_prior_identities,
        config.stolen_identities,
        config.attacker_images,
    )


def users_of(config: FloodConfig) -> queueing.Users:
    """How the users differ."""
    return queueing.Users(float(config.user_lifetime_s or math.inf), float(config.busiest_fifth))


def duty_of(config: FloodConfig, rates: RatesConfig) -> queueing.DutyCycle:
    """The attack's pauses."""
    idle = rates.benign_offload if config.off_duty == "clean" else 0
    return queueing.DutyCycle(float(config.duty), float(idle), config.duty_period_s)


def ration_of(config: FloodConfig) -> queueing.Ration:
    """The devices' ration. Without --ration it holds nothing back."""
    rate = 1 if config.ration is None else config.ration
    return queueing.Ration(float(rate), float(config.ration_depth))
