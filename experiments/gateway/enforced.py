"""The policy and the servers that a gateway's flags describe."""

import dataclasses
from typing import Any, NamedTuple

import queueing
from experiments.cloud.flags import RatesConfig, ServersConfig, ServiceConfig
from experiments.cloud.matchups import Candidate
from experiments.cloud.policies import flags_in_use
from experiments.cloud.service import Service
from experiments.gateway.flags import GatewayConfig

_USUAL_LOAD = 0.35  # Of the throughput, as in GateDrain. Only a plan knows the users' own.


class Enforced(NamedTuple):
    """What a gateway enforces, with no default left open.

    Attributes:
      policy: the rules.
      service: the servers behind them.
      flags: those with which `offgate simulate` has the same rules and servers.
    """

    policy: queueing.Policy
    service: Service
    flags: dict[str, Any]

    @staticmethod
    def of(config: GatewayConfig) -> "Enforced":
        """From the flags, which it checks."""
        if config.policy is None:
            raise ValueError("pass --plan=plan.toml, or a policy such as --policy=earned")
        if ":" in config.policy or "," in config.policy:
            raise ValueError(f"a gateway enforces one built-in policy, and not {config.policy}")
        if config.max_servers not in (None, config.servers):
            raise ValueError(
                "a gateway cannot follow autoscaling; plan without --max_servers, or pass the "
                "servers that are always on as both --servers and --max_servers"
            )
        servers = {f.name: getattr(config, f.name) for f in dataclasses.fields(ServersConfig)}
        # Only the mean matters here, and a table of varying times would bring in SciPy.
        service = Service(dataclasses.replace(ServiceConfig(**servers), service_cv=0), config.seed)
        earning = usual_earning(service)
        settings = service.completed(config.policy, config, earning)
        given = {n: x for n, x in servers.items() if x != getattr(ServersConfig, n)}
        flags = flags_in_use(config.policy, settings) | given
        return Enforced(service.policy(config.policy, config, earning), service, flags)

    @property
    def arguments(self) -> str:
        """Its `flags` as they are typed."""
        settings = {name: value for name, value in self.flags.items() if name != "policy"}
        return " ".join(Candidate(self.flags["policy"], settings).arguments)


def usual_earning(service: Service) -> queueing.Earning:
    """The settings of `earned` for a service whose users are not described."""
    throughput_per_s = service.throughput_per_s
    usual_per_s = float(f"{_USUAL_LOAD * throughput_per_s:.2g}")
    user_per_s = round(RatesConfig.benign_offload, 2)
    return queueing.Earning.for_service(throughput_per_s, usual_per_s, user_per_s)
