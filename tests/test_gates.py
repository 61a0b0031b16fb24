import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import attacks

LOGITS = np.random.default_rng(0).normal(0, 3, (500, 6)).astype(np.float32)


def test_temperature_has_its_closed_form():
    fit = attacks.fit_temperature(jnp.tile(jnp.array([2.0, 0]), (4, 1)), jnp.array([0, 0, 0, 1]))
    assert fit.temperature == pytest.approx(2 / np.log(3), rel=1e-5)
    assert not fit.at_bound


@pytest.mark.parametrize(("labels", "bound"), [([1, 1, 1, 0], 100), ([0, 0, 0, 0], 0.01)])
def test_a_temperature_that_runs_away_stops_at_its_bound(labels, bound):
    fit = attacks.fit_temperature(jnp.tile(jnp.array([2.0, 0]), (4, 1)), jnp.array(labels))
    assert fit.temperature == pytest.approx(bound, rel=1e-4)
    assert fit.at_bound


def test_temperature_agrees_with_scipy():
    labels = (LOGITS + np.random.default_rng(1).gumbel(0, 2, LOGITS.shape)).argmax(1)
    best = optimize.minimize_scalar(
        lambda t: -special.log_softmax(LOGITS.astype(float) / t, 1)[np.arange(500), labels].sum(),
        bounds=(0.1, 10),
    )
    assert attacks.fit_temperature(LOGITS, labels).temperature == pytest.approx(best.x, rel=1e-4)


@given(st.floats(0.2, 20))
def test_temperature_is_recovered_from_a_calibrated_copy(temperature):
    fit = attacks.fit_temperature(LOGITS, special.softmax(LOGITS / temperature, 1))
    assert fit.temperature == pytest.approx(temperature, rel=1e-3)


def test_calibration_error_by_hand():
    logits = jnp.log(jnp.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7]]))
    error = attacks.expected_calibration_error(logits, jnp.array([0, 1, 1]))
    assert error == pytest.approx(2 / 3 * 0.4 + 1 / 3 * 0.3, abs=1e-6)


def test_signals_and_doubts_agree_with_scipy():
    p = np.sort(special.softmax(LOGITS.astype(float) / 2, 1))
    signals = (p[:, -1] - p[:, -2], p[:, -1], stats.entropy(p, axis=1))
    for name, signal in zip(attacks.GATES, signals, strict=True):
        gate = attacks.Gate(name, 0.5, 2.0)
        np.testing.assert_allclose(gate.signal(LOGITS), signal, atol=1e-5)
        doubt = np.log(signal if name == "entropy" else 1 - signal)
        np.testing.assert_allclose(gate.doubt(LOGITS), doubt, atol=1e-5)


@pytest.mark.parametrize("name", attacks.GATES)
def test_a_certain_answer_keeps_a_useful_gradient(name):
    gate, certain = attacks.Gate(name, 0.5), jnp.array([200.0, 0, 0])
    assert gate.signal(certain) == (0 if name == "entropy" else 1)
    assert np.isfinite(jax.grad(gate.signal)(certain)).all()
    np.testing.assert_array_equal(np.sign(jax.grad(gate.doubt)(certain)), [-1, 1, 1])


def test_margin_of_negative_and_tied_logits():
    gate, p = attacks.Gate("margin", 0.0), special.softmax([-1, -2, -3])
    assert gate.signal(jnp.array([-1.0, -2, -3])) == pytest.approx(p[0] - p[1], rel=1e-5)
    assert gate.offloads(jnp.array([1.0, 1, 0]))  # The threshold itself offloads.


@given(st.sampled_from(attacks.GATES), st.floats(0.05, 0.95))
def test_a_fitted_gate_offloads_its_share(name, rate):
    assert attacks.fit_gate(name, LOGITS, 1.5, rate).offloads(LOGITS).mean() == pytest.approx(
        rate, abs=0.003
    )


def test_bad_gates_are_refused():
    with pytest.raises(ValueError, match="at least 2 classes"):
        attacks.Gate("margin", 0.5).signal(jnp.ones((3, 1)))
    with pytest.raises(ValueError, match="unknown gate"):
        attacks.Gate("gap", 0.5)
