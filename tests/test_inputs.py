import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments import attack, energy
from experiments.classifiers.cascades import load_model
from experiments.cloud.service_times import read_service_times, read_with_notes
from experiments.common.checks import parse_epsilon
from experiments.storage.sheet_files import read_sheet


@pytest.mark.parametrize(
    "text",
    [
        "service_ms\n27.5\n30\n",
        "27.5\n30",
        "\ufeffService (ms)\r\n\r\n 27.5 \r\n30\r\n\r\n",
        "service_ms\n27,5\n30\n",
        "Timings of 2 runs\n\nbatch;Service_MS\n1;27,5\n;\n1;30\n",
        'Timings,,\nhost,service_ms,\n"a, b",27.5,\nc,3e1,\n',
        ",service_ms\n0,27.5\n1,30\n",
        "service_s\n0.0275\n0.03\n",
        "service_ms,\n27.5,\n30,\n",
        "27.5;\n30;\n",
        "# service_ms\n27.5\n30\n",
        ",0\n0,27.5\n1,30\n",
        "service_ms\r27.5\r30\r",
        "n\tservice_ms\n1\t27.5\n2\t30\n",
    ],
)
def test_service_times_as_people_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_service_times(tmp_path / "t.csv")[1].tolist() == [27.5, 30]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ("service_ms\n27\nslow\n", "line 3: 'slow' is not a number"),
        ("service_ms\nslow\n27\n", "line 2: 'slow' is not a number"),
        ("service_ms\n27\n-1\n", "line 3: '-1' is not a time"),
        ("n;service_ms\n1;1,234\n", "ambiguous"),
        ("n;service_ms\n1;2,5\n2;1.234\n", "line 3: '1.234' is ambiguous"),
        ("service_time\n0.027\n", "named service_ms, .* but has service_time"),
        ("service_ms\n1\n2\n3\n4\n5\n15\n", "line 7 is the total"),
        ("n,service_ms\n1,5\n2,5,5\n", "line 3: 3 values where others have 2"),
        ("service_ms,ServiceMs\n1,2\n", "more than one column"),
        ("batch_size\n1\n", "named service_ms"),
        ("batch_size,service_ms\n2,30\n", "batch_size of 1"),
        ("a,b\n1,2\n", "needs one column named service_ms"),
    ],
)
def test_bad_service_times_name_their_cause(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_service_times(tmp_path / "t.csv")


@pytest.mark.parametrize("batch", ["batch_size", "BatchSize", "batch"])
@pytest.mark.parametrize(("heading", "scale"), [("ServiceMs", 1), ("Service time (µs)", 1000)])
def test_service_times_under_other_names(tmp_path, batch, heading, scale):
    rows = f"1,{27 * scale},a\n16,{210 * scale},a\n1,{29 * scale},b\n"
    (tmp_path / "t.csv").write_text(f"{batch},{heading},host\n{rows}", encoding="utf-8")
    times, notes = read_with_notes(tmp_path / "t.csv")
    assert {size: each.tolist() for size, each in times.items()} == {1: [27, 29], 16: [210]}
    assert notes[-1] == "t.csv: not used: host."


def test_perf_analyzers_report_gives_the_compute_time_at_the_lowest_load(tmp_path):
    (tmp_path / "t.csv").write_text(
        "Concurrency,Inferences/Second,Server Queue,Server Compute Input,Server Compute Infer,"
        "Server Compute Output,p99 latency\n"
        "8,400,9000,300,9000,90,25000\n1,120,30,200,6700,100,9000\n"
    )
    times, notes = read_with_notes(tmp_path / "t.csv")
    assert times[1].tolist() == [7] and "1 other rows are not used" in notes[1]


CELLS = st.text('ab ,;"\n\té', min_size=1, max_size=6).map(lambda text: f"x{text}x")


@given(
    st.lists(st.tuples(CELLS, st.floats(-1e9, 1e9)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "A title\n\n", "\ufeff"]),
)
def test_what_pythons_csv_module_writes_is_read_back(tmp_path_factory, rows, mark, end, above):
    # Lines within a cell that look like rows are refused, as a quote that was left open.
    rows = [(text.replace(mark, "") if "\n" in text else text, number) for text, number in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=mark, lineterminator=end).writerows([("name", "size"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes((above + text.getvalue()).encode())
    sheet = read_sheet(path, ["name", "size"])
    assert list(zip(sheet.texts(0), sheet.numbers(1), strict=True)) == rows
    assert sheet.lines[-1] == (above + text.getvalue()).count("\n") - rows[-1][0].count("\n")


def test_lines_that_are_no_rows_are_counted_and_errors_keep_their_line(tmp_path):
    (tmp_path / "t.csv").write_text(
        'Run 4\na,b\n"x\ny",1\n\n# paused, twice, here\nz\nw,2,\nTotal,3\n'
    )
    sheet = read_sheet(tmp_path / "t.csv", ["a", "b"])
    assert (sheet.texts(0), sheet.lines.tolist()) == (["x\ny", "z", "w"], [3, 7, 8])
    assert "2 lines of titles or comments" in sheet.notes[0] and "line 9" in sheet.notes[1]
    with pytest.raises(ValueError, match="line 7: '' is not a number"):
        sheet.numbers(1)


def test_a_table_too_large_is_refused_also_when_it_is_compressed(tmp_path, monkeypatch):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"service_ms\n" + b"5\n" * 2**19))
    assert len(read_sheet(tmp_path / "t.csv.gz")) == 2**19
    monkeypatch.setattr("experiments.storage.sheet_files.MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match="limit of 1 MiB"):
        read_sheet(tmp_path / "t.csv.gz")


def test_a_table_of_quality_accounts_for_what_it_does_not_use(tmp_path):
    (tmp_path / "q.csv").write_text("Detector,Bits,ROC AUC,who\nLite,8,0.9,me\nd1,8,0.8,me\n")
    config = energy.Config(detector="lite", grid="bits=8,16", quality=tmp_path / "q.csv")
    assert energy.run(config).summary[-2:] == [
        "q.csv: not used: who.",
        "1 rows of --quality are for designs outside the grid.",
    ]


def test_budgets():
    assert [parse_epsilon(x) for x in ("8/255", "0.5 / 255", "0.03", 0.03)] == [
        8 / 255,
        0.5 / 255,
        0.03,
        0.03,
    ]
    for bad in ("8", "-1/255", "1/0", "eight", "nan"):
        with pytest.raises(ValueError, match="--epsilon"):
            parse_epsilon(bad)


def test_class_names_come_from_text_or_a_file_that_holds_some(tmp_path):
    def names(content):
        (tmp_path / "names").write_bytes(content)
        config = attack.Config(classes=str(tmp_path / "names"))
        return load_model(config, "", np.negative).class_names

    assert names(b"cat, tabby\r\n\r\ndog\r\n") == ("cat, tabby", "dog")
    assert names(b"cat; dog\n") == ("cat", "dog")
    for content, cause in ((b"\n", "holds no class names"), (b"caf\xe9", "not a text file")):
        with pytest.raises(ValueError, match=cause):
            names(content)
