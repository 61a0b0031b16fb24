import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_accelerator import walk
from reference_sizes import D1_WEIGHTS

import hwmodel
import qes
from hwmodel import Convolution, Flow, Mapping, Tile
from hwmodel.traffic import traffic

PLATFORM = hwmodel.Platform()
# Memory this fast never stalls the array.
UNSTALLED = PLATFORM._replace(cache_bits_per_cycle=2**30, dram_bits_per_cycle=2**30)
DATAFLOWS = st.sampled_from(list(hwmodel.DATAFLOWS))
mapping_for = jax.jit(hwmodel.mapping_for, static_argnames="dataflow")


@st.composite
def small_layers(draw):
    height, width, channels, filters = draw(st.tuples(*[st.integers(1, 5)] * 4))
    kernel, kernel_width, stride, groups = draw(st.tuples(*[st.integers(1, 3)] * 4))
    shape = (height, width, channels * groups, filters * groups, kernel, stride, groups)
    return Convolution(*shape, kernel_width=kernel_width).completed()


def d1(image_size=32):
    return hwmodel.convolution_stack(qes.ARCHITECTURES["d1"].layers, 3, image_size)


def with_caches(size, platform=PLATFORM):
    return platform._replace(
        input_cache_bytes=size, weight_cache_bytes=size, activation_cache_bytes=size
    )


def total_pj(bits=16, image_size=32, platform=PLATFORM, dataflow="row_stationary"):
    return hwmodel.cost(d1(image_size), bits, platform, dataflow).energy_pj.sum(-1)


@settings(max_examples=200)
@given(small_layers(), DATAFLOWS, st.integers(1, 40), st.integers(19, 80), st.data())
def test_counts_equal_a_walk_through_the_loop_nest(layer, dataflow, elements, room, data):
    """The layer runs first, second and last. Caches hold some whole planes of its input."""
    plane, outputs = int(layer.input_pixels), layer.height * layer.width * layer.filters
    image_planes, planes = (data.draw(st.integers(0, layer.channels + 1)) for _ in range(2))
    weight_room = data.draw(st.integers(0, 3 * int(layer.weights)))
    half = planes * plane
    platform = UNSTALLED._replace(
        processing_elements=elements,
        scratchpad_bytes=2 * room,
        input_cache_bytes=2 * image_planes * plane + 1,
        weight_cache_bytes=2 * weight_room + 1,
        activation_cache_bytes=4 * half + 1,
    )
    counts = jax.device_get(hwmodel.count([layer] * 3, 16, platform, dataflow))._asdict()
    mapping = jax.device_get(mapping_for(layer, 16, platform, hwmodel.DATAFLOWS[dataflow]))
    assert math.prod(mapping.spread) <= elements
    groups, filters, channels = layer.groups, *(n // layer.groups for n in layer[3:1:-1])
    each, spread = mapping[:2]
    at_once = min(groups, spread.groups) * min(filters, each.filters * spread.filters)
    for index, cached_planes in enumerate([image_planes, planes, planes]):

        def in_dram(kind, at, index=index, cached_planes=cached_planes):
            if kind == "input":
                return at[0] * channels + at[1] >= cached_planes
            if kind == "sum":
                return (at[2] * layer.width + at[3] + 1) * at_once > half
            if kind == "output":
                return index < 2 and np.ravel_multi_index(at, (groups, filters, *layer[:2])) >= half
            shape = (groups, filters, channels, layer.kernel, layer.kernel_width)
            return index * layer.weights + np.ravel_multi_index(at, shape) >= weight_room

        tally = walk(layer, mapping, in_dram)
        image = min(image_planes, layer.channels) * plane * (index == 0)
        tally.update(dram=image, cache=image)
        assert {name: by_layer[index] for name, by_layer in counts.items()} == {
            name: tally[name] for name in counts
        }
        assert tally["most_held"] <= room and tally["accumulates"] == outputs


@settings(max_examples=100)
@given(small_layers(), *[st.tuples(*[st.integers(1, 4)] * 5)] * 2, st.booleans(), st.booleans())
def test_any_mapping_equals_the_walk(layer, each, spread, outputs_stay, whole_kernels):
    kernel_rows = (layer.kernel, 1) if whole_kernels else (1, layer.kernel)
    mapping = Mapping(Tile(*each, kernel_rows[0]), Tile(*spread, kernel_rows[1]), outputs_stay)
    caches, elements, cycles = jax.device_get(jax.jit(traffic)(layer, mapping))
    tally = walk(layer, mapping)
    assert (sum(caches), cycles) == (tally["cache"], tally["cycles"])
    assert sum(elements) + 4 * layer.macs == tally["scratchpad"]


@pytest.mark.parametrize("dataflow", hwmodel.DATAFLOWS)
def test_shapes_that_do_not_divide_the_array_still_make_sense(dataflow):
    rng = np.random.default_rng(0)

    def draw(high):
        return np.exp(rng.uniform(0, np.log(high), 5000)).astype(int)

    groups, elements = draw(9), draw(2000)
    layer = Convolution(
        draw(99), draw(99), groups * draw(99), groups * draw(99), draw(8), draw(4), groups
    )
    sizes = (elements, draw(5000), draw(1e6), draw(1e6), draw(1e6))
    platform = hwmodel.Platform(*sizes, guard_bits=draw(17) - 1)
    with jax.enable_x64():
        counts = hwmodel.count([layer], rng.choice(hwmodel.BIT_WIDTHS, 5000), platform, dataflow)
        counts = hwmodel.Counts(*np.array(counts)[..., 0])
    assert np.min(counts) >= 0
    np.testing.assert_array_equal(counts.macs, layer.macs)
    assert np.all(counts.cycles >= np.ceil(layer.macs / elements))
    assert np.all(counts.scratchpad + counts.cache >= 4 * counts.macs)


def test_large_counts_are_exact_in_64_bits_and_close_in_32():
    with jax.enable_x64():
        exact = jax.device_get(hwmodel.count(d1(16001), 16, PLATFORM, "row_stationary"))
    assert exact.macs.sum() == D1_WEIGHTS * 16001**2 > 2**31
    close = hwmodel.count(d1(jnp.int32(16001)), 16, PLATFORM, "row_stationary")
    np.testing.assert_allclose(close, exact, rtol=2e-6)


@pytest.mark.parametrize(("bits", "microjoules"), [(4, 11), (6, 17), (8, 23), (12, 37), (16, 54)])
def test_the_scale_matches_an_independent_derivation(bits, microjoules):
    """Worked out apart from this code from RobustEdge's Table I and Equation 5.

    It is for row-stationary d1 at 32 pixels, with four scratchpad accesses for each MAC.
    """
    assert total_pj(bits) / 1e6 == pytest.approx(microjoules, rel=0.05)


def test_only_the_image_and_what_spills_come_from_dram():
    def dram(bits):
        return hwmodel.count(d1(), bits, PLATFORM, "row_stationary").dram.tolist()

    assert dram(8) == [3072, 0, 0]
    # At 16 bits, half of layer 2's output finds no room beside its input.
    assert dram(16)[:2] == [3072, 8192]


@given(DATAFLOWS, st.integers(1, 70), st.integers(1, 40_000))
def test_smaller_caches_never_cost_less(dataflow, image_size, size):
    small, roomy = (total_pj(16, image_size, with_caches(n), dataflow) for n in (size, 2**27))
    assert small >= roomy > 0


def counts_of(layer, bits=16, **fields):
    return jax.tree.map(
        lambda n: float(n[0]),
        hwmodel.count([layer] * 3, bits, PLATFORM._replace(**fields), "row_stationary"),
    )


def test_what_a_scratchpad_cannot_hold_comes_from_the_cache():
    layer = Convolution(1, 1, 1, 1, kernel=1)  # One weight, one input and one sum.
    fits, short = (counts_of(layer, scratchpad_bytes=size) for size in (6, 2))
    assert (short.cache - fits.cache, fits.scratchpad - short.scratchpad) == (3, 3)


def test_wider_sums_and_hops_are_paid_for():
    layer = Convolution(1, 1, 1, 1, kernel=1)
    narrow, wide = (counts_of(layer, 8, guard_bits=n) for n in (0, 16))
    assert (narrow.scratchpad, wide.scratchpad) == (4 + 3, 4 + 3 * 3)
    hops = hwmodel.count(d1(), 8, PLATFORM, "row_stationary").hops.sum().item()
    extra_pj = total_pj(8, platform=PLATFORM._replace(hop_pj=4.0)) - total_pj(8)
    assert extra_pj == pytest.approx(2 * hops, rel=1e-4) and hops > 0


@pytest.mark.parametrize(("bits", "extra"), [(8, (1, 0, 0)), (12, (0, 1, 0)), (16, (0, 1, 1))])
def test_a_table_is_read_from_the_nearest_memory_that_holds_it(bits, extra):
    plain, looked_up = (counts_of(Convolution(4, 4, 3, 2, lookups=n), bits) for n in (0, 1))
    assert tuple(np.subtract(looked_up, plain)[2:5] / 32) == extra


def test_latency_is_that_of_the_slowest_part():
    slow_dram = UNSTALLED._replace(dram_bits_per_cycle=1, clock_mhz=100.0)
    busy, starved = (hwmodel.cost(d1(), 16, p).latency_ms[0] for p in (UNSTALLED, slow_dram))
    assert busy == pytest.approx(221_184 / 24 / 200_000)  # Eight rows of three elements.
    assert starved == pytest.approx(3072 * 16 / 100_000)


def test_designs_broadcast_under_jit_and_vmap():
    def design(bits, image_size, elements, dram_pj):
        return total_pj(
            bits, image_size, PLATFORM._replace(processing_elements=elements, dram_pj=dram_pj)
        )

    axes = ([4, 16], [8, 32, 64], [5, 32], [0.0, 184.0])
    points = list(itertools.product(*axes))
    one_by_one = [design(*point) for point in points]
    np.testing.assert_allclose(jax.jit(design)(*np.ix_(*axes)).ravel(), one_by_one, rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(design)(*np.array(points).T), one_by_one, rtol=1e-6)
    assert np.isnan(jax.vmap(design)(*np.array([(7, 32, 32, 1)] * len(points), float).T)).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"bits": np.array([8, 7])}, "bits must be one of 4, 6, 8, 12, 16, but is 7"),
        ({"layers": d1(0)}, "height must be a whole number from 1"),
        ({"layers": []}, "no convolution"),
        ({"layers": [Convolution(4, 4, 6, 4, groups=3)]}, "groups must divide"),
        ({"platform": with_caches(0)}, "input_cache_bytes must be a whole number from 1"),
        ({"platform": PLATFORM._replace(dram_pj=-1)}, "dram_pj is a price and cannot be negative"),
        ({"platform": PLATFORM._replace(clock_mhz=np.nan)}, "clock_mhz must be above 0"),
        ({"platform": hwmodel.Board(layer_ms=(1,))}, "same length"),
        ({"dataflow": "sideways"}, "unknown dataflow"),
    ],
)
def test_what_cannot_exist_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        hwmodel.cost(**{"layers": d1()} | arguments)


def test_the_raspberry_pi_gives_the_papers_table():
    """RobustEdge's Table V: 12 V, 120 mA to compute, and 160 mA for 3.5 ms to send."""
    board = hwmodel.PLATFORMS["raspberry_pi_4"]
    assert list(board.layer_macs) == qes.ARCHITECTURES["d1"].macs(32)
    energy_pj, latency_ms = hwmodel.cost(d1(), platform=board)
    np.testing.assert_allclose(np.cumsum(latency_ms), [0.3, 0.6, 1.3], rtol=1e-6)
    assert energy_pj.sum() == pytest.approx(12 * 0.120 * 1.3e9)
    assert hwmodel.radio(board, 32) == pytest.approx((6.72e9, 3.5, 10))
    assert hwmodel.cost(d1(64), platform=board).latency_ms[2] == pytest.approx(4 * 0.7)
    assert hwmodel.battery_hours(board, 1e9, 756, 12) == pytest.approx(12 / (5.244 + 0.756))


LAYER_PJ = np.array([1.0, 10, 100])
NATURAL, ADVERSARIAL = Flow(np.array([0.5, 0.25, 0.25]), 0.9), Flow(np.array([1.0, 0, 0]), 0.1)


@pytest.mark.parametrize(
    ("placement", "expected"),
    [("edge", [25, 720, 20, 0]), ("cloud", [0, 800, 200, 25]), ("none", [0, 800, 200, 0])],
)
def test_system_energy_by_hand(placement, expected):
    system = hwmodel.system_energy(LAYER_PJ, 1000, NATURAL, ADVERSARIAL, 0.2, placement)
    np.testing.assert_allclose(system, expected, rtol=1e-6)
    # RobustEdge's Table I has 13.6 mJ at this size, and its text 100 Mbit/s and a 30 KB queue.
    send_ms = 64 * 64 * 3 * 8 / 100e3
    assert hwmodel.radio(PLATFORM, 64) == pytest.approx((13.6e9, send_ms, 2))


def test_at_the_break_even_share_a_detector_without_false_alarms_changes_nothing():
    share = hwmodel.break_even_share(LAYER_PJ, 1000, NATURAL, ADVERSARIAL)
    flawless = NATURAL._replace(pass_rate=1)
    system = hwmodel.system_energy(LAYER_PJ, 1000, flawless, ADVERSARIAL, share)
    assert system.total_pj == pytest.approx(1000) and 0 < share < 1
    assert np.isnan(hwmodel.break_even_share(LAYER_PJ, 1, NATURAL, ADVERSARIAL))


@pytest.mark.parametrize(
    ("places", "pass_rate"), [(10, 0.5), (10, 0.1), (3, 0.3), (1, 0.5), (10, 1)]
)
def test_a_simulated_wifi_queue_bears_the_rate_and_not_much_more(places, pass_rate):
    def loss(frames_per_s):
        passed = np.random.default_rng(0).random(100_000) < pass_rate
        idle_at_ms, lost = 0.0, 0
        for now_ms in (np.flatnonzero(passed) * 1000 / frames_per_s).tolist():
            if idle_at_ms - now_ms > (places - 1) * 2 + 1e-3:
                lost += 1
            else:
                idle_at_ms = max(idle_at_ms, now_ms) + 2
        return lost / passed.sum()

    radio = hwmodel.Radio(0, 2, places)
    rate = float(hwmodel.bearable_frames_per_s(radio, 0.01, pass_rate))
    assert loss(rate) <= 0.001 < loss(1.5 * rate)
    assert hwmodel.bearable_frames_per_s(radio, 10, pass_rate) == 100
    assert hwmodel.bearable_frames_per_s(radio._replace(places=0), 10, pass_rate) == 0


@given(st.lists(st.tuples(*[st.sampled_from([0.0, 1, 2, 3, np.nan])] * 2), min_size=9, max_size=9))
def test_the_pareto_front_is_what_no_other_point_beats(points):
    expected = [
        not np.isnan([x, y]).any()
        and not any(
            a <= x and b <= y and ((a, b) != (x, y) or m < n) for m, (a, b) in enumerate(points)
        )
        for n, (x, y) in enumerate(points)
    ]
    assert hwmodel.pareto_front(*np.array(points).T).tolist() == expected


def test_tracing_finds_the_layers_that_the_result_needs():
    def convolve(x, shape, **options):
        settings = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")} | options
        return jax.lax.conv_general_dilated(x, jnp.ones(shape), (2, 2), "SAME", **settings)

    def network(images):
        hidden = jax.jit(lambda x: convolve(x, (3, 5, 2, 12), feature_group_count=2))(images)
        convolve(hidden, (3, 3, 12, 7))  # Unused.
        weights = jnp.ones((12, 9)) @ jnp.ones((9, 12))  # The same for every image.
        vector, _ = jax.lax.scan(lambda x, _: (weights @ x, None), hidden.mean((0, 1, 2)), length=2)
        return vector

    images = jax.ShapeDtypeStruct((1, 9, 8, 4), jnp.float32)
    first = Convolution(5, 4, 4, 12, 3, 2, 2, kernel_width=5, input_pixels=72)
    assert hwmodel.trace(network, images) == [first, *[Convolution(1, 1, 12, 12, 1)] * 2]

    def recurrent(inputs):
        def step(state, weights):
            return weights @ state + inputs, state

        return jax.lax.scan(step, jnp.zeros(5), jnp.ones((3, 5, 5)))[1]

    assert hwmodel.trace(recurrent, jnp.ones(5)) == [Convolution(1, 1, 5, 5, 1)] * 3
    with pytest.raises(ValueError, match="inside a cond"):
        hwmodel.trace(
            lambda x: jax.lax.cond(x.sum() > 0, network, lambda _: jnp.zeros(12), x), images
        )
    with pytest.raises(ValueError, match="no dilation"):
        hwmodel.trace(lambda x: convolve(x, (3, 3, 4, 1), rhs_dilation=(2, 2)), images)


@pytest.mark.parametrize("dataflow", hwmodel.DATAFLOWS)
@pytest.mark.parametrize("spilled", [False, True])
def test_counts_agree_with_zigzag_on_pinned_mappings(dataflow, spilled):
    from experiments.benchmarks.accelerator import LAYERS, count_gaps

    gaps = count_gaps(dataflow, spilled, d1())
    assert max(abs(gaps[f"{memory}_gap"]) for memory in hwmodel.MEMORIES) < 0.05
    # ZigZag does not move a row's padding. Without any, nothing differs above the scratchpads.
    unpadded = [
        layer._replace(input_pixels=((layer.height - 1) * layer.stride + layer.kernel) ** 2)
        for layer in LAYERS
    ]
    gaps = count_gaps(dataflow, spilled, unpadded)
    assert (gaps["cache_gap"], gaps["dram_gap"], gaps["cycles_gap"]) == (0, 0, 0)
    assert abs(gaps["scratchpad_gap"]) < 0.05
