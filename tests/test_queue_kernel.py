"""The queue's loops compute what JAX's do, and XLA runs each as one kernel."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import queueing
from experiments import cloud
from queueing import kernel


def operations_in(call, folder):
    """The profiler's events in a warm `call`, among them each operation that XLA starts."""
    jax.block_until_ready(call())
    with jax.profiler.trace(folder):
        jax.block_until_ready(call())
    (trace,) = folder.rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    return sum(len(list(line.events)) for plane in planes for line in plane.lines)


def arrays_copied_in_loops(program):
    """The lengths of those that a long loop's body, or anything that it calls, copies whole."""
    parts = dict(re.findall(r"^(%\S+) \(.*?\{\n(.*?)^\}", program, re.MULTILINE | re.DOTALL))
    inside = re.findall(r'body=(%[\w.-]+),(?!.*"known_trip_count":\{"n":"\d")', program)
    assert inside
    for name in inside:
        inside += (set(re.findall(r"%[\w.-]+", parts[name])) & parts.keys()) - set(inside)
    copies = (re.findall(r"\[(\d+)\]\S* copy\(", parts[name]) for name in inside)
    return [int(length) for each in copies for length in each]


def test_a_scan_is_jaxs_also_under_vmap():
    def step(total, pair):
        return total + pair[0], (total * pair[1], total > 3)

    inputs = jnp.arange(24).reshape(2, 12), jnp.linspace(0, 1, 24).reshape(2, 12)
    ours = jax.vmap(lambda x: kernel.unbatched(lambda x: kernel.scan(step, jnp.int32(1), x), x))
    theirs = jax.vmap(lambda x: jax.lax.scan(step, 1, x))
    jax.tree.map(np.testing.assert_array_equal, jax.jit(ours)(inputs), theirs(inputs))


@pytest.mark.parametrize(
    "flags",
    [
        {"policy": "be_g"},
        {"policy": "earned", "max_servers": 3, "max_batch": 4, "batch_marginal_cost": 0.1},
    ],
)
def test_no_operation_is_started_and_no_table_copied_for_each_request(flags, tmp_path):
    config = cloud.FloodConfig(duration_s=3000, **flags)  # XLA shares out only large arrays.
    service = cloud.Service(config, 0)
    policy = service.policy(config.policy, config)
    scenario = service.flood(config, cloud.RatesConfig())
    arrivals, sources = queueing.sizes(scenario)
    with jax.default_device(jax.devices("cpu")[0]):
        run = queueing.run.lower(service.key, policy, scenario, arrivals, sources).compile()
        started = operations_in(lambda: run(service.key, policy, scenario), tmp_path)
    assert 0 < started < arrivals / 10
    assert max(arrays_copied_in_loops(run.as_text()), default=0) <= flags.get("max_servers", 1)
