"""Logs as servers and load testers write them, against a queue worked out by hand."""

import datetime
import gzip
import io
import json

import numpy as np
import pandas as pd
import processes
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments import simulate
from experiments.cloud.log_flags import LogConfig
from experiments.cloud.traces import read_trace

START = datetime.datetime(2024, 3, 1, 9, 30, tzinfo=datetime.UTC)
START_US = int(START.timestamp()) * 10**6
INDIA = datetime.timezone(datetime.timedelta(hours=5.5))
OFFSETS_MS, WAITS_MS = (0, 1, 100), [0, 24, 0]  # With 25 ms for each.


def date(us):
    return START + datetime.timedelta(microseconds=us)


def read(folder, text, **flags):
    (folder / "log").write_text(text)
    return read_trace(LogConfig(trace=folder / "log", **flags))


def replayed(folder, text, **flags):
    (folder / "log").write_text(text)
    usual = {"policy": "none", "service_ms": 25, "service_cv": 0, "edge_ms": 0, "seeds": 2}
    result = simulate.run(simulate.Config(**usual | {"trace": folder / "log"} | flags))
    requests = pd.read_csv(io.BytesIO(result.files["requests.csv"]), keep_default_na=False)
    return result.rows[0], requests, " ".join(result.summary[2:])


TIMES = [
    ("time_s", lambda us: f"{us / 1e6:.6f}", {}),
    ("Arrival (ms)", lambda us: f"{us / 1e3:.3f}", {}),
    ("TIMENS", lambda us: 1000 * us + 1_700_000_000, {}),
    ("timestamp", lambda us: f"{(START_US + us) // 10**6}.{us % 10**6:06}", {}),
    ("time_s", lambda us: f"{(START_US + us) // 1000}.{us % 1000:03}", {}),
    ("ts", lambda us: START_US + us, {}),
    ("timeStamp", lambda us: 1000 * (START_US + us), {}),
    ("time", lambda us: date(us).isoformat(), {}),
    ("@timestamp", lambda us: date(us).astimezone(INDIA if us % 2 else None).isoformat(), {}),
    ("TIMESTAMP", lambda us: f"{date(us):%Y-%m-%d %H:%M:%S.%f}0", {}),
    ("clock", lambda us: us, {"time_column": "clock", "time_unit": "us"}),
    ("time", lambda us: f"{date(us):%d/%m/%y %T.%f}", {"time_format": "%d/%m/%y %H:%M:%S.%f"}),
]


@pytest.mark.parametrize(("heading", "written", "flags"), TIMES)
@given(offsets_us=st.lists(st.integers(0, 10**11), min_size=1, max_size=5))
def test_times_keep_their_microseconds(tmp_path_factory, heading, written, flags, offsets_us):
    text = f"n,{heading}\n" + "".join(f"1,{written(us)}\n" for us in offsets_us)
    trace = read(tmp_path_factory.getbasetemp(), text, **flags)
    assert trace.time_us.tolist() == [us - min(offsets_us) for us in offsets_us]


def lines(header, line):
    return header + "".join(line(ms) + "\n" for ms in OFFSETS_MS)


def k6_json(ms):
    point = {"time": date(1000 * ms).isoformat(), "value": 25, "tags": {"status": "200"}}
    metrics = ("http_reqs", "http_req_duration")
    declared = {"type": "Metric", "data": {"thresholds": []}, "metric": metrics[1]}
    points = [{"metric": name, "type": "Point", "data": point} for name in metrics]
    return "\n".join(map(json.dumps, [declared] * (ms == 0) + points))


def access(ms):
    request = {"remote_ip": "10.0.0.1", "uri": "/classify"}
    entry = {"ts": START_US / 1e6 + ms / 1000, "request": request, "took": 0.025 if ms else "-"}
    return json.dumps(entry) + "\n" + json.dumps(entry | {"request": {"uri": "/health"}})


FORMS = {
    "azure": (
        lines("TIMESTAMP,ContextTokens\n", lambda ms: f"2024-03-01 09:30:00.{ms:03}0000,9"),
        {},
        ["not used: ContextTokens", "3 rows have no source", "no tier", "takes 25 ms"],
    ),
    "k6": (
        lines(
            "metric_name,timestamp,metric_value,service,status\n",
            lambda ms: "\n".join(
                f"{name},{START_US // 1000 + ms},25.0,,200" for name in ("vus", "http_req_duration")
            ),
        ),
        {"service_column": "metric_value", "service_unit": "ms", "service_ms": 9},
        ["Unix time in ms", "3 others are left out", "not used: service, status"],
    ),
    "k6_json": (lines("", k6_json), {}, ["4 others are left out"]),
    "access": (
        lines("", access),
        {"only_rows": "request.uri=/classify", "service_column": "took", "service_unit": "s"},
        ["source from request.remote_ip", "1 rows have no service time", "3 others"],
    ),
    "other_names": (
        lines("Date,Time,User,ServiceMs\n", lambda ms: f"2024-03-01,09:30:00.{ms:03},ann,25"),
        {"service_ms": 9},
        ["source from User, service from ServiceMs"],
    ),
    "service_id": (
        lines("time_ms,service_id\n", lambda ms: f"{ms},a"),
        {},
        ["not used: service_id", "no service times"],
    ),
}


@pytest.mark.parametrize(("text", "flags", "notes"), FORMS.values(), ids=FORMS)
def test_a_real_log_replays_unchanged_and_says_what_it_assumed(tmp_path, text, flags, notes):
    _, requests, summary = replayed(tmp_path, text, **flags)
    assert requests.wait_ms.tolist() == WAITS_MS and requests.latency_ms.tolist() == [25, 49, 25]
    assert [note for note in notes if note not in summary] == []


def test_a_web_servers_dates_and_a_compressed_log(tmp_path):
    text = "time_local\n01/Mar/2024:09:30:00 +0000\n01/Mar/2024:10:30:02 +0100\n"
    (tmp_path / "log.gz").write_bytes(gzip.compress(text.encode()))
    trace = read_trace(LogConfig(trace=tmp_path / "log.gz"))
    assert trace.time_s.tolist() == [START.timestamp(), START.timestamp() + 2]


def test_tiers_fingerprints_and_sources_are_mapped(tmp_path):
    text = (
        'time_s,who,plan,fingerprint\n0,"a,""b",Gold,x\n1,-,free,\n2,=c,bot,x\n3,=c,,\n4,d,bot,y\n'
    )
    flags = {"source_column": "who", "tier_column": "plan"}
    flags |= {"trusted_values": "gold", "attacker_values": "bot"}
    _, requests, summary = replayed(tmp_path, text, **flags)
    assert requests.source.tolist() == ['a,"b', "", "'=c", "'=c", "d"]
    assert requests.tier.tolist() == ["trusted", "anonymous", "attacker", "anonymous", "attacker"]
    assert "2 rows have another tier or none" in summary and "1 rows have no source" in summary
    codes = read(tmp_path, text).fingerprint
    assert codes.dtype == np.int32 and codes[0] == codes[2] and len(set(codes)) == 4
    assert read(tmp_path, "time_s\n0\n").fingerprint is None


def mean_latency_ms(arrivals_s):
    """Lindley's recursion for one server and 25 ms."""
    waits = [0.0]
    for gap_ms in 1000 * np.diff(arrivals_s):
        waits.append(max(waits[-1] + 25 - gap_ms, 0))
    return np.mean(waits) + 25


def test_whole_seconds_and_locusts_counts_are_spread_over_their_second(tmp_path):
    exact = START.timestamp() + np.random.default_rng(0).exponential(1 / 20, 4000).cumsum()
    whole = exact.astype(int)
    text = "time_s\n" + "\n".join(map(str, whole))
    history = "Timestamp,User Count,Type,Name,Requests/s,Total Request Count\n" + "".join(
        f"{second},5,{name},20.0,{np.sum(whole < second)}\n"
        for second in range(whole[0], whole[-1] + 2)
        for name in ("GET,/a", ",Aggregated")
    )
    for log, note in ((text, "steps of 1,000 ms"), (history, "Locust's history")):
        row, _, summary = replayed(tmp_path, log)
        assert row["mean_benign_ms"] == pytest.approx(mean_latency_ms(exact), rel=0.05)
        assert row["offloads"] == 4000 and row["mean_benign_ms_ci95"] > 0 and note in summary
    row, _, summary = replayed(tmp_path, text, spread_times=False)
    assert row["mean_benign_ms"] == pytest.approx(mean_latency_ms(whole), rel=1e-4)
    assert "latency is overstated" in summary


def test_a_long_log_gets_fewer_seeds_and_says_so(tmp_path):
    log, flags = "time_s\n0\n1\n2\n", {"service_cv": 0.5}
    row, _, summary = replayed(tmp_path, log, seeds=9, max_replayed=10, **flags)
    assert row == replayed(tmp_path, log, seeds=3, **flags)[0] and "3 of 9 seeds" in summary


def test_a_few_round_times_are_meant_exactly(tmp_path):
    _, requests, _ = replayed(tmp_path, "time_s\n0\n0\n1\n")
    assert requests.wait_ms.tolist() == [0, 25, 0]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ('time_s,note\n0,ok\n1,"5 inch\n2,ok\n', {}, "line 3: a quote opens"),
        ('time_s,note,n\n0,"5 inch,1\n1,ok,1\n2,7",1\n3,ok,1\n', {}, "line 2: a quote opens"),
        ('time_s,note,n\n0,ok,1\n1,"5 inch,1\n2,ok,1\n', {}, "line 3: a quote opens"),
        ("timestamp\n0\n15\n", {}, "pass --time_unit"),
        ("time\n01/02/2024 10:00\n", {}, "line 2: .* --time_format"),
        ("time_s\n1700000000\n0\n1700000001\n", {}, "line 3: '0' is over 30 years"),
        ("time_s\n0\n", {"source_column": "who"}, "needs one column named who"),
        ("time_s\n0\n", {"time_unit": "h"}, "--time_unit must be one of"),
        ("time_s,tier\n0,gold\n", {"trusted_values": "gild"}, "has no tier 'gild': gold"),
        ("time_s,path\n0,/a\n", {"only_rows": "path=/b"}, "no row left with path=/b"),
        ('{"ts": 1700000000}\n{"ts": 17', {}, "line 2 is not one whole JSON object"),
        ("Concurrency,Inferences/Second\n1,160\n", {}, "needs a column of arrival times"),
        ("time_s,service_ms\n", {}, "no rows"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(tmp_path, text, flags, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text, **flags)


def test_the_help_lists_the_flags_for_a_log():
    printed = processes.run([*processes.OFFGATE, "simulate", "--help"], check=True).stdout
    assert "--time_format" in printed.partition("A log to replay:")[2]


def test_a_flag_for_a_log_needs_one():
    with pytest.raises(ValueError, match="--time_unit describes a log"):
        simulate.run(simulate.Config(time_unit="ms"))


def test_overwriting_leaves_only_this_runs_files_and_the_users(tmp_path):
    out, log = tmp_path / "out", "time_s\n0\n1\n2\n"
    replayed(tmp_path, log, policy="none,be,priority", out=out)
    (out / "requests_mine.csv").write_text("mine")
    replayed(tmp_path, log, trace=out / "requests_priority.csv", out=out, overwrite=True)
    left = {path.name for path in out.glob("requests*")}
    assert left == {"requests.csv", "requests_mine.csv", "requests_priority.csv"}
