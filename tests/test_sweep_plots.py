"""The figures that a sweep draws."""

import numpy as np
import pytest

from experiments import sweep
from experiments.sweeps.sweep_plots import Plot


def bars(axes):
    """The lower and upper end of each interval of the first curve."""
    (lines,) = axes.containers[0].lines[2]
    return np.array(lines.get_segments())[:, :, 1]


def ticks(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


def test_budgets_are_in_levels_and_a_rates_interval_stays_within_0_and_1():
    rows = [
        {"epsilon": epsilon, "steps": steps, "success": rate, "success_ci95": 0.25}
        for steps in (5, 10)
        for epsilon, rate in (("0.5/255", 0.1), (4 / 255, 0.5), ("8/255", 1.0))
    ]
    axes = Plot(rows, "epsilon", "success", ["steps"]).draw()
    assert (axes.get_xlabel(), ticks(axes)) == ("Budget", ["0.5/255", "4/255", "8/255"])
    assert 255 * axes.get_xticks() == pytest.approx([0.5, 4, 8])
    assert axes.get_legend_handles_labels()[1] == ["Steps: 5", "Steps: 10"]
    np.testing.assert_allclose(bars(axes), [[0, 0.35], [0.25, 0.75], [0.75, 1]], atol=1e-9)

    by_budget = Plot(rows, "steps", "success", ["epsilon"]).draw()
    assert by_budget.get_legend_handles_labels()[1][1] == "Budget: 4/255"
    in_l2 = [each | {"norm": "l2"} for each in rows]
    assert "/" not in "".join(ticks(Plot(in_l2, "epsilon", "success", []).draw()))


def test_one_seed_shows_the_commands_own_interval_and_other_figures_are_not_cut():
    own = {"n": 1, "success": 1.0, "success_low": 0.9, "success_high": 1.0}
    np.testing.assert_allclose(bars(Plot([own], "n", "success", []).draw()), [[0.9, 1]])
    axes = Plot([{"n": 1, "mean_ms": 0.9, "mean_ms_ci95": 0.5}], "n", "mean_ms", []).draw()
    assert axes.get_ylabel() == "Mean, ms" and bars(axes)[0] == pytest.approx([0.4, 1.4])


@pytest.mark.slow
def test_each_plot_is_a_file_and_one_that_is_no_longer_drawn_goes(tmp_path):
    def drawn(plot):
        flags = {"bits": [8, 16]}
        sweep.run(sweep.Config(command="energy", flags=flags, plot=plot, out=tmp_path))
        return {path.name: path.read_bytes() for path in tmp_path.glob("*-by-*")}

    first = drawn("latency_ms")
    assert first["latency_ms-by-bits.pdf"].startswith(b"%PDF")
    assert b"/Type3" not in first["latency_ms-by-bits.pdf"]
    assert b"Latency, ms" in first["latency_ms-by-bits.svg"]
    assert drawn("macs").keys() == {"macs-by-bits.svg", "macs-by-bits.pdf"}
    assert drawn("latency_ms") == first
