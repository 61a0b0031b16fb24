import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwmodel
import qes
from experiments import energy

PLATFORM = hwmodel.Platform()
SIZES = st.tuples(*[st.integers(1, 7)] * 4)


def d1(image_size=32):
    return hwmodel.convolution_stack(qes.ARCHITECTURES["d1"].layers, 3, image_size)


def total_pj(bits=16, image_size=32, platform=PLATFORM, dataflow="row_stationary"):
    counts = hwmodel.count(d1(image_size), bits, platform, dataflow)
    return hwmodel.price(counts, bits, platform).total_pj.sum(-1)


@given(SIZES, SIZES, st.sampled_from([1, 3, 5]), st.booleans())
def test_transfers_equal_a_walk_through_the_loop_nest(extents, tile, kernel, outputs_stay):
    filters, channels, rows, columns = (
        [range(extent)[start : start + size] for start in range(0, extent, size)]
        for extent, size in zip(extents, tile, strict=True)
    )
    pixels = list(itertools.product(rows, columns))
    order = [(f, c, p) for f in filters for p in pixels for c in channels]
    if not outputs_stay:
        order = [(f, c, p) for f in filters for c in channels for p in pixels]
    weights = inputs = sums = 0
    begun, held = set(), None
    for f, c, (y, x) in order:
        if outputs_stay or held != (f, c):
            weights, held = weights + len(f) * len(c) * kernel**2, (f, c)
        taps = itertools.product(y, x, range(kernel), range(kernel))
        inputs += len(c) * len({(a + i, b + j) for a, b, i, j in taps})
        for output in itertools.product(f, y, x):
            sums += 1 if output not in begun else 0 if outputs_stay else 2
            begun.add(output)
    layer = hwmodel.Convolution(extents[2], extents[3], extents[1], extents[0], kernel)
    assert hwmodel.transfers(layer, hwmodel.Tiling(*tile, outputs_stay)) == (weights, inputs, sums)


def test_d1_has_the_published_arithmetic():
    (row,) = energy.run(energy.Config()).rows
    assert row["macs"] == 6_119_424
    assert row["mac_energy_pj"] == pytest.approx(6_119_424 * 0.92)


@pytest.mark.parametrize(("bits", "microjoules"), [(4, 11), (6, 17), (8, 23), (12, 37), (16, 54)])
def test_the_scale_matches_an_independent_derivation(bits, microjoules):
    assert total_pj(bits) / 1e6 == pytest.approx(microjoules, rel=0.1)


def test_only_the_image_and_what_spills_come_from_dram():
    def dram(bits):
        return hwmodel.count(d1(), bits, PLATFORM, "row_stationary").dram.tolist()

    assert dram(8) == [3072, 0, 0]
    # At 16 bits, half of layer 2's output finds no room beside its input.
    assert dram(16)[:2] == [3072, 8192]


@given(st.sampled_from(list(hwmodel.DATAFLOWS)), st.integers(1, 70), st.integers(1, 40_000))
def test_smaller_caches_never_cost_less(dataflow, image_size, size):
    small = PLATFORM._replace(
        input_cache_bytes=size, weight_cache_bytes=size, activation_cache_bytes=size
    )
    roomy = PLATFORM._replace(
        input_cache_bytes=2**27, weight_cache_bytes=2**27, activation_cache_bytes=2**27
    )
    assert (
        total_pj(16, image_size, small, dataflow) >= total_pj(16, image_size, roomy, dataflow) > 0
    )


def test_large_counts_are_exact():
    (row,) = energy.run(energy.Config(image_size=4099)).rows
    assert row["macs"] == 5976 * 4099**2 > 2**31


def test_designs_broadcast_under_jit():
    bits, sizes = jnp.array([[4], [16]]), jnp.array([8, 32, 64])
    one_by_one = [[total_pj(int(b), int(size)) for size in sizes] for (b,) in bits]
    np.testing.assert_allclose(jax.jit(total_pj)(bits, sizes), one_by_one, rtol=1e-6)
    assert np.isnan(total_pj(bits=7))


def test_system_energy_by_hand():
    layers = hwmodel.Energy(jnp.array([1.0, 10, 100]), *jnp.zeros((4, 3)))
    natural = hwmodel.Flow(jnp.array([0.5, 0.25, 0.25]), 0.9)
    adversarial = hwmodel.Flow(jnp.array([1.0, 0, 0]), 0.1)
    system = hwmodel.system_energy(layers, 1000, natural, adversarial, 0.2)
    np.testing.assert_allclose(system, [0.8 * 31 + 0.2, 720, 20], rtol=1e-6)
    assert hwmodel.transmission_pj(PLATFORM, 64) == pytest.approx(13.6e9)


def test_a_platform_file_sets_prices_and_is_checked(tmp_path):
    path = tmp_path / "chip.toml"
    path.write_text("dram_pj = 0\nmac_pj = [1, 1, 1, 1, 2]")
    (row,) = energy.run(energy.Config(platform=str(path))).rows
    assert (row["dram_energy_pj"], row["mac_energy_pj"]) == (0, 2 * 6_119_424)
    for text, cause in [
        ("cache_pj = -1", "cannot be negative"),
        ("processing_elements = 0", "whole number"),
        ("cache_pj = [1, 2, 3]", "one number"),
        ("mac_pj = 1", "each of the bit widths"),
        ("colour = 3", "colour is not"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=cause):
            energy.run(energy.Config(platform=str(path)))
