"""Faults of models that run without an error, each beside sound models that look like it."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxscope
from tests.support.models import floats, model

ML = ', "ai.onnx.ml" : 3'
CONTRIB = ', "com.microsoft" : 1'


def faults(graph, **feeds):
    return [finding for finding in onnxscope.check(graph, feeds).findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("output", "packing"),
    [
        ("seq(map(int64, float))", "ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(root)"),
        ("seq(float[n, 2])", "SequenceConstruct(root)"),
        ("seq(float[1, 2])", "SplitToSequence(root)"),
    ],
)
def test_nan_inside_a_map_or_a_sequence(output, packing):
    graph = model(f"g (float[n, 2] x) => ({output} y) {{ root = Sqrt(x) y = {packing} }}", domains=ML)
    [found] = faults(graph, x=np.float32([[1, 4], [9, -1], [1, 1]]))
    assert (found.rule, found.origin.node) == ("non-finite", "ROOT")
    assert found.message == "The output “y” has 1 NaN among its 6 values"
    assert not faults(graph, x=floats(3, 2))


def dropout(ratio, mode, inputs=""):
    return model(f"""g (float[n] x {inputs}) => (float[n] y)
        <float ratio = {{{ratio}}}, bool on = {{1}}, bool off = {{0}}> {{ y = Dropout(x, ratio, {mode}) }}""")


def test_dropout_in_training_mode():
    [found] = faults(dropout(0.25, "on"), x=floats(8))
    assert found.message == "Dropout Y is in training mode"
    assert "25%" in found.cause[0]
    assert not faults(dropout(0.25, "off"), x=floats(8))
    assert not faults(dropout(0.0, "on"), x=floats(8))
    assert not faults(dropout(0.25, "fed", ", bool fed"), x=floats(8), fed=np.array(True))


@pytest.mark.parametrize(
    ("opset", "node", "trains"),
    [
        (15, "y, m, v = BatchNormalization<training_mode = 1>(x, one, one, one, one)", True),
        (13, "y, m, v, a, b = BatchNormalization(x, one, one, one, one)", True),
        (15, "y = BatchNormalization(x, one, one, one, one)", False),
        (15, "y, m, v = BatchNormalization<training_mode = 1>(x, one, one, mean, one)", False),
    ],
)
def test_batch_normalization_in_training_mode(opset, node, trains):
    text = f"""g (float[n, 2] x) => (float[n, 2] y) <float[2] one = {{1, 1}}>
        {{ mean = ReduceMean<axes = [0], keepdims = 0>(x) {node} }}"""
    assert [found.rule for found in faults(model(text, opset), x=floats(3, 2))] == ["training-mode"] * trains


def detector(scale, joining):
    return model(
        f"""g (float[n] boxes, float[n] logits) => (float[m] y)
        <float shared = {{{scale}}}, float fine = {{0.00392}}, uint8 zero = {{0}}> {{
            scores = Sigmoid(logits)
            {joining}
            y = DequantizeLinear(q, shared, zero)
        }}""",
        domains=CONTRIB,
    )


JOININGS = [
    "both = Concat<axis = 0>(boxes, scores) q = QuantizeLinear(both, shared, zero)",
    """s = QuantizeLinear(scores, fine, zero) back = DequantizeLinear(s, fine, zero)
    both = Concat<axis = 0>(boxes, back) flat = Identity(both) q = QuantizeLinear(flat, shared, zero)""",
    """s = QuantizeLinear(scores, fine, zero) b = QuantizeLinear(boxes, shared, zero)
    q = com.microsoft.QLinearConcat<axis = 0>(shared, zero, b, shared, zero, s, fine, zero)""",
]


@pytest.mark.parametrize("joining", JOININGS)
def test_scores_that_share_a_scale_with_boxes(joining):
    [found] = faults(detector(2.5, joining), boxes=200 * floats(3), logits=floats(3))
    assert found.message == "Quantization rounds 3 of the 6 values of the output “y” to 0"
    assert found.origin.node == "Q"
    assert "scores" in found.cause[1]
    assert found.cause[2].endswith("the input boxes, which reaches 600")
    # Nothing is detected, under a scale that suits scores.
    assert not faults(detector(0.01, joining), boxes=floats(3) / 2, logits=np.float32([-6, -6, -6]))


def test_a_whole_output_that_is_rounded_to_zero():
    graph = model("""g (float[n] x) => (float[n] y) <float scale = {1}, uint8 zero = {128}> {
        q = QuantizeLinear(x, scale, zero) back = DequantizeLinear(q, scale, zero) y = Relu(back) }""")
    [found] = faults(graph, x=floats(8) / 20)
    assert found.message == "Quantization rounds all of the output “y” to 0"
    assert found.cause[1] == "the input x reaches only 0.4"
    for sound in (floats(8), 0 * floats(8), -floats(8)):
        assert not faults(graph, x=sound)


def positions(nodes, x="float[b, t, 4]"):
    graph = model(f"""g ({x} x) => (float[?, ?, 4] y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] two = {{2}}, int64[1] last = {{-1}}, int64[1] far = {{1000000}}> {{ {nodes} }}""")
    graph.graph.initializer.append(numpy_helper.from_array(floats(5, 4), "table"))
    return graph


@pytest.mark.parametrize(
    ("nodes", "short", "right"),
    [
        ("y = Add(x, table)", 1, 5),
        ("wide = Unsqueeze(table, zero) y = Mul(wide, x)", 1, 5),
        (
            """a = Transpose<perm = [0, 2, 1]>(x) p = MaxPool<kernel_shape = [2], strides = [2]>(a)
            c = Transpose<perm = [0, 2, 1]>(p) y = Add(c, table)""",
            3,
            10,
        ),
    ],
)
def test_one_position_over_a_table(nodes, short, right):
    [found] = faults(positions(nodes), x=floats(2, short, 4))
    assert found.message.endswith("Y silently repeats a single position over the 5 rows of table")
    assert found.inputs == ("x",)
    assert "x.shape[1]" in found.help
    assert not faults(positions(nodes), x=floats(2, right, 4))


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize(
    "nodes",
    [
        "pooled = ReduceMean(x, one) y = Add(pooled, table)",
        "first = Slice(x, zero, one, one) y = Add(first, table)",
        "final = Slice(x, last, far, one) y = Add(final, table)",
        "n = Shape<start = 1, end = 2>(x) rows = Slice(table, zero, n) y = Add(x, rows)",
    ],
)
def test_a_position_that_is_meant_to_be_single(nodes, length):
    assert not faults(positions(nodes), x=floats(2, length, 4))


def test_an_axis_that_is_declared_as_one_or_is_the_batch():
    assert not faults(positions("y = Add(x, table)", "float[b, 1, 4]"), x=floats(2, 1, 4))
    assert not faults(positions("s = Add(x, table) y = Unsqueeze(s, zero)", "float[b, 4]"), x=floats(1, 4))


def test_the_zero_under_a_logarithm_is_followed_back_to_silence():
    graph = model("""g (float[1, 1, n] wave) => (float[1, 1, m] y) <float[1, 1, 2] w = {1, 2}> {
        real = Conv(wave, w) square = Mul(real, real) power = Add(square, square) y = Log(power) }""")
    [found] = faults(graph, wave=np.float32([[[0, 0, 0, 1, 2]]]))
    assert found.cause[2].startswith("Conv REAL: real[0,0,0] is 0")
    assert found.cause[3] == "the input wave has 3 zeros among its 5 values"


@pytest.mark.parametrize(("axis", "rules"), [(2, ["empty-slice"]), (1, [])])
def test_an_empty_operand_of_a_concat_is_harmless_only_if_it_takes_no_room(axis, rules):
    source = model(f"""g (float[1,n,4] x) => (float[1,?,?] y) <int64[1] one = {{1}}, int64[1] end = {{99}}> {{
        rest = Slice(x, one, end, one) y = Concat<axis = {axis}>(x, rest) }}""")
    report = onnxscope.check(source, {"x": np.ones((1, 1, 4), np.float32)}, tries=False)
    assert [finding.rule for finding in report.findings if finding.severity != "note"] == rules
    assert ("unwritten" in str(report), "harmless" in str(report)) == (bool(rules), not rules)
