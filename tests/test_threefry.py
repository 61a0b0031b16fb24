import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import threefry

CALLS = [
    ("bernoulli", (0.3, (5, 2))),
    *(("bits", ((3, 7), kind)) for kind in (jnp.uint8, jnp.uint16, jnp.uint32)),
    ("choice", (np.arange(20).reshape(10, 2), (4,))),
    ("fold_in", (np.uint32(2**32 - 1),)),
    ("normal", ((4, 4, 3),)),
    ("rademacher", ((9,),)),
    ("randint", ((6,), -3, 1000)),
    ("split", ()),
    ("split", ((2, 3),)),
    ("uniform", ()),
    ("uniform", ((0,),)),
]


def values(drawn):
    is_key = jnp.issubdtype(drawn.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(drawn) if is_key else drawn)


@pytest.mark.parametrize(("name", "arguments"), CALLS)
def test_each_function_gives_what_jax_gives(name, arguments):
    keys = jax.random.split(jax.random.key(2**31 - 1), 3)
    ours, theirs = (
        jax.jit(jax.vmap(lambda key, module=module: getattr(module, name)(key, *arguments)))(keys)
        for module in (threefry, jax.random)
    )
    assert ours.dtype == theirs.dtype
    np.testing.assert_array_equal(values(ours), values(theirs))


@given(st.lists(st.integers(0, 2**32 - 1), min_size=3, max_size=3))
def test_any_key_and_counter_agree_with_jax(words):
    key, counter = jax.random.wrap_key_data(np.uint32(words[:2])), np.uint32(words[2])
    assert threefry.fold_in(key, counter) == jax.random.fold_in(key, counter)


def test_doubles_and_other_kinds_of_key_agree_with_jax():
    with jax.enable_x64():
        for key in (jax.random.key(1), jax.random.PRNGKey(1), jax.random.key(1, impl="rbg")):
            ours, theirs = (module.uniform(key, (5,)) for module in (threefry, jax.random))
            assert ours.dtype == np.float64
            np.testing.assert_array_equal(ours, theirs)


def test_a_draw_compiles_to_no_loop():
    def draw(key):
        return threefry.uniform(threefry.split(key)[1], (100,))

    assert "while" not in jax.jit(draw).lower(jax.random.key(0)).as_text()
