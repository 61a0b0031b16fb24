"""An attack that is compiled in pieces is the same attack, and shares its model with others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import attacks
from attacks import engine, pieces, pool

pytestmark = pytest.mark.usefixtures("quick_compilation")
RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (9, 4, 4, 3)).astype(np.float32) / 255
MODEL = Partial(
    lambda weights, x: jnp.tanh(x.reshape(len(x), -1) - 0.5) @ weights,
    RNG.normal(size=(48, 5)).astype(np.float32),
)
LABELS, GATE = np.asarray(MODEL(IMAGES).argmax(axis=1)), attacks.Gate("margin", 0.1)
EARLY = {"stop": "first_success"}


def run(attack, monkeypatch, in_pieces):
    monkeypatch.setattr(engine, "_suits_pieces", lambda *_: in_pieces)
    return attacks.run(attack, jax.random.key(0), IMAGES, LABELS, pool_size=2)


@pytest.mark.parametrize(
    "attack",
    [
        attacks.gate_pgd(MODEL, GATE, 4 / 255),
        attacks.square(MODEL, 8 / 255, 60),
        attacks.apgd(MODEL, 4 / 255, 5, loss="targeted", **EARLY),
    ],
    ids=["gate_pgd", "square", "apgd_t"],
)
def test_it_sends_the_same_images_after_the_same_queries(attack, monkeypatch):
    whole, cut = (run(attack, monkeypatch, in_pieces) for in_pieces in (False, True))
    assert len(set(whole.queries.tolist())) > 1
    jax.tree.map(np.testing.assert_array_equal, cut, whole)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU runs one compiled loop")
def test_another_attack_compiles_no_model_of_its_own(monkeypatch):
    pieces._compiled.cache_clear()
    run(attacks.pgd(MODEL, 4 / 255, **EARLY), monkeypatch, True)
    assert pieces._compiled.cache_info()[:2] == (0, 3)  # The model, and its gradient's two halves.
    run(attacks.gate_pgd(MODEL, attacks.Gate("entropy", 1.2), 4 / 255), monkeypatch, True)
    assert pieces._compiled.cache_info()[:2] == (2, 3)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU runs one compiled loop")
def test_nor_a_start_if_its_search_is_the_same(monkeypatch):
    run(attacks.gate_pgd(MODEL, GATE, 4 / 255), monkeypatch, True)
    before = pool._renew._cache_size()
    run(attacks.gate_pgd(MODEL, attacks.Gate("entropy", 1.2), 4 / 255), monkeypatch, True)
    assert pool._renew._cache_size() == before
