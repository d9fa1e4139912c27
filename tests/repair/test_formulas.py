"""Tables and constants that an export folded from a size are computed again, and only on evidence."""

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import model, session


def numbers(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def with_weights(text, opset=18, **weights):
    made = model(text, opset)
    made.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return made


def angles(n, first=0):
    return (
        np.arange(first, first + n, dtype="f")[:, None] * 1e5 ** -np.arange(0, 1, 0.25, dtype="f")
    ).astype("f")


def distances(n):
    return np.arange(n) - np.arange(n)[:, None]


def waves(n, first=0):
    return [np.sin(angles(n, first)), np.cos(angles(n, first))]


SLOPES = np.float32([0.5, 0.0884])[:, None, None]
TABLES = {
    "rotary angles": angles,
    "sines, then cosines, from the third place": lambda n: np.concatenate(waves(n, 2), 1),
    "sines and cosines in pairs": lambda n: np.stack(waves(n), 2).reshape(n, -1),
    "sines alone": lambda n: waves(n)[0],
    "a bias that ends at 0": lambda n: SLOPES * np.arange(1 - n, 1),
    "a countdown": lambda n: np.arange(n)[::-1],
    "coordinates": lambda n: np.linspace(-1, 1, n),
    "a bias to both sides": lambda n: -SLOPES * np.abs(distances(n)),
    "a masked bias": lambda n: np.where(distances(n) > 0, -1e4, SLOPES * distances(n)),
    "clamped distances": lambda n: np.clip(distances(n), -3, 2),
    "the far edge of a window": lambda n: distances(n) > -5,
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_that_is_a_formula_of_the_position_goes_on(fix, name):
    def table(n):
        return np.asarray(TABLES[name](n), np.float32)[None]

    shape = list(table(9).shape)
    source = with_weights(f"g (float{shape} x) => (float{shape} y) {{ y = Add(x, t) }}", t=table(9))
    x = np.zeros_like(table(13))
    _, said, run = fix(source, x, expected=table(13))
    assert said["verified"]
    np.testing.assert_allclose(run(np.zeros_like(table(300))), table(300), rtol=1e-5, atol=1e-4)


def test_a_cosine_that_hardly_moves_takes_its_frequency_from_the_table_of_sines(fix):
    sines, cosines = waves(6)
    text = "g (float[1,6,4] x) => (float[1,6,4] y) { a = Mul(x, c) y = Add(a, s) }"
    _, said, run = fix(with_weights(text, s=sines, c=cosines), numbers(1, 7, 4), unverified=True)
    assert not said["verified"] and "is taken to go on as sines and cosines" in said["doubts"][0]
    np.testing.assert_allclose(run(np.ones((1, 900, 4), "f"))[0], sum(waves(900)), atol=2e-4)


@pytest.mark.parametrize(
    "table", [[0.3, 0.7], [2, 5, 8], angles(3), angles(9) + 1e-4 * numbers(9, 4), waves(9)[1]]
)
def test_a_few_numbers_or_a_near_miss_are_no_formula(fix, table):
    shape = list(np.shape(table))
    source = with_weights(f"g (float{shape} x) => (float{shape} y) {{ y = Add(x, t) }}", t=np.float32(table))
    _, said, run = fix(source, numbers(12, *shape[1:]), unverified=True)
    assert run is None and "no formula was found" in said["declined"]


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("bias", ["b = Identity(t)", "k = Tile(one, times) b = Reshape(k, heads)"])
def test_a_bias_for_batch_times_heads_is_repeated(fix, rows, bias):
    one = numbers(1, 3, 2)
    text = f"""g (float[{rows},6] x) => (float[{rows},6] y) <int64[2] heads = {{{3 * rows}, 2}},
        int64[2] back = {{{rows}, 6}}, int64[3] times = {{{rows}, 1, 1}}> {{
        {bias} h = Reshape(x, heads) a = Add(h, b) y = Reshape(a, back) }}"""
    _, said, run = fix(with_weights(text, one=one, t=np.tile(one[0], (rows, 1))), numbers(4, 6))
    assert said["verified"] and np.array_equal(run(numbers(5, 6)), numbers(5, 6) + one.ravel())


@pytest.mark.parametrize(
    "term", ["b = Identity(w) a = Add(f, b)", "a = Add(f, w)", "b = Cos(t) a = Add(f, b)", "a = Add(f, t)"]
)
def test_what_may_count_through_all_the_rows_is_not_repeated(fix, term):
    text = f"g (float[1,6] x) => (float[6] a) <int64[1] all = {{6}}> {{ f = Reshape(x, all) {term} }}"
    places = np.arange(6, dtype="f")
    assert fix(with_weights(text, t=places, w=np.cos(places)), numbers(3, 6))[2] is None


STORED = np.float32([3, 1, 4, 1, 5, 9, 2, 6, 5, 3])


@pytest.mark.parametrize(
    ("body", "bounds", "wanted"),
    [
        ("p = Slice(t, from, to) y = Add(x, p)", (2, 6), lambda x: x + STORED[2 : len(x) + 2]),
        ("p = Slice(t, from, to) y = Add(x, p)", (6, 99), lambda x: x + STORED[-len(x) :]),
        ("p = Slice(t, from, to) y = Add(x, p)", (-4, 99), lambda x: x + STORED[-len(x) :]),
        ("y = Slice(x, from, to)", (-4, 99), lambda x: x),
        ("y = Slice(x, from, to)", (-4, 99), lambda x: x[-4:]),
        ("c = Concat<axis = 0>(t, x) y = Slice(c, from, to)", (10, 14), lambda x: x),
        ("c = Concat<axis = 0>(t, x) m, y = Split(c, parts)", (0, 0), lambda x: x),
        (
            "c = Concat<axis = 0>(t, x) p = Slice(t, from, to) d = Concat<axis = 0>(t, p) y = Add(c, d)",
            (0, 4),
            lambda x: np.concatenate([2 * STORED, x + STORED[: len(x)]]),
        ),
    ],
)
def test_bounds_and_parts_follow_the_length(fix, body, bounds, wanted):
    lists = {"from": np.int64(bounds[:1]), "to": np.int64(bounds[1:]), "parts": np.int64([10, 4])}
    source = with_weights(f"g (float[4] x) => (float[?] y) {{ {body} }}", t=STORED, **lists)
    run = fix(source, numbers(6), expected=wanted(numbers(6)))[2]
    assert np.array_equal(run(numbers(7)), wanted(numbers(7)))


@pytest.mark.parametrize(
    ("target", "wanted"), [(8, lambda n: n), (12, lambda n: n // 2 * 3), (8, lambda n: 8)]
)
def test_the_expected_values_say_what_the_last_resize_follows(fix, target, wanted):
    source = model(f"""g (float[1,1,8] x) => (float[1,1,{target}] y) <int64[3] to = {{1, 1, {target}}}> {{
        p = MaxPool<kernel_shape = [2], strides = [2]>(x) y = Resize(p, , , to) }}""")
    ones = np.ones((1, 1, 99), np.float32)
    run = fix(source, ones[..., :14], expected=ones[..., : wanted(14)])[2]
    assert run(ones[..., :21]).shape == (1, 1, wanted(21))


def test_the_data_of_a_gather_by_elements_follows_the_batch(fix):
    text = "g (int64[1,2] x) => (float[1,2] y) { y = GatherElements<axis = 1>(t, x) }"
    x = np.int64([[0, 2], [5, 1], [4, 4]])
    assert np.array_equal(fix(with_weights(text, t=STORED[None]), x)[2](x), STORED[x])


@pytest.mark.parametrize(
    ("body", "constant", "wanted"),
    [
        ("y = Div(x, k)", np.float32(8), lambda x: x / len(x)),
        ("y = Mul(x, k)", np.float32(-(8**-0.5)), lambda x: -x / len(x) ** 0.5),
        ("y = Div(x, k)", np.float32(7), lambda x: x / (len(x) - 1)),
        ("m = Mul(x, ten) y = Clip(m, , k)", np.float32(8), lambda x: np.minimum(10 * x, len(x))),
        ("y = Gather(x, k)", np.int64([4]), lambda x: x[[len(x) // 2]]),
        ("y = Slice(x, zero, k)", np.int64([4]), lambda x: x[: (len(x) + 1) // 2]),
        (
            "a = Slice(x, zero, k) b = Slice(x, k, end) y = Concat<axis = 0>(b, a)",
            np.int64([4]),
            lambda x: np.roll(x, -(len(x) // 2)),
        ),
    ],
)
def test_the_expected_values_choose_the_formula_of_a_constant(fix, body, constant, wanted):
    constants = "int64[1] zero = {0}, int64[1] end = {99}, float ten = {10}"
    text = f"g (float[8] x) => (float[?] y) <{constants}> {{ {body} }}"
    _, said, run = fix(with_weights(text, k=np.array(constant)), numbers(11), expected=wanted(numbers(11)))
    assert said["verified"]
    for length in (5, 20):
        np.testing.assert_allclose(run(numbers(length)), wanted(numbers(length)), rtol=1e-6)


SQUARE = model("g (float[1,1,5,5] x) => (float[1,1,5,5] y) <float k = {5}> { y = Div(x, k) }")


def test_a_square_does_not_tell_its_height_from_its_width(fix):
    _, said, run = fix(SQUARE, numbers(1, 1, 7, 7), expected=numbers(1, 1, 7, 7) / 7)
    assert run is None and not said["verified"] and "do not tell height from width" in str(said)


def test_a_reference_that_takes_other_inputs_tells_them_apart(tmp_path):
    result = onnxscope.fix(SQUARE, {"x": numbers(1, 1, 7, 7)}, lambda x: x / x.shape[3])
    x = numbers(1, 1, 2, 9)
    assert "with height = 9 and width = 9, it agrees with the reference too" in str(result)
    assert np.allclose(session(onnx.load(result.save(tmp_path / "m.onnx"))).run(None, {"x": x})[0], x / 9)


def test_a_repair_that_is_right_at_one_size_only_is_declined():
    source = model("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    result = onnxscope.fix(source, {"x": numbers(6)}, lambda x: np.maximum(x, 0) * (1 + (len(x) > 6)))
    assert not result.trusted and "right on these inputs, but not with" in str(result)


def test_like_changes_share_a_line_in_the_names_of_the_freed_axes(fix):
    source = model("""g (float[1,1,4,4] x) => (float[1,4] y) <int64[2] to = {1, 4}> {
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) a = Reshape(p, to) b = Reshape(p, to)
        y = Add(a, b) }""")
    said = onnxscope.fix(source, {"x": numbers(1, 1, 6, 8)})
    assert "[1,1,4,4] → [1,1,height,width]" in str(said)
    assert "Reshape A and 1 more: [1,4] → [1,f(height)*f(width)]" in str(said)


@pytest.mark.parametrize("opset", [8, 9, 10, 11])
def test_a_repair_keeps_to_the_operators_of_the_opset(fix, opset):
    text = "g (float[1,4] x) => (float[4,1] y) { e = Gather(t, p) a = Add(x, e) y = Reshape(a, to) }"
    source = with_weights(text, opset, t=STORED, p=np.arange(4), to=np.int64([4, 1]))
    _, said, run = fix(source, numbers(1, 6), unverified=True)
    if opset == 8:
        assert "opset 8 has no ConstantOfShape" in said["declined"]
    else:
        assert np.array_equal(run(numbers(1, 9)).T, numbers(1, 9) + STORED[:9])


def test_an_opset_without_integer_constants_gets_them_through_a_cast(fix):
    source = with_weights(
        "g (float[1,2,2] x) => (float[1,4] y) { y = Reshape(x, to) }", 8, to=np.int64([1, 4])
    )
    assert fix(source, numbers(3, 2, 2))[2](numbers(5, 2, 2)).shape == (5, 4)


def test_a_function_imports_the_opset_of_a_cast_that_it_gets(fix):
    text = """g (float16[1,3] x) => (float16[1,3] y) <float[3] z = {1, 2, 3}> { y = l.F(x, z) }
        <domain: "l", opset_import: ["com.microsoft": 1]>
        F (a, c) => (b) { b = com.microsoft.BiasGelu(a, c) }"""
    source = model(text, domains=', "l": 1, "com.microsoft": 1')
    run = fix(source, np.ones((1, 3), np.float16), unverified=True)[2]
    assert np.allclose(run(np.full((1, 3), 9, np.float16)), [10, 11, 12])
