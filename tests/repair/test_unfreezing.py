"""`fix` frees frozen sizes by the flow of axes, checks them, and declines what the file cannot give."""

import numpy as np
import onnx
import pytest

from onnxscope.repair.unfreezing.flow import Factor, Reading, fixed
from onnxscope.repair.unfreezing.inference import Regrouping
from tests.support.models import model


def numbers(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


HEADS = model("""g (float[2,4,8] x) => (float[2,4,4,2] y) <int64[4] to = {2, 4, 4, 2}> {
    r = Reshape(x, to) y = Transpose<perm = [0, 2, 1, 3]>(r) }""")
SCALED = model("""g (float[1,4] x) => (float[1] y)
    <int64[2] to = {1, 4}, float k = {0.25}, int64[1] a = {1}> {
    r = Reshape(x, to) s = ReduceSum<keepdims = 0>(r, a) y = Mul(s, k) }""")


def test_a_length_that_equals_the_number_of_heads_is_told_from_it(fix):
    status, said, run = fix(HEADS, numbers(2, 6, 8), unverified=True)
    assert (status, said["verified"]) == (0, False)
    x = numbers(2, 3, 8)
    assert np.array_equal(run(x), x.reshape(2, 3, 4, 2).transpose(0, 2, 1, 3))


def test_a_batch_is_verified_against_the_original_on_its_parts(fix):
    _, said, run = fix(HEADS, numbers(5, 4, 8))
    assert said["verified"] and run(numbers(1, 4, 8)).shape == (1, 4, 4, 2)


def test_a_batch_of_one_that_is_merged_with_the_heads_is_found(fix):
    merged = model("""g (float[3,1,8] x) => (float[3,1,8] y)
        <int64[3] heads = {3, 2, 4}, int64[2] rows = {3, 8}, int64[3] back = {3, 1, 8}> {
        h = Reshape(x, heads) s = Softmax(h) r = Reshape(s, rows) y = Reshape(r, back) }""")
    x = numbers(3, 5, 8)
    powers = np.exp(x.reshape(3, 10, 4))
    _, _, run = fix(merged, x, unverified=True)
    assert np.allclose(run(x), (powers / powers.sum(-1, keepdims=True)).reshape(x.shape))


def test_an_unverified_repair_lists_the_constant_that_may_be_a_size(fix):
    _, said, _ = fix(SCALED, numbers(1, 6))
    assert not said["verified"] and "0.25, which may be 1/length" in said["doubts"][0]


def test_a_repair_that_contradicts_the_expected_values_is_not_written(fix):
    x = numbers(1, 6)
    status, said, run = fix(SCALED, x, expected=x.max(1))
    assert (status, said["verified"], run) == (1, False, None) and "contradicts" in said["declined"]


def test_a_repair_that_gives_the_expected_values_is_verified(fix):
    x = numbers(1, 6)
    assert fix(SCALED, x, expected=x.sum(1) / 4)[1]["verified"] is True


@pytest.mark.parametrize(
    ("constant", "rebuilt"),
    [
        ("2, 2, 2, 2, 2, 2, 2, 2, 2", np.full((5, 5), 2)),
        ("0, -9, -9, 0, 0, -9, 0, 0, 0", np.triu(np.full((5, 5), -9), 1)),
        ("0, 1, 2, -1, 0, 1, -2, -1, 0", np.arange(5) - np.arange(5)[:, None]),
    ],
)
def test_a_constant_with_a_plain_pattern_grows(fix, constant, rebuilt):
    source = model(f"g (float[3,3] x) => (float[3,3] y) <float[3,3] c = {{{constant}}}> {{ y = Add(x, c) }}")
    x = numbers(5, 5)
    assert np.allclose(fix(source, x, expected=x + rebuilt)[2](x), x + rebuilt)


def test_a_table_is_sliced_to_the_length_and_a_token_is_tiled_to_the_batch(fix):
    source = model("""g (float[2,3] x) => (float[2,4] y)
        <float[6] table = {3, 1, 4, 1, 5, 9}, int64[1] from = {0}, int64[1] to = {3},
         float[1,1] token = {7}, int64[2] times = {2, 1}> {
        p = Slice(table, from, to) a = Add(x, p) t = Tile(token, times) y = Concat<axis = 1>(t, a) }""")
    x = np.zeros((3, 5), np.float32)
    assert fix(source, x, unverified=True)[2](x).tolist() == [[7, 3, 1, 4, 1, 5]] * 3


def test_a_learned_table_is_declined(fix):
    source = model("g (float[1,3] x) => (float[1,3] y) <float[3] t = {0.3, 0.1, 0.7}> { y = Add(x, t) }")
    status, said, run = fix(source, numbers(1, 5))
    assert (status, run) == (1, None) and "numbers for 3 places" in said["declined"]


def test_an_unrolled_loop_is_declined_although_it_runs(fix):
    source = model("""g (float[1,time] x) => (float[1] y) <int64 zero = {0}, int64 one = {1}> {
        a = Gather<axis = 1>(x, zero) b = Gather<axis = 1>(x, one) y = Add(a, b) }""")
    status, said, run = fix(source, numbers(1, 5), good=numbers(1, 2))
    assert (status, run) == (1, None) and "unrolled a loop" in said["declined"]


def test_a_model_that_runs_and_mixes_its_batch_is_caught(fix):
    source = model("""g (float[batch,4] x) => (float[batch,4] y) <int64[3] to = {2, 2, -1}> {
        r = Reshape(x, to) t = Transpose<perm = [0, 2, 1]>(r) s = Shape(x) y = Reshape(t, s) }""")
    x = numbers(4, 4)
    _, said, run = fix(source, x, good=numbers(2, 4))
    assert said["verified"] and "the original runs, and is wrong" in said["checks"][0]
    assert np.array_equal(run(x), x[:, [0, 2, 1, 3]])


def test_a_sound_model_is_left_alone(fix):
    source = model("g (float[batch,4] x) => (float[batch,4] y) { y = Relu(x) }")
    status, said, run = fix(source, numbers(4, 4), good=numbers(2, 4))
    assert (status, run, said["declined"]) == (0, None, None)


def test_a_frozen_batch_that_is_declared_free_is_found_beside_a_fixed_length(fix):
    source = model("""g (float[batch,4] x) => (float[batch,4,1] y) <int64[3] to = {2, 4, 1}> {
        y = Reshape(x, to) }""")
    x = numbers(5, 7)
    assert np.array_equal(fix(source, numbers(3, 6), unverified=True)[2](x), x[..., None])


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("y = Slice(x, zero, three, one)", lambda x: x[:, :-1]),
        ("y = Slice(x, one, four, one)", lambda x: x[:, 1:]),
        ("y = Slice(x, three, four, one)", lambda x: x[:, -1:]),
        ("y = Gather<axis = 1>(x, three)", lambda x: x[:, -1:]),
        ("y = Gather<axis = 1>(x, three)", lambda x: x[:, 3:4]),
    ],
)
def test_the_expected_values_say_whether_a_place_counts_from_the_end(fix, body, wanted):
    constants = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}, int64[1] four = {4}"
    source = model(f"g (float[1,4] x) => (float[1,?] y) <{constants}> {{ {body} }}")
    x, other = numbers(1, 6), numbers(1, 9)
    _, said, run = fix(source, x, expected=wanted(x))
    assert said["verified"] and np.array_equal(run(other), wanted(other))


RESIZED = model("""g (float[1,1,2] x) => (float[1,1,2] y) <int64[3] to = {1, 1, 2}> {
    y = Resize(x, "", "", to) }""")


def test_the_expected_values_can_keep_the_target_of_a_resize(fix):
    ones = np.ones((1, 1, 8), np.float32)
    assert fix(RESIZED, ones[..., :4], expected=ones[..., :2])[2](ones).shape == (1, 1, 2)


@pytest.mark.parametrize(
    ("body", "doubt"),
    [
        ('y = Resize(x, "", "", to)', "should always give [4]"),
        ("y = AveragePool<kernel_shape = [2], strides = [2]>(x)", "if it was an adaptive pooling"),
        ("y = Gather<axis = 2>(x, to)", "computed for 4 places"),
    ],
)
def test_a_node_that_can_be_read_in_two_ways_is_a_doubt(fix, body, doubt):
    to = "{1, 1, 4}" if "Resize" in body else "{0, 2, 1}"
    source = model(f"g (float[1,1,4] x) => (float[1,1,?] y) <int64[3] to = {to}> {{ {body} }}")
    (said,) = fix(source, numbers(1, 1, 8))[1]["doubts"]
    assert doubt in said


def test_a_made_up_name_is_described_by_its_place(fix):
    source = model("g (float[unk__1] x) => (float[?,1] y) <int64[2] to = {2, 1}> { y = Reshape(x, to) }")
    assert fix(source, numbers(3))[1]["trials"][0]["fix"] == "make the model follow axis 0 of x"


@pytest.mark.parametrize("seed", range(50))
def test_a_factor_lands_in_the_axis_that_covers_it_whatever_its_value(seed):
    """The same row of factors is cut into axes twice. Most of them are equal, so values tell nothing."""
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 4, 6).tolist()
    moving = int(random.integers(6))
    factors = [Factor(size) for size in sizes]
    factors[moving] = Factor(sizes[moving], Reading("x", "axis", 0, frozenset("n")))
    before, after = (np.split(np.arange(6), np.unique(random.integers(1, 6, 3))) for _ in range(2))
    shape = [int(np.prod([sizes[at] for at in group])) for group in after]
    regrouping = Regrouping(shape, [fixed(size) for size in shape], lambda options: options[0])
    axes = regrouping.of([tuple(factors[at] for at in group) for group in before])
    assert [factors[moving] in axis for axis in axes] == [moving in group for group in after]


def test_a_frozen_resize_is_followed_through_a_convolution_that_keeps_its_size(fix):
    source = model("""g (float[1,1,h,w] x) => (float[1,1,h,w] y)
        <int64[4] to = {1, 1, 4, 6}, float[1,1,3,3] k = {0, 0, 0, 0, 2, 0, 0, 0, 0}> {
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) r = Resize(p, , , to)
        c = Conv<pads = [1, 1, 1, 1]>(r, k) y = Add(x, c) }""")
    _, _, run = fix(source, numbers(1, 1, 6, 10), good=numbers(1, 1, 4, 6), unverified=True)
    x = numbers(1, 1, 8, 2)
    pooled = x.reshape(4, 2, 1, 2).max((1, 3))
    assert np.allclose(run(x), x + 2 * np.kron(pooled, np.ones((2, 2))))


@pytest.mark.parametrize(("low", "high"), [(-99, 0), (0, 99), (-2, 2), (-1, 0), (0, 0)])
def test_a_mask_that_is_a_band_of_diagonals_grows(fix, low, high):
    def mask(size):
        return np.float32(-9) * (1 - np.tri(size, k=high, dtype="f") + np.tri(size, k=low - 1, dtype="f"))

    source = model("g (float[1,n,n] x) => (float[1,n,n] y) { y = Add(x, mask) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(mask(6), "mask"))
    _, _, run = fix(source, numbers(1, 9, 9), good=numbers(1, 6, 6), unverified=True)
    assert np.array_equal(run(numbers(1, 11, 11)), numbers(1, 11, 11) + mask(11))
