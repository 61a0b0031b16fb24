"""Every guess about a model is confirmed on the images, or refused with the flag that mends it."""

import dataclasses
import json

import jax
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy import special
from toy_models import COLOURS, NAMES, by_colour, nearest, pictures

from experiments import attack, classifiers
from experiments.attackers.targets import load_target
from experiments.classifiers import cascades, class_lists, imagenet, outputs

pytestmark = pytest.mark.usefixtures("quick_compilation")
IMAGENET = {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}
NORMALISED = (COLOURS - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return pictures(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.onnx"


def door(model, images, gradients=False, **flags):
    """The accuracy, the logits and what is said of a model, as `offgate attack` loads it."""
    config = attack.Config(model=model, images=images, threshold=0.5, **flags)
    target = load_target(config, held_out=False, gradients=gradients)
    logits = target.model.logits(target.pictures.images)
    return np.mean(logits.argmax(1) == target.labels), logits, " ".join(target.notes)


GREYS = np.float32([[0.2], [0.4], [0.6], [0.8]])


@pytest.mark.parametrize(
    ("takes", "before", "centres"),
    [
        ("float[N, 1, 16, 16]", "h = Identity(x)", GREYS),
        ("float[1, 16, 16]", "a = Constant <value_ints = [1]> () h = Unsqueeze(x, a)", GREYS),
        ("float[N, 3, 16, 24]", "h = Identity(x)", GREYS.repeat(3, 1)),
        ("float[4, 24, 16, 3]", "h = Transpose <perm = [0, 3, 1, 2]> (x)", GREYS.repeat(3, 1)),
        ("uint8[N, 3, 16, 16]", "h = Cast <to = 1> (x)", 255 * GREYS.repeat(3, 1)),
        ("int8[N, 3, 16, 16]", "h = Cast <to = 1> (x)", 255 * GREYS.repeat(3, 1) - 128),
        ("float16[N, 3, 16, 16]", "h = Cast <to = 1> (x)", GREYS.repeat(3, 1)),
        (
            "float[N, 3, 16, 16]",
            "s = Constant <value_ints = [1, 3, 16, 16]> () h = Reshape(x, s)",
            GREYS.repeat(3, 1),
        ),
    ],
)
def test_any_usual_input_is_fed(file, tmp_path, takes, before, centres):
    by_colour(file, before, takes=takes, weights=nearest(centres, 10 / np.ptp(centres) ** 2))
    accuracy, _, said = door(file, pictures(tmp_path / "in", colours=GREYS, each=3), gradients=True)
    assert accuracy == 1 and "imported graph" in said


@pytest.mark.parametrize(
    "after",
    [
        "p = Softmax(z) s = Constant <value_ints = [-1, 4]> () y = Reshape(p, s)",
        "a = Cast <to = 10> (z) p = Softmax(a) y = Cast <to = 1> (p)",
        "e = Exp(z) a = Constant <value_ints = [1]> () t = ReduceSum(e, a) y = Div(e, t)",
        "p = Softmax(z) n = Constant <value_float = 100.0> () y = Mul(p, n)",
        "y = LogSoftmax(z)",
    ],
)
def test_probabilities_are_told_by_their_values(file, folder, tmp_path, after):
    weights = nearest(COLOURS, 5)
    _, expected, _ = door(by_colour(tmp_path / "plain.onnx", weights=weights), folder)
    _, found, _ = door(by_colour(file, after=after, weights=weights), folder, gradients=True)
    np.testing.assert_allclose(*(special.softmax(x, 1) for x in (found, expected)), atol=3e-3)


def test_rounded_probabilities_keep_the_two_that_a_gate_reads():
    exact = special.softmax(np.random.default_rng(0).normal(0, 3, (50, 1000)), axis=1)
    rounded = np.float32(np.round(256 * exact) / 256)
    assert outputs.kind_of(rounded) == "probabilities" and rounded.sum(1).min() < 0.9
    found = special.softmax(outputs.to_logits(rounded, "probabilities"), axis=1)
    np.testing.assert_allclose(np.sort(found)[:, -2:], np.sort(rounded)[:, -2:], atol=1e-4)


@pytest.mark.parametrize("after", ["y = MatMul(z, d)", "one = MatMul(z, d) y = Sigmoid(one)"])
def test_one_output_is_the_second_of_two_classes(file, tmp_path, after):
    two = nearest(COLOURS[:2], 10)
    folder = pictures(tmp_path / "in", ["bad", "good"], COLOURS[:2])
    _, pair, _ = door(by_colour(tmp_path / "two.onnx", weights=two), folder)
    by_colour(file, after=after, weights=two | {"d": np.float32([[-1], [1]])})
    accuracy, logits, _ = door(file, folder, gradients=True)
    assert accuracy == 1
    np.testing.assert_allclose(logits, pair - pair[:, :1], atol=1e-3)


def test_scores_that_are_neither_need_a_flag_and_a_function_is_read_too(file, folder):
    by_colour(file, after="y = Sigmoid(z)")
    with pytest.raises(ValueError, match=r"do not sum to 1; .* --edge_output_kind"):
        cascades.prepare(cascades.ModelsConfig(images=folder, edge_model=file, cloud_model=file), 0)
    assert "gives logits" in door(file, folder, output_kind="logits")[2]
    dense = nearest(COLOURS)
    _, found, _ = door(lambda x: jax.nn.softmax(x.mean((1, 2)) @ dense["w"].T + dense["c"]), folder)
    assert special.softmax(found, 1).max(1).min() > 0.9


def test_the_output_is_chosen_by_name_and_stated(file, folder):
    after = "features = Identity(f) logits = Identity(z) best = ArgMax(z)"
    by_colour(file, after=after, gives="int64[?, ?] best, float[?, 3] features, float[?, 4] logits")
    accuracy, _, said = door(file, folder)
    assert accuracy == 1 == door(file, folder, output="2")[0]
    assert "in the output logits, of best, features, logits" in said
    with pytest.raises(ValueError, match="has 3 outputs, but there are 4 class names"):
        door(file, folder, output="features")
    with pytest.raises(
        ValueError, match="no scores in an output best; choose from features, logits"
    ):
        door(file, folder, output="best")


def test_names_in_the_file_are_used(file, folder, tmp_path):
    by_colour(file, metadata={"names": str(dict(enumerate(NAMES)))})
    accuracy, _, said = door(file, pictures(tmp_path / "some", NAMES[1::2], COLOURS[1::2]))
    assert accuracy == 1 and "assumed" not in said
    with pytest.raises(ValueError, match="the class 'eel', which the model does not know"):
        door(file, pictures(tmp_path / "other", [*NAMES[:3], "eel"]))


@pytest.mark.parametrize("names", [["1", "2", "5", "20"], ["ant", "Bee", "cat", "dog"]])
def test_an_assumed_order_is_stated_and_checked(file, tmp_path, names):
    accuracy, _, said = door(by_colour(file), pictures(tmp_path / "natural", names))
    assert accuracy == 1 and "assumed to be the images', in natural order" in said
    swapped = pictures(tmp_path / "swapped", [names[0], names[3], names[2], names[1]])
    with pytest.raises(ValueError, match=r"50\.0% .* 100\.0% in another order .* --classes"):
        door(file, swapped)
    assert "Warning: the model is right on 50.0%" in door(file, swapped, warn_only=True)[2]


def test_classes_match_one_to_one_by_name_or_wordnet_id():
    """The places are those in torchvision's list of ImageNet's classes."""
    with_ids = imagenet.class_names(1000)
    short = [name.partition(" ")[2].partition(" (")[0] for name in with_ids]
    folders = ["n03126707", "n02012849", "Goldfish", "n01440764_tench", "Felis concolor"]
    for known in (with_ids, short, [name[:9] for name in with_ids]):
        assert classifiers.class_positions(folders, known).tolist() == [517, 134, 1, 0, 286]
    assert classifiers.class_positions(short, imagenet.class_names(1001))[517] == 518
    assert classifiers.class_positions(["n01443537"], ["cat", "goldfish"]) == 1
    for wanted, known, cause in [
        (["crane"], short, "could be number 134 .* or number 517"),
        (["Cat"], ["cat", "CAT"], "could be number 0"),
        (["goldfish", "n01443537"], short, "are both 'goldfish'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            classifiers.class_positions(wanted, known)


def test_class_lists_come_in_any_usual_form():
    for listed in (["a", "b, c"], {"1": "b, c", "0": "a"}, {"b, c": 1, "a": 0}):
        assert (
            class_lists.parse(json.dumps(listed))
            == class_lists.parse(repr(listed))
            == ("a", "b, c")
        )
    assert class_lists.parse('{"0": ["n01440764", "tench"]}') == ("n01440764 tench",)


def test_imagenets_order_is_assumed_and_a_background_class_is_allowed(file, tmp_path):
    centres = np.full((1001, 3), 2, np.float32)
    centres[[1, 2, 135, 518]] = COLOURS
    folder = pictures(tmp_path / "in", ["n01440764", "n01443537", "n02012849", "n03126707"])
    edge = by_colour(file, weights=nearest(centres))
    cloud = by_colour(tmp_path / "cloud.onnx", weights=nearest(centres[1:]))
    config = cascades.ModelsConfig(images=folder, edge_model=edge, cloud_model=cloud)
    dataset, *models, facts = cascades.prepare(config, 0)
    assert "assumed to be ImageNet's" in facts["edge_input"] and set(dataset.test.labels) <= {
        1,
        2,
        135,
        518,
    }
    for model in models:
        np.testing.assert_array_equal(
            model.logits(dataset.test.images).argmax(1), dataset.test.labels
        )


def test_with_labels_a_better_recipe_is_named(file, folder):
    caffe = {"mean": "0.4076,0.4579,0.485", "std": "0.00392157"}
    by_colour(file, weights=nearest(255 * COLOURS[:, ::-1] - [104, 117, 124], 30 / 255**2))
    with pytest.raises(ValueError, match=r"right on 50\.0% .* --bgr it is right on 100\.0%"):
        door(file, folder, **caffe)
    assert door(file, folder, gradients=True, bgr=True, **caffe)[0] == 1
    with pytest.raises(ValueError, match="--mean is for pixels from 0 to 1"):
        door(file, folder, mean="104,117,124")


def test_without_labels_a_wrong_scale_stops_but_one_class_does_not(file, tmp_path):
    mixed = pictures(tmp_path / "mixed", [""] * 4, each=6)
    by_colour(file, weights=nearest(255 * COLOURS, 30 / 255**2))
    with pytest.raises(ValueError, match=r"answers most images alike, .*--std=0\.00392157"):
        door(file, mixed)
    door(file, mixed, std="0.00392157")
    door(file, pictures(tmp_path / "one", [""], COLOURS[:1]), std="0.00392157")
    with pytest.raises(ValueError, match=r"logits lie [\d,]+ apart"):
        door(by_colour(tmp_path / "unit.onnx"), mixed, std="0.00392157")


def test_without_labels_a_quantised_input_or_the_other_model_shows_a_wrong_recipe(file, tmp_path):
    mixed = pictures(tmp_path / "mixed", [""] * 4)
    levels = {"s": np.float32((2.64 + 2.118) / 255), "o": np.uint8(114)}
    before = "q = QuantizeLinear(x, s, o) h = DequantizeLinear(q, s, o)"
    by_colour(file, before, weights=nearest(NORMALISED, 2) | levels)
    with pytest.raises(ValueError, match=r"from -2\.13 to 2\.63, .* fits --mean=0\.485,0\.456"):
        door(file, mixed)
    door(file, mixed, **IMAGENET)
    bgr = by_colour(tmp_path / "bgr.onnx", weights=nearest(COLOURS[:, ::-1]))
    dense = nearest(COLOURS)
    config = cascades.ModelsConfig(
        images=mixed,
        edge_model=bgr,
        cloud_model=lambda x: x.mean((1, 2)) @ dense["w"].T + dense["c"],
    )
    with pytest.raises(ValueError, match=r"agree on \d\d% .* 100% with .*--edge_bgr"):
        cascades.prepare(config, 0)
    cascades.prepare(dataclasses.replace(config, edge_bgr=True), 0)


def test_gradients_must_fit_the_runtime_and_only_some_attacks_need_them(file, folder, tmp_path):
    by_colour(file, "a = Asinh(x) h = Sinh(a)")
    assert door(file, folder)[0] == 1
    with pytest.raises(ValueError, match=r"unsupported operators: Asinh, Sinh; .* --twin"):
        door(file, folder, gradients=True)
    twin = by_colour(tmp_path / "twin.onnx")
    assert "from its twin, whose logits are 0.00% off" in door(file, folder, True, twin=twin)[2]
    stranger = by_colour(tmp_path / "stranger.onnx", weights=nearest(COLOURS[::-1]))
    with pytest.raises(ValueError, match="no gradients to trust: they would come from its twin"):
        door(file, folder, gradients=True, twin=stranger)


def by_hand(path, picture, size, box=None):
    pixels = np.asarray(picture.resize(size, Image.Resampling.BILINEAR).crop(box), np.float32) / 255
    return onnxruntime.InferenceSession(path).run(None, {"x": pixels.transpose(2, 0, 1)[None]})[0][
        0
    ]


def test_a_stated_crop_is_made_even_of_a_picture_at_size(file, folder):
    first = Image.open(folder / "ant/0-0.png")
    _, logits, said = door(by_colour(file), folder, crop_fraction=0.8)
    np.testing.assert_allclose(logits[0], by_hand(file, first, (20, 20), (2, 2, 18, 18)), atol=1e-5)
    assert "resized to 20x20 (bilinear) and cut to the middle 16x16" in said
    assert "16x16 pixels, neither resized nor cut" in door(file, folder)[2]


@pytest.mark.parametrize("stretching", ["edge", "cloud"])
def test_each_model_sees_the_files_through_its_own_transform(file, tmp_path, stretching):
    rng, folder, expected = np.random.default_rng(0), tmp_path / "in", {"edge": [], "cloud": []}
    folder.mkdir()
    by_colour(file)
    for n in range(60):
        height, width = 30, int(rng.integers(31, 70))
        blocks = Image.fromarray(rng.integers(0, 256, (2, 4, 3), np.uint8)).resize((width, height))
        blocks.save(folder / f"{n}.png")
        wide = 19 * width // height  # torchvision's Resize(19) and CenterCrop(16).
        left = round((wide - 16) / 2)
        views = ((16, 16),), ((wide, 19), (left, 2, left + 16, 18))
        for role, found in expected.items():
            found.append(by_hand(file, blocks, *views[role != stretching]))
    other = "cloud" if stretching == "edge" else "edge"
    flags = {f"{stretching}_stretch": True, f"{other}_crop_fraction": 0.84}
    config = cascades.ModelsConfig(images=folder, edge_model=file, cloud_model=file, **flags)
    dataset, *models, facts = cascades.prepare(config, 0)
    images = np.concatenate(
        [split.images for split in (dataset.train, dataset.validation, dataset.test)]
    )
    for model, found in zip(models, expected.values(), strict=True):
        np.testing.assert_allclose(np.sort(model.logits(images), 0), np.sort(found, 0), atol=1e-5)
    assert (
        "stretched to 16x16" in facts[f"{stretching}_input"] and "19x19" in facts[f"{other}_input"]
    )
    in_jax = jax.jit(models[1].in_jax)(images / np.float32(255))
    np.testing.assert_allclose(in_jax, models[1].logits(images), atol=1e-4)


def test_an_oblong_model_gets_oblong_pictures(file, tmp_path):
    folder = pictures(tmp_path / "in")
    Image.open(folder / "ant/0-0.png").resize((40, 20)).save(folder / "ant/0-0.png")
    by_colour(file, takes="float[N, 3, 16, 24]")
    config = cascades.ModelsConfig(images=folder, edge_model=file, cloud_model=file)
    cascade = cascades.prepare(config, 0)
    images, labels = cascade.dataset.validation
    assert images.shape[1:] == (16, 24, 3)
    assert (cascade.edge.logits(images).argmax(1) == labels).all()
