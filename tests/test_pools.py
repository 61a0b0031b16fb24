"""Every form of the pool is the same attack, and one in pieces shares its model with others."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import attacks
from attacks import engine, pieces, pool, python_pool

pytestmark = pytest.mark.usefixtures("quick_compilation")
RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (9, 4, 4, 3)).astype(np.float32) / 255
MODEL = Partial(
    lambda weights, x: jnp.tanh(x.reshape(len(x), -1) - 0.5) @ weights,
    RNG.normal(size=(48, 5)).astype(np.float32),
)
LABELS, GATE = np.asarray(MODEL(IMAGES).argmax(axis=1)), attacks.Gate("margin", 0.1)
EARLY = {"stop": "first_success"}
IN_PIECES = functools.partial(python_pool.run_pool_from_python, cut=True)


def run(attack, monkeypatch, form=IN_PIECES, key=None):
    monkeypatch.setattr(engine, "_runner", lambda *_: form)
    return attacks.run(attack, jax.random.key(0) if key is None else key, IMAGES, LABELS, 2)


@pytest.mark.parametrize(
    "attack",
    [
        attacks.gate_pgd(MODEL, GATE, 4 / 255),
        attacks.square(MODEL, 8 / 255, 60),
        attacks.apgd(MODEL, 4 / 255, 5, loss="targeted", **EARLY),
        attacks.pgd(MODEL, 4 / 255, 2, restarts=3, **EARLY),
    ],
    ids=["gate_pgd", "square", "apgd_t", "restarts"],
)
def test_it_sends_the_same_images_after_the_same_queries(attack, monkeypatch):
    whole = run(attack, monkeypatch, pool.run_pool)
    assert len(set(whole.queries.tolist())) > 1
    for form in (python_pool.run_pool_from_python, IN_PIECES):
        jax.tree.map(np.testing.assert_array_equal, run(attack, monkeypatch, form), whole)


class RandomWalk(NamedTuple):
    """A search that carries its own key."""

    def start(self, key, ball, clean):
        return attacks.SearchState(ball.sample(key, clean.shape), key)

    def step(self, key, query, ball, clean, state):
        return self.start(jax.random.fold_in(state.memory, 1), ball, clean), query(state.delta)


@pytest.mark.parametrize("key", [jax.random.PRNGKey(3), jax.random.key(3, impl="philox4x32")])
def test_python_hands_on_keys_of_any_kind(key, monkeypatch):
    ball, objective = attacks.LinfBall(8 / 255), attacks.cross_entropy(MODEL)
    attack = attacks.Attack(objective, ball, RandomWalk(), 9, "first_success", restarts=2)
    forms = (pool.run_pool, python_pool.run_pool_from_python)
    whole, from_python = (run(attack, monkeypatch, form, key) for form in forms)
    assert len(set(whole.queries.tolist())) > 1
    jax.tree.map(np.testing.assert_array_equal, from_python, whole)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU runs one compiled loop")
def test_another_attack_compiles_no_model_of_its_own(monkeypatch):
    pieces._pieces.cache_clear()
    pieces._compiled.cache_clear()
    run(attacks.pgd(MODEL, 4 / 255, **EARLY), monkeypatch)
    assert pieces._compiled.cache_info()[:2] == (0, 3)  # The model, and its gradient's two halves.
    run(attacks.gate_pgd(MODEL, attacks.Gate("entropy", 1.2), 4 / 255), monkeypatch)
    assert pieces._compiled.cache_info()[:2] == (2, 3)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU runs one compiled loop")
def test_nor_a_start_if_its_search_is_the_same(monkeypatch):
    run(attacks.gate_pgd(MODEL, GATE, 4 / 255), monkeypatch)
    before = python_pool._fresh._cache_size()
    run(attacks.gate_pgd(MODEL, attacks.Gate("entropy", 1.2), 4 / 255), monkeypatch)
    assert python_pool._fresh._cache_size() == before
