import os

import numpy as np
import pandas as pd
import pytest

from experiments import attack, calibrate
from experiments.classifiers.cascades import load_model
from experiments.classifiers.scores import read_labels, read_logits
from experiments.cloud.service_times import read_service_times
from experiments.common.checks import parse_epsilon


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
        ("service_s\n0.027\n", "named service_ms, but has service_s"),
        ("batch_size\n1\n", "named service_ms"),
        ("batch_size,service_ms\n2,30\n", "batch_size of 1"),
        ("a,b\n1,2\n", "needs one column named service_ms"),
    ],
)
def test_bad_service_times_name_their_cause(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_service_times(tmp_path / "t.csv")


def test_every_form_of_the_same_scores_routes_alike(tmp_path):
    logits = np.random.default_rng(0).normal(0, 2, (200, 4))
    logits[:20, 0] = -800  # Its probability is exactly 0.
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.save(tmp_path / "logits.npy", logits)
    np.save(tmp_path / "percent.npy", 100 * probabilities)
    np.save(tmp_path / "log.npy", np.where(probabilities > 0, logits, -np.inf))
    pd.DataFrame(probabilities).to_csv(tmp_path / "indexed.csv")
    pd.DataFrame(probabilities).to_csv(tmp_path / "numbered.csv", index=False)
    pd.DataFrame(probabilities, columns=list("abcd")).to_csv(
        tmp_path / "eu.csv", sep=";", decimal=",", index=False
    )
    pd.DataFrame(logits, columns=list("abcd")).assign(file="x.png").to_csv(tmp_path / "named.csv")
    warm = np.sort(np.exp(logits / 2) / np.exp(logits / 2).sum(1, keepdims=True))
    for path in tmp_path.iterdir():
        (row,) = calibrate.run(calibrate.Config(scores=path, temperature=2.0, threshold=0.3)).rows
        assert row["offload_rate"] == pytest.approx(np.mean(warm[:, -1] - warm[:, -2] <= 0.3)), path


def test_bad_scores_and_labels_name_their_cause(tmp_path):
    path = tmp_path / "x.npy"
    for array, read, cause in [
        ([[0.5, 0.5], [0.2, 0.1]], read_logits, "row 2 does not sum to 1"),
        ([[1, np.nan]], read_logits, "row 1 holds NaN"),
        ([{}], read_logits, "not a NumPy array of numbers"),
        ([["1", "2"]], read_logits, "not a NumPy array of numbers"),
        ([[1j, 2]], read_logits, "it holds complex"),
        ([0, 3], lambda p: read_labels(p, 3), "row 2 is not a class number"),
    ]:
        np.save(path, np.array(array))
        with pytest.raises(ValueError, match=cause):
            read(path)


def test_a_class_without_scores_is_not_dropped(tmp_path):
    (tmp_path / "x.csv").write_text("cat,dog,bird\n1,,3\n4,,6\n")
    with pytest.raises(ValueError, match="line 2: '' is not a number"):
        read_logits(tmp_path / "x.csv")


def test_a_header_that_promises_too_much_and_a_file_too_large_are_refused_unread(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**4)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="not a NumPy array"):
        read_logits(tmp_path / "x.npy")
    os.truncate(tmp_path / "x.npy", 2**30 + 1)
    with pytest.raises(ValueError, match="limit of 1 GiB"):
        read_logits(tmp_path / "x.npy")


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
