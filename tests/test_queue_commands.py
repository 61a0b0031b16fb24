import io

import numpy as np
import pandas as pd
import pytest

from experiments import cloud, measure, reproduce, simulate

LOG = """time_s,source,tier,service_ms
1700000000.000002,=bob,anonymous,10
1700000000,ann,trusted,100
1700000000.000001,eve,attacker,10
1700000000.07,eve,attacker,10
1700000000.08,ann,trusted,20
1700000000.09,ann,trusted,20
1700086400.000001,ann,trusted,0.001
"""


def replayed(tmp_path, text, **flags):
    (tmp_path / "log.csv").write_text(text)
    result = simulate.run(
        simulate.Config(**{"policy": "deadline", "trace": tmp_path / "log.csv"} | flags)
    )
    return result, pd.read_csv(io.BytesIO(result.files["requests.csv"]))


def test_a_log_is_replayed_in_its_own_order(tmp_path):
    """The expected times are worked out from LOG's lines. Ann's third pushes out Eve's first."""
    result, requests = replayed(tmp_path, LOG, capacity=5, edge_ms=1, policy="deadline,none")
    assert requests.outcome.tolist() == ["expired", "served", "expired", "expired", *["served"] * 3]
    assert requests.wait_ms.tolist() == [99.998, 0, 89.999, 70, 20, 30, 0]
    assert requests.latency_ms.tolist() == [100.998, 101, 90.999, 71, 41, 51, 1.001]
    assert requests.source[0] == "'=bob"
    assert pd.read_csv(io.BytesIO(result.files["requests_none.csv"])).outcome[5] == "refused"
    ours, plain = result.rows
    assert ours["p99_trusted_ms"] == pytest.approx(np.percentile([101, 41, 51, 1.001], 99))
    assert (ours["offloads"], ours["refused_trusted"], plain["refused_trusted"]) == (7, 0, 0.25)


def test_a_log_from_a_spreadsheet_gives_the_same(tmp_path):
    saved = (
        LOG.replace(",", ";")
        .replace(".", ",")
        .replace("trusted", "Trusted")
        .replace("time_s", "Time (s)")
    )
    assert (
        replayed(tmp_path, f"Log 7;;;\n\n{saved};;;\n")[0].files == replayed(tmp_path, LOG)[0].files
    )


def test_a_log_without_service_times_draws_them(tmp_path):
    result, requests = replayed(tmp_path, "tier,source,time_s\ntrusted,a,5\n", service_cv=0.5)
    assert requests.outcome.tolist() == ["served"] and result.rows[0]["p99_trusted_ms_ci95"] > 0


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("attacker", "evil", "line 4: 'evil' is not one of"),
        ("1700000000.07", "noon", "line 5: 'noon' is not a number"),
        ("service_ms", "service_time", "pass --service_unit"),
        ("time_s", "when", "name it as --time_column"),
        (",100", ",-100", "line 3: '-100' is not a time above 0"),
    ],
)
def test_a_bad_log_names_its_cause(tmp_path, before, after, cause):
    with pytest.raises(ValueError, match=cause):
        replayed(tmp_path, LOG.replace(before, after))


def test_measured_times_set_the_service_and_the_cost_of_batches(tmp_path):
    config = measure.Config(model="cifar100-edge", batch_sizes="3", samples=5, out=tmp_path)
    one, three = (row["mean_ms"] for row in measure.run(config).rows)
    flags = {"service_times": tmp_path / measure.FILE_NAME}
    service = cloud.Service(cloud.ServiceConfig(max_batch=3, **flags), seed=0)
    assert service.mean_service_ms == pytest.approx(one, abs=0.001)
    assert service.batch_cost == pytest.approx([1, (1 + three / one) / 2, three / one])
    with pytest.raises(ValueError, match="--max_batch=4 needs"):
        cloud.Service(cloud.ServiceConfig(max_batch=4, **flags), seed=0)


@pytest.mark.slow
def test_the_reproduction_is_close_to_the_papers_figures():
    result = reproduce.run(reproduce.Config(paper="gatedrain", part="queue"))
    pairs = [
        (row["experiment"], key, row[key.removeprefix("paper_")], theirs)
        for row in result.rows
        for key, theirs in row.items()
        if key.startswith("paper_")
    ]
    misses = {pair[:2] for pair in pairs if pair[2] != pytest.approx(pair[3], rel=0.08, abs=0.002)}
    assert len(pairs) > 70 and len({row["experiment"] for row in result.rows}) == 13
    assert [row["holds"] for row in result.rows[:21]] == [True] * 21
    assert misses <= {("arrival_processes", "paper_defended_p99_ms")}
    assert result.files["report.html"].count(b"image/svg+xml") == 19
