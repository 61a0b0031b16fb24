"""JAX's persistent cache, when a command is called from Python."""

import jax
import pytest

from experiments import command
from experiments.storage import compilations
from experiments.storage.results import Result


@command.command
def compiling(config):
    jax.jit(lambda x: x + config.seed)(1.0)
    if config.seed == 2:
        raise ValueError("asked to fail")
    return Result([], [])


def test_a_call_keeps_its_programs_and_leaves_the_users_settings(tmp_path, monkeypatch):
    def kept():
        return len(list(tmp_path.glob("offgate/jax/*-cache")))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with compilations._configured(jax_compilation_cache_dir=None):
        before = dict(jax.config.values)
        compiling(command.Config(seed=1))
        with pytest.raises(ValueError, match="asked to fail"):
            compiling(command.Config(seed=2))
        assert kept() == 2 and jax.config.values == before
        jax.jit(lambda x: x + 3)(1.0)  # The user's own.
        with compilations.not_kept():
            compiling(command.Config(seed=4))
        assert kept() == 2
