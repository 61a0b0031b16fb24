"""Saved scores and labels in the forms that people have them, against SciPy's arithmetic."""

import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from experiments import calibrate
from experiments.classifiers.scores import read_saved

RNG = np.random.default_rng(0)
NAMES = ["ant", "bee", "cat", "dog"]
LOGITS = RNG.normal(0, 2.5, (200, 4))
P = softmax(LOGITS, 1)
LABELS = (LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(1)
FILES = [f"img{n}.jpg" for n in range(200)]
SHUFFLED = RNG.permutation(200)
EXTRAS = {
    "Unnamed: 0": np.arange(200),
    "image_id": 1000 + SHUFFLED,
    "PredictedClass": P.argmax(1),
    "y_true": LABELS,
    "confidence": P.max(1),
    "camera": RNG.integers(0, 9, 200),
    "lens": 1.5,
    "correct": P.argmax(1) == LABELS,
    "file": FILES,
}


def saved(folder, name, table, **options):
    if isinstance(table, np.ndarray):
        np.save(folder / f"{name}.npy", table)
        return folder / f"{name}.npy"
    table.to_csv(folder / f"{name}.csv", **{"index": False} | options)
    return folder / f"{name}.csv"


def assert_is_p(logits, tolerance=1e-5):
    np.testing.assert_allclose(softmax(logits, 1), P, atol=tolerance)


@given(
    st.sampled_from([LOGITS, P, 100 * P, np.log(P)]),
    st.lists(st.sampled_from(sorted(EXTRAS)), unique=True, max_size=4),
    st.sampled_from([NAMES, range(4), [f"p{n}" for n in range(4)]]),
    st.sampled_from([{}, {"index": True}, {"sep": ";", "decimal": ","}]),
    st.data(),
)
def test_only_class_columns_are_classes(tmp_path_factory, scores, extras, headings, options, data):
    table = pd.DataFrame(scores, columns=headings)
    for name in extras:
        table.insert(data.draw(st.integers(0, table.shape[1])), name, EXTRAS[name])
    found = read_saved(saved(tmp_path_factory.getbasetemp(), "drawn", table, **options))
    assert_is_p(found.logits)
    assert (found.labels is not None) == ("y_true" in extras)
    assert all(x in " ".join(found.notes) for x in {*extras} - {"y_true", "file", "image_id"})


def test_a_column_that_may_or_may_not_be_a_class_is_refused(tmp_path):
    top = pd.DataFrame({name: EXTRAS[name] for name in ("PredictedClass", "confidence")})
    with pytest.raises(ValueError, match="needs a column for each class, but has Predicted"):
        read_saved(saved(tmp_path, "a", top))
    with pytest.raises(ValueError, match="has blank beside its numbered classes"):
        read_saved(saved(tmp_path, "a", pd.DataFrame(LOGITS, columns=[0, 1, 2, "blank"])))


def test_classes_may_have_the_names_of_other_columns_and_others_any_name(tmp_path):
    table = pd.DataFrame(P, columns=["label", "margin", "file", "dog"])
    assert_is_p(read_saved(saved(tmp_path, "a", table)).logits)
    table = pd.DataFrame(P, columns=NAMES).assign(blur=RNG.random(200))
    assert_is_p(read_saved(saved(tmp_path, "a", table)).logits)
    assert_is_p(read_saved(saved(tmp_path, "a", np.c_[SHUFFLED, P])).logits)
    backwards = pd.DataFrame(LOGITS).add_prefix("logit_").iloc[:, ::-1].assign(blur=0.5)
    assert_is_p(read_saved(saved(tmp_path, "a", backwards)).logits)


@pytest.mark.parametrize(
    ("scores", "tolerance"),
    [
        (37 * P, 1e-5),
        (P.astype(np.float16), 1e-3),
        (P.round(2), 0.02),
        ((100 * P).round().astype(int), 0.02),
        ((255 * P).round().astype(np.uint8), 0.01),
        (np.minimum((256 * P).round() - 128, 127).astype(np.int8), 0.01),
        (LOGITS + 25, 1e-5),
        (LOGITS - LOGITS.mean(1, keepdims=True) + 20, 1e-5),
        (LOGITS[:, None, :], 1e-5),
    ],
)
def test_probabilities_are_told_from_logits_at_any_scale(tmp_path, scores, tolerance):
    assert_is_p(read_saved(saved(tmp_path, "a", scores)).logits, tolerance)


@pytest.mark.parametrize("column", [softmax(LOGITS[:, :2], 1)[:, 1], LOGITS[:, 1] - LOGITS[:, 0]])
def test_one_output_is_class_1_of_two(tmp_path, column):
    logits = read_saved(saved(tmp_path, "a", column)).logits
    np.testing.assert_allclose(softmax(logits, 1), softmax(LOGITS[:, :2], 1), atol=1e-5)


@pytest.mark.parametrize("title", ["Total", None])
def test_a_row_of_totals_is_left_out_and_named(tmp_path, title):
    table = pd.DataFrame(np.vstack([P, P.sum(0)]), index=[*FILES, title], columns=NAMES)
    found = read_saved(saved(tmp_path, "a", table, index=bool(title)))
    assert_is_p(found.logits)
    assert "holds totals" in found.notes[1]


WORDS = np.array(NAMES)[LABELS]
BY_FILE = pd.DataFrame({"File": FILES, "Class": WORDS}).iloc[SHUFFLED]


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (LABELS[:, None].astype(float), {}),
        (WORDS, {}),
        (np.eye(4)[LABELS], {}),
        (pd.Series(LABELS), {}),
        (pd.Series(LABELS), {"header": False, "float_format": "%.18e"}),
        (pd.Series(LABELS, index=SHUFFLED), {"index": True}),
        (pd.Series(WORDS, name="Species").str.upper(), {}),
        (pd.Series(WORDS), {"header": False}),
        (pd.get_dummies(WORDS, dtype=int).iloc[:, ::-1], {}),
        (BY_FILE, {}),
        (BY_FILE.iloc[:, ::-1], {}),
        (BY_FILE, {"header": False}),
        (BY_FILE.assign(File=BY_FILE.File.str.removesuffix(".jpg")), {}),
        (BY_FILE.assign(File="C:\\photos\\" + BY_FILE.File, Class=LABELS[SHUFFLED]), {}),
    ],
)
def test_labels_as_people_save_them(tmp_path, labels, options):
    scores = pd.DataFrame(P, columns=NAMES).add_prefix("prob_").assign(file=FILES)
    found = read_saved(saved(tmp_path, "s", scores), None, saved(tmp_path, "y", labels, **options))
    np.testing.assert_array_equal(found.labels, LABELS)


def test_a_cloud_file_is_joined_by_its_images_and_classes(tmp_path):
    edge = pd.DataFrame(P, index=FILES, columns=NAMES)
    cloud = pd.concat([edge.iloc[SHUFFLED, ::-1], edge[:3].rename(index=str.upper)])
    paths = [saved(tmp_path, name, x, index=True) for name, x in (("e", edge), ("c", cloud))]
    found = read_saved(*paths)
    assert_is_p(found.cloud_logits)
    assert "3 rows of other images are left out" in " ".join(found.notes)
    with pytest.raises(ValueError, match="differ in their classes: dog, fox"):
        read_saved(paths[0], saved(tmp_path, "c", edge.rename(columns={"dog": "fox"})))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (LABELS + 1, "'4' of image . is not a class number from 0 to 3"),
        (LABELS - 1, "is not a class number"),
        (LABELS[1:], "has 199 rows, but --scores calls for 200"),
        (BY_FILE[1:], f"lacks 1 of the images .* such as '{BY_FILE.File.iloc[0]}'"),
        (pd.concat([BY_FILE, BY_FILE[:1]]), "2 times"),
        (BY_FILE.replace("dog", "fox"), "'fox' of image .* is not a class in the header"),
        (pd.DataFrame({"a": LABELS + 2, "b": LABELS}), "needs a column named label"),
    ],
)
def test_labels_that_do_not_fit_are_refused_by_name(tmp_path, labels, cause):
    scores = saved(tmp_path, "s", pd.DataFrame(P, columns=NAMES).assign(file=FILES))
    with pytest.raises(ValueError, match=cause):
        read_saved(scores, None, saved(tmp_path, "y", labels))


def test_a_guessed_order_is_stated_and_a_wrong_one_shows(tmp_path):
    scores = saved(tmp_path, "s", P)
    found = read_saved(scores, None, saved(tmp_path, "y", WORDS))
    assert (found.labels == LABELS).all() and "sorted order: ant, bee" in found.notes[-1]
    notes = read_saved(scores, None, saved(tmp_path, "y", LABELS[SHUFFLED])).notes
    assert "no more accurate than chance" in notes[-1]


def test_a_calibration_that_makes_things_worse_says_so_first(tmp_path):
    flags = {"labels": saved(tmp_path, "y", LABELS), "threshold": 0.5}
    worse = calibrate.run(calibrate.Config(scores=saved(tmp_path, "s", P), temperature=9, **flags))
    assert worse.rows[0]["ece_got_worse"] and "error worse" in worse.summary[0]
    better = calibrate.run(calibrate.Config(scores=saved(tmp_path, "s", 4 * LOGITS), **flags))
    assert better.rows[0]["ece_got_worse"] is False


def test_rounded_probabilities_give_the_full_figures_or_are_refused(tmp_path, data_dir):
    scores = np.load(data_dir / "edgeboost/mobnetv3smalluncal_cifar100_predictions.npy")[:1000]
    labels = saved(tmp_path, "y", np.load(data_dir / "edgeboost/cifar_test_labels.npy")[:1000])

    def figures(layout, **flags):
        np.savetxt(tmp_path / "s.csv", scores, layout, ",")
        config = calibrate.Config(scores=tmp_path / "s.csv", labels=labels, threshold=0.72, **flags)
        (row,) = calibrate.run(config).rows
        return row["temperature"], row["offload_rate"]

    assert figures("%.8f") == pytest.approx(figures("%.9e"), abs=0.01)
    assert figures("%.4f", temperature=1.0) == figures("%.9e", temperature=1.0)
    for flags in ({}, {"temperature": 2.0}):
        with pytest.raises(ValueError, match=r"rounded to steps of 0\.0001"):
            figures("%.4f", **flags)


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


def test_bad_scores_name_their_cause(tmp_path):
    path = tmp_path / "x.npy"
    for array, cause in [
        ([[0.5, 0.5], [0.2, 0.1]], "row 2 does not sum to 1"),
        ([[1, np.nan]], "row 1 holds NaN"),
        ([[0.5, 0.5], [0.5, 0.5], [np.inf, 0]], "row 3 holds NaN or infinity"),
        ([{}], "not a NumPy array of numbers"),
        ([["1", "2"]], "not a NumPy array of numbers"),
        ([[1j, 2]], "it holds complex"),
        ([[50, 50], [70, 30], [20, 30]], "row 3 does not sum to 100"),
        ([1, 0, 2], "must have a column for each class"),
        (np.ones((2, 3, 4)), r"must be \[images, classes\]"),
    ]:
        np.save(path, np.array(array))
        with pytest.raises(ValueError, match=cause):
            read_saved(path)


def test_a_class_without_scores_is_not_dropped(tmp_path):
    (tmp_path / "x.csv").write_text("cat,dog,bird\n1,,3\n4,,6\n")
    with pytest.raises(ValueError, match="line 2: '' is not a number"):
        read_saved(tmp_path / "x.csv")


def test_a_header_that_promises_too_much_and_a_file_too_large_are_refused_unread(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**4)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="not a NumPy array"):
        read_saved(tmp_path / "x.npy")
    os.truncate(tmp_path / "x.npy", 2**30 + 1)
    with pytest.raises(ValueError, match="limit of 1 GiB"):
        read_saved(tmp_path / "x.npy")
