"""Different inputs never share a key, and the same input has the same key in any process."""

import collections
import dataclasses
import functools
import importlib
import logging
import os
import sys
import threading
import types
from fractions import Fraction

import grimp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import processes
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from jax.tree_util import Partial

from experiments import cli
from experiments.storage import source_code
from experiments.storage.fingerprints import Source, Unhashable, of

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Service:
    time_ms: object

    @functools.cached_property
    def doubled(self):
        return 2 * self.time_ms

    def time(self):
        return self.time_ms


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


def closing_over(value):
    return lambda: value


def defaulting_to(value):
    return lambda given=value: given


def identity(*given, **named):
    return given, named


# A description says how to build a value, and two are equal exactly when the values are the same.
LEAVES = {
    "int": int,
    "float": float,
    "bool": bool,
    "text": str,
    "bytes": lambda n: str(n).encode(),
    "fraction": Fraction,
    "float32": np.float32,
    "int32": np.int32,
    "row": lambda n: np.full((1, 2), n),
    "column": lambda n: np.full((2, 1), n),
    "jax": lambda n: jnp.asarray(np.full((1, 2), n, np.int32)),
}
HOLDERS = {
    "tuple": tuple,
    "list": list,
    "dict": lambda parts: dict(enumerate(parts)),
    "pair": lambda parts: Pair(parts[:1], parts[1:]),
    "object": Service,
    "method": lambda parts: Service(parts).time,
    "slots": Slotted,
    "namespace": lambda parts: types.SimpleNamespace(parts=parts),
    "array of objects": lambda parts: np.fromiter(parts, object, len(parts)),
    "closure": closing_over,
    "jitted closure": lambda parts: jax.jit(closing_over(parts)),
    "default": defaulting_to,
    "partial": lambda parts: functools.partial(identity, *parts),
    "keywords": lambda parts: functools.partial(identity, parts=parts),
    "jax partial": lambda parts: Partial(identity, *parts),
}
DESCRIPTIONS = st.recursive(
    st.tuples(st.sampled_from(list(LEAVES)), st.integers(0, 1)),
    lambda parts: st.tuples(st.sampled_from(list(HOLDERS)), st.lists(parts, max_size=3).map(tuple)),
    max_leaves=5,
)


def build(description):
    kind, content = description
    return LEAVES[kind](content) if kind in LEAVES else HOLDERS[kind](list(map(build, content)))


def neighbours(description):
    """Every description that differs in one leaf's value, or in one kind."""
    kind, content = description
    yield from ((other, content) for other in (LEAVES if kind in LEAVES else HOLDERS))
    if kind in LEAVES:
        yield kind, 1 - content
        return
    for place, part in enumerate(content):
        for other in neighbours(part):
            yield kind, (*content[:place], other, *content[place + 1 :])


@settings(max_examples=60)
@given(st.lists(DESCRIPTIONS, min_size=1, max_size=3))
def test_different_inputs_never_share_a_key(descriptions):
    family = {each for description in descriptions for each in neighbours(description)}
    with pytest.MonkeyPatch.context() as patch:
        # Reading source takes most of the time, and could only tell more values apart.
        patch.setattr(source_code, "digests", lambda modules: {})
        # Each value is freed at once, so the next often has its address.
        keys = {description: of(build(description)) for description in family}
        assert len(set(keys.values())) == len(family)
        assert all(of(build(each)) == keys[each] for each in descriptions)


@given(st.lists(st.text("ab'\\, ", max_size=3), max_size=3), st.data())
def test_texts_do_not_run_together(texts, data):
    joined = "".join(texts)
    cut = data.draw(st.integers(0, len(joined)))
    other = [joined[:cut], joined[cut:]]
    assert (of(texts) == of(other)) == (texts == other)


@given(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_an_array_counts_by_its_type_and_shape_and_not_by_its_layout(array):
    as_bytes = np.frombuffer(array.tobytes(), np.uint8)
    assert of(array) == of(array.copy("F")) != of(array[None])
    assert of(as_bytes) != of(as_bytes.view(np.int8))


@pytest.mark.parametrize(
    "make",
    [
        jax.random.key,
        np.random.default_rng,
        optax.sgd,
        lambda n: jax.vmap(closing_over(n)),
        lambda n: jax.custom_jvp(closing_over(n)),
        lambda n: functools.cache(closing_over(n)),
        lambda n: pd.DataFrame({"ms": [n, 5]}),
        lambda n: np.ma.array([1, 2], mask=[n == 1, False]),
        lambda n: np.arange(5000) == 2500 + n,  # Its repr would leave out the middle.
        lambda n: {str(n), "a", "b"},
        lambda n: {"a": n}.get,
        lambda n: (np.sin, np.cos)[n - 1],
        lambda n: (jnp.add, jax.nn.relu)[n - 1],
        lambda n: logging.getLogger(str(n)),
        lambda n: type("Made", (), {"size": n})(),
        lambda n: type("Made", (), {"size": property(closing_over(n))}),
    ],
)
def test_what_users_hand_in_counts_by_its_content(make):
    assert of(make(1)) == of(make(1)) != of(make(2))


def test_a_value_may_hold_itself_and_a_cached_property_does_not_count():
    loops = [[n] for n in (1, 1, 2)]
    for loop in loops:
        loop.append(loop)
    assert of(loops[0]) == of(loops[1]) != of(loops[2])
    service = Service(10)
    assert service.doubled == 20 and of(service) == of(Service(10))


@pytest.mark.parametrize("value", [threading.Lock(), (n for n in "ab"), sys.__stdout__])
def test_what_has_no_content_is_refused_by_name(value):
    with pytest.raises(Unhashable, match=f"{type(value).__name__}, in <lambda>'s variable value"):
        of({"deep": [closing_over(value)]})


def test_a_file_counts_by_its_content_and_a_folder_by_any_write(tmp_path):
    path, keys = tmp_path / "times.csv", []
    for text in ("10", "20", "10"):
        path.write_text(text)
        os.utime(path, (0, 0))
        keys.append((of(path), of(tmp_path)))
    assert keys[0][0] == keys[2][0] != keys[1][0] and keys[0][1] != keys[1][1]


def test_a_notebooks_function_counts_by_the_globals_and_helpers_that_it_reads():
    notebook = {"__name__": "a_notebook"}

    def after(cell):
        exec(cell, notebook)
        return of(notebook["rows"])

    first = after("MS = 1\ndef helper(): return MS\ndef rows(): return [helper() for _ in 'a']")
    assert after("unrelated = 2") == first
    assert len({first, after("MS = 2"), after("def helper(): return -MS")}) == 3


def test_a_notebooks_class_counts_by_what_its_body_reads_and_not_by_its_annotations():
    def key(level, annotation):
        notebook = {"__name__": "a_notebook", "LEVEL": level}
        exec(f"class Plain:\n  level: {annotation} = 1", notebook)
        exec("def rows():\n  class Inner[T]:\n    level = LEVEL\n  return Plain, Inner", notebook)
        return of(notebook["rows"])

    assert key(1, "int") == key(1, "Undefined") != key(2, "int")


def test_a_module_counts_by_what_it_imports_even_inside_a_function(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "front.py").write_text("def f():\n    from behind import deep")
    (tmp_path / "behind").mkdir()
    (tmp_path / "behind" / "__init__.py").touch()

    def after_writing(name, text):
        (tmp_path / name).write_text(text)
        importlib.invalidate_caches()
        return of(Source("front"))

    first = after_writing("behind/deep.py", "X = 1")
    assert after_writing("unrelated.py", "X = 2") == first != after_writing("behind/deep.py", "X=2")


@pytest.fixture(scope="module")
def import_graph():
    return grimp.build_graph(*source_code.PACKAGES, cache_dir=None)


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_a_commands_code_has_every_module_that_grimp_finds(command, import_graph):
    module = f"experiments.{command}"
    assert source_code.digests([module]).keys() >= import_graph.find_upstream_modules(module)


def test_training_counts_the_shipped_weights_and_no_higher_layer():
    code = source_code.digests(["experiments.train_classifier"])
    assert "cifar100-edge.safetensors" in str(code["experiments.classifiers"])
    assert not [unit for unit in code if unit.startswith("experiments.papers")]


def test_a_key_is_the_same_in_another_process():
    code = (
        "import attacks; from experiments import classifiers, storage;"
        "from experiments.storage.fingerprints import of;"
        "model = classifiers.load('cifar100-edge').model;"
        "print(of((attacks.gate_pgd(model, attacks.Gate('margin', 0.5), 0.1), set('abcdef'))))"
    )
    command = [sys.executable, "-c", code]
    printed = {
        processes.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed}).stdout
        for seed in "12"
    }
    assert len(printed) == 1
