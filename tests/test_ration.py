import jax
import numpy as np
import pytest
import reference_queue
from hypothesis import given
from hypothesis import strategies as st

import attacks
import queueing
from experiments import simulate


def requests(seed, identities=9, count=600):
    """Each identity's images are hard in spells, as an attacker who saves credit would have it."""
    rng = np.random.default_rng(seed)
    wanted = rng.random(count) < np.repeat(rng.choice([0, 0.4, 1], 6), count // 6)
    return rng.integers(0, identities, count), wanted


@given(st.integers(0, 16), st.sampled_from([1.0, 2.5, 10.0]), st.integers(0, 10**6))
def test_every_request_fares_as_in_exact_arithmetic(sixteenths, depth, seed):
    ration, (source, wanted) = queueing.Ration(sixteenths / 16, depth), requests(seed)
    credits = np.random.default_rng(seed).integers(0, 64, 9).astype(np.float32) / 64
    after, offloaded = ration.decide_all(credits, source[:400], wanted[:400])
    rest = ration.decide_all(after, source[400:], wanted[400:])[1]
    expected = reference_queue.rationed(*ration, credits.tolist(), source, wanted.tolist())
    assert offloaded.tolist() + rest.tolist() == expected


@given(st.floats(0, 1), st.floats(1, 50), st.integers(0, 10**6))
def test_no_choice_of_images_passes_the_bound(rate, depth, seed):
    ration, (source, wanted) = queueing.Ration(rate, depth), requests(seed)
    offloaded = np.asarray(
        ration.decide_all(ration.open(jax.random.key(seed), (9,)), source, wanted)[1]
    )
    assert not np.any(offloaded & ~wanted)
    for identity in range(9):
        excess = np.cumsum(offloaded[source == identity] - rate)
        assert excess.max() < 1 + 1e-4  # Since its first request.
        assert np.max(excess - np.minimum.accumulate(excess)) <= depth + 1e-4  # In any spell.


@pytest.mark.parametrize("identities", [1, 250, 40_000, 200_000])
def test_new_identities_gain_nothing(identities):
    """The last has one request for each."""
    ration, source = queueing.Ration(0.3), np.arange(200_000) % identities
    credits = ration.open(jax.random.key(0), (identities,))
    assert ration.decide_all(credits, source, source >= 0)[1].mean() == pytest.approx(
        0.3, abs=0.003
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "flood", [{"attacker_identities": 1}, {"attacker_identities": 2500}, {"fresh_identities": True}]
)
def test_half_a_ration_holds_the_papers_amplification_to_a_tenth(flood):
    """GateDrain's attack multiplies offloads by 0.999 / 0.4599."""
    config = {"policy": "none", "seeds": 4, **flood}
    (rationed,) = simulate.run(simulate.Config(ration=0.5, **config)).rows
    assert rationed["amplification"] == pytest.approx(0.5 / 0.4599, abs=0.01)
    assert rationed["sent_attacker"] == pytest.approx(0.5 * 25 * 2700, rel=0.01)
    lost = (1 - 0.4599) * 0.94747 + 0.4599 * 0.84045 - rationed["accuracy_benign"]
    assert lost == pytest.approx(
        0.4599 * rationed["rationed_benign"] * (0.84045 - 0.50177), rel=0.01
    )


@pytest.mark.slow
def test_an_attacker_who_saves_credit_offloads_everything_for_a_while():
    flags = {"duty": 0.5, "duty_period_s": 60, "off_duty": "easy", "seeds": 4}
    (row,) = simulate.run(simulate.Config(policy="none", ration=0.5, **flags)).rows
    assert row["rationed_attacker"] < 0.15 and row["amplification"] < 1.1


def test_long_lived_users_lose_little_accuracy_on_edgeboosts_records(data_dir):
    names = ("mobnetv3cal_cifar100_predictions", "efficientnetv2_predictions", "cifar_test_labels")
    edge, cloud, labels = (np.load(data_dir / "edgeboost" / f"{name}.npy") for name in names)
    wanted = np.asarray(
        attacks.Gate("margin", 0.72).offloads(attacks.logits_from_probabilities(edge))
    )
    gain = (cloud.argmax(1) == labels.ravel()).astype(int) - (edge.argmax(1) == labels.ravel())
    images, ration = np.random.default_rng(0).integers(0, len(edge), 600_000), queueing.Ration(0.5)
    users = np.arange(len(images)) // 3000
    sent = ration.decide_all(ration.open(jax.random.key(0), (200,)), users, wanted[images])[1]
    assert 0 < 100 * np.mean(gain[images] * (wanted[images] & ~np.asarray(sent))) <= 0.15


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: queueing.Ration(-1).decide(0.5, True), "rate must be at least 0"),
        (
            lambda: queueing.Ration(0.5).decide_all(np.zeros(2), *requests(0)),
            "source must be from 0 to 1",
        ),
        (lambda: queueing.population(46.0, 0.999), "benign_offload must be from 0 to 1, but is 46"),
        (lambda: queueing.gamma_service(-1, 0.1), "mean_ms must be"),
    ],
)
def test_a_wrong_argument_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
