"""The arithmetic of RobustEdge's energy figures, on made-up rates."""

import itertools

import numpy as np
import pytest

import qes
from experiments.common.section import run_each
from experiments.papers.robustedge import energy_part
from experiments.papers.robustedge.costs import Costs
from experiments.papers.robustedge.lab import Flows

pytestmark = pytest.mark.slow

# Configuration E of Simonyan and Zisserman on 32 pixels: each block's side, and its channels.
VGG19 = {
    32: [3, 64, 64],
    16: [64, 128, 128],
    8: [128, *[256] * 4],
    4: [256, *[512] * 4],
    2: [512] * 5,
}
VGG19_MACS = sum(9 * side**2 * a * b for side in VGG19 for a, b in itertools.pairwise(VGG19[side]))


def flows(data, attack, shape, bits, percentiles):
    """Nine natural images in ten pass, no adversarial one does, and all leave at layer 1."""
    exits = np.eye(len(qes.ARCHITECTURES[shape].layers))[0]
    return Flows(exits, 0.9, exits, 0.0, 1.0, 0.95)


@pytest.fixture(scope="module")
def sections():
    made = run_each(energy_part.EXPERIMENTS, Costs(flows))
    return {section.rows[0]["experiment"]: section for section in made}


def test_the_raspberry_pi_by_hand(sections):
    """The volts, amperes and times are those of RobustEdge's Table V."""
    totals = [row["total_j"] for row in sections["energy_on_the_raspberry_pi"].rows]
    sent_j, watts = 10_000 * 12 * 0.160 * 0.0035, 12 * 0.120
    detecting_j = [20_000 * watts * seconds for seconds in (0.0013, 0.0003)]
    assert totals == pytest.approx([2 * sent_j, *(0.9 * sent_j + j for j in detecting_j)])


def test_rivals_send_everything_and_pay_for_the_classifiers_layers(sections):
    rows = {row["detector"]: row for row in sections["energy_of_rivals"].rows}
    sent_j = 10_000 * 6.8e-3  # RobustEdge's Table I.
    assert rows["metzen"]["adversarial_transmission_j"] == pytest.approx(sent_j)
    assert rows["d1"]["adversarial_transmission_j"] == 0
    assert rows["detectx"]["macs"] == 32 * 32 * 27 * 64
    assert rows["squeezing"]["macs"] == pytest.approx(4 * VGG19_MACS, rel=0.001)
    assert rows["sterneck"]["macs"] < rows["metzen"]["macs"] < VGG19_MACS


def test_each_claim_gets_the_verdict_of_its_own_figure(sections):
    rows = {row["claim"]: row for row in sections["energy_claims"].rows}
    saving = rows["Early exit's saving on the Raspberry Pi, %"]
    by_hand = 100 * (1.3 - 0.3) / 1.3  # Table V's times for all layers and for the first.
    assert (saving["figure"], saving["verdict"]) == (pytest.approx(by_hand), "exceeded")
    assert rows["Sending time on the accelerator, times detecting"]["verdict"] == "holds"
    assert rows["System energy with cloud detection, times ours"]["verdict"] == "not reached"


def test_every_figure_is_drawn(sections):
    plots = [section.plots[-1]() for section in sections.values() if section.plots]
    assert len(plots) == 5 and all(b"</svg>" in plot for plot in plots)
