"""The measure sees small and odd faults, and takes no rounding for one. References are in float64."""

import numpy as np
import pytest

import onnxscope
from onnxscope.comparing import measure
from onnxscope.comparing.scales import Scales
from tests.support.models import model

LOWEST = float(np.finfo(np.float32).min)


def judge(text, **feeds):
    """A function that says whether the model's output agrees with an array."""
    with onnxscope.record(model(text), {name: np.float32(feed) for name, feed in feeds.items()}) as trace:
        tolerance, (ours,) = measure.Tolerance.of(trace), trace.outputs
        (scale,) = Scales(trace).of_outputs().values()
    return lambda theirs: not measure.difference(ours, np.asarray(theirs), tolerance.whole, "NumPy", scale)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((3, 50, 1), 2), ((2, 1, 300), 1), ((1, 1, 1), 2)])
def test_one_wrong_score_beside_boxes(half, shape, axis):
    rng = np.random.default_rng(sum(shape))
    boxes = rng.uniform(100, 640, np.repeat(np.zeros(shape), 4, axis).shape)
    logits = rng.normal(-2, 3, np.repeat(np.zeros(shape), 6, axis).shape)
    element = 10 if half else 1
    agrees = judge(
        f"""g (float[?,?,?] boxes, float[?,?,?] logits) => (float[?,?,?] y)
        <int64[1] start = {{0}}, int64[1] end = {{9}}, int64[1] axis = {{{axis}}}> {{
            b = Cast<to = {element}>(boxes)
            l = Cast<to = {element}>(logits)
            p = Sigmoid(l)
            c = Concat<axis = {axis}>(b, p)
            s = Slice(c, start, end, axis)
            t = Transpose<perm = [2, 0, 1]>(s)
            y = Cast<to = 1>(t) }}""",
        boxes=boxes,
        logits=logits,
    )
    scores = sigmoid(logits).take(range(5), axis)
    assert agrees(np.concatenate([boxes, scores], axis).transpose(2, 0, 1))
    for at in rng.integers(scores.size, size=10):
        wrong = scores.copy()
        wrong.flat[at] += 0.05 if half else 0.001
        assert not agrees(np.concatenate([boxes, wrong], axis).transpose(2, 0, 1))


def test_scores_that_are_cut_from_beside_boxes_keep_their_scale():
    x = np.random.default_rng(0).uniform(0, 1, (20, 4)) * [640, 640, 1, 1]
    agrees = judge(
        """g (float[20,4] x) => (float16[20,1] y) <int64[1] a = {2}, int64[1] b = {3}> {
            h = Cast<to = 10>(x)
            p = Gather<axis = 1>(h, a)
            q = Gather<axis = 1>(h, b)
            y = Mul(p, q) }""",
        x=x,
    )
    assert agrees(x[:, 2:3] * x[:, 3:]) and not agrees(x[:, 2:3] * x[:, 3:] * 1.05)


def test_a_concat_that_leaves_places_unwritten_has_one_scale():
    graph = model("g (float[1,2] x, float[0,2] e) => (float[1,?] y) { y = Concat<axis = 1>(x, e) }")
    with onnxscope.record(graph, [np.float32([[1, 100]]), np.zeros((0, 2), "f")]) as trace:
        assert trace["y"].shape == (1, 4) and Scales(trace).of_outputs()["y"] >= 100


def test_a_small_column_of_one_layer():
    x, weights = np.random.default_rng(0).normal(size=(1, 2)), np.array([[3e5, 0.5], [1e5, 0.25]])
    text = "g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {3e5, 0.5, 1e5, 0.25}> { y = MatMul(x, w) }"
    agrees = judge(text, x=x)
    assert agrees(x @ weights) and not agrees(x @ weights * [1, 1.1])


@pytest.mark.parametrize("size", [1e-30, 1e-8, 1, 1e12, -1e5, -3e9, -1e20])
def test_a_wrong_factor_is_seen_at_every_size(size):
    rng = np.random.default_rng(0)
    for x in rng.uniform(2, 9, 8) * size, np.append(rng.uniform(2, 9, 4) * size, rng.normal(size=4) * 1e-40):
        agrees = judge("g (float[8] x) => (float[8] y) <float k = {0.1}> { y = Mul(x, k) }", x=x)
        assert agrees(x * 0.1)
        for factor in -1, 0, 1.01, 3, 1000, 0.001:
            assert not agrees(x * 0.1 * factor)
            assert measure.error(x, x * factor) > 0.009


NOISE = {
    "a difference of equal numbers": "a = Mul(x, k)\n b = Div(a, k)\n y = Sub(b, x)",
    "that, after a layer": "a = Mul(x, k)\n b = Div(a, k)\n d = Sub(b, x)\n y = MatMul(d, x)",
    "its length": "a = Mul(x, k)\n b = Div(a, k)\n d = Sub(b, x)\n q = Mul(d, d)\n y = Sqrt(q)",
    "the mean of centred numbers": "m = ReduceMean(x)\n d = Sub(x, m)\n e = ReduceMean(d)\n y = Mul(e, x)",
    "a constant row": "m = ReduceMax(x)\n s = Shape(x)\n c = Expand(m, s)\n y = LayerNormalization(c, g)",
}


@pytest.mark.parametrize("body", NOISE)
@pytest.mark.parametrize("size", [1e-6, 1, 300])
def test_what_cancels_is_rounding_also_beside_other_columns(body, size):
    x = np.random.default_rng(1).normal(size=(7, 7)) * size
    agrees = judge(
        f"""g (float[7,7] x, float[7] g) => (float[7,14] z) <float k = {{0.37}}> {{
            {NOISE[body]}
            z = Concat<axis = 1>(y, x) }}""",
        x=x,
        g=np.ones(7),
    )
    assert agrees(np.concatenate([np.zeros((7, 7)), x], 1))
    assert not agrees(np.concatenate([np.zeros((7, 7)), x * 1.01], 1))


@pytest.mark.parametrize("seed", range(6))
def test_deep_chains_agree_until_one_layer_is_wrong(seed):
    rng, element = np.random.default_rng(seed), [1, 10][seed % 2]
    x, w = rng.normal(size=(5, 32)) * 10.0 ** rng.integers(-2, 2), rng.normal(size=(32, 32)) / 6
    lines = [f"h0 = Cast<to = {element}>(x)", f"v = Cast<to = {element}>(w)"]
    for at in range(12):
        lines += [f"m{at} = MatMul(h{at}, v)", f"r{at} = Tanh(m{at})", f"h{at + 1} = Add(r{at}, h{at})"]
    last, function = [
        ("Relu", lambda h: np.maximum(h, 0)),
        ("Softmax", lambda h: np.exp(h) / np.exp(h).sum(1, keepdims=True)),
        ("Sigmoid", sigmoid),
    ][seed // 2]
    body = "\n".join([*lines, f"o = {last}(h12)", "y = Cast<to = 1>(o)"])
    agrees = judge(f"g (float[5,32] x, float[32,32] w) => (float[5,32] y) {{ {body} }}", x=x, w=w / 4)

    def chain(layers):
        h = x
        for _ in range(layers):
            h = h + np.tanh(h @ w / 4)
        return function(h)

    assert agrees(chain(12)) and not agrees(chain(9))


@pytest.mark.parametrize(
    ("ours", "theirs", "alike"),
    [
        (-65504, LOWEST, True),
        (-10003.5, LOWEST, True),
        (-1e4, -np.inf, True),
        (-np.inf, -1e9, True),
        (-1e4, -1e9, True),
        (-np.inf, LOWEST, True),
        (-1e6, -1e9, False),
        (-1e4, -2e4, False),
        (-65504, -4.2e9, False),
        (-np.inf, -7e5, False),
        (-50, -np.inf, False),
    ],
)
def test_masks(ours, theirs, alike):
    assert (measure.error(np.float32([ours, 1, 2]), np.float32([theirs, 1, 2])) == 0) == alike
    assert measure.error(np.float32([ours, 1, 2.1]), np.float32([theirs, 1, 2])) > 0.04


@pytest.mark.parametrize("axis", range(3))
def test_without_a_trace_a_small_slice_has_its_own_scale(axis):
    rng = np.random.default_rng(axis)
    theirs = rng.uniform(0, 640, (6, 6, 6))
    np.moveaxis(theirs, axis, 0)[4:] /= 640
    wrong = theirs.copy()
    np.moveaxis(wrong, axis, 0)[5, 2, 3] += 0.3
    assert measure.error(theirs.astype(np.float16), theirs) < 0.0098 < measure.error(wrong, theirs)


def test_small_channels_do_not_dilute_an_error_in_the_others():
    theirs, scale = np.tile([1.0, 1e-6], (100, 1)), np.tile([50.0, 1e-6], (100, 1))
    theirs[0, 0] = 50
    ours = theirs + np.array([0.1, 0])
    assert measure.error(ours, theirs, scale) == pytest.approx(
        np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    )


def test_integers_texts_sequences_and_maps():
    def differs(ours, theirs):
        return bool(measure.difference(ours, theirs, 1e-4, "NumPy"))

    assert differs(np.int64([10**9]), np.int64([10**9 + 1])) and not differs(np.int64([3]), np.int32([3]))
    assert differs(np.array(["a"], object), np.array(["b"])) and differs(np.array(["1"]), np.float32([1]))
    assert differs([np.ones(2)], [np.ones(2)] * 2) and not differs([np.ones(2)], [np.ones(2) + 1e-6])
    assert not differs([{"a": 0.25, "b": 0.75}], [{"b": 0.7500001, "a": 0.25}])
    assert differs([{"a": 0.25, "b": 0.75}], [{"a": 0.75, "b": 0.25}]) and differs({1: 0.5}, {2: 0.5})


def test_compare_does_not_blame_an_epsilon_that_float16_cannot_hold():
    text = "g (float[1] x) => (float[1] y) {{ e = Cast<to = {}>(x)\n y = Sign(x) }}"
    first, second = (onnxscope.record(model(text.format(to)), np.float32([1e-12])) for to in (1, 10))
    assert onnxscope.compare(first, second).first is None


def test_check_and_compare_see_tiny_outputs():
    x = np.linspace(1e-9, 2e-8, 8, dtype="f")
    right, wrong = (model(f"g (float[8] x) => (float[8] y) {{ y = {op}(x) }}") for op in ("Abs", "Neg"))
    assert onnxscope.check(wrong, x, reference=np.abs(x)).verdict == "suspect"
    first, second = onnxscope.record(right, x), onnxscope.record(wrong, x)
    assert onnxscope.compare(first, second).first.value == "y"
    assert onnxscope.compare(first, second, atol=1e-7).first is None


def test_a_constant_row_through_a_normalization_that_is_written_out_is_rounding():
    graph = model("""g (float[2, 7] x) => (float[2, 7] y)
        <int64[1] last = {1}, float tiny = {1e-12}, float[1] gain = {2}, float[1] bias = {1}> {
        mean = ReduceMean(x, last)  centred = Sub(x, mean)  squares = Mul(centred, centred)
        variance = ReduceMean(squares, last)  padded = Add(variance, tiny)  spread = Sqrt(padded)
        normal = Div(centred, spread)  scaled = Mul(normal, gain)  y = Add(scaled, bias) }""")
    x = np.float32([[0.7] * 7, range(7)])
    right = np.float32([[1] * 7, np.arange(-2, 5)])
    rounded = right + np.float32([[0.1], [0]])  # a mean that is off by one bit, over a spread of 1e-6
    assert onnxscope.check(graph, x, reference={"y": rounded}).verdict == "healthy"
    assert onnxscope.check(graph, x, reference={"y": right + np.float32([[0], [0.01]])}).verdict == "suspect"
