"""Findings on operands that break a requirement, on unknown categories, and where no rule applies."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxscope
from tests.support.models import floats, model, session

DOMAINS = ', "com.microsoft" : 1, "ai.onnx.ml" : 3'


def build(text, opset=21, **weights):
    graph = model(text, opset, DOMAINS)
    graph.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return graph


def first(graph, feeds):
    return onnxscope.check(graph, feeds).findings[0]


def four_bits(points, block=16):
    return build(
        f"""g (float[?,32] x) => (float[?,3] y) {{
            y = com.microsoft.MatMulNBits<K = 32, N = 3, block_size = {block}>(x, w, s, points) }}""",
        w=np.ones((3, 2, 8), np.uint8),
        s=floats(3, 2),
        points=np.ones(points, np.uint8),
    )


def test_unpacked_zero_points_get_their_formula_and_the_advice_to_pack():
    (finding,) = onnxscope.check(four_bits((3, 2)), floats(1, 32)).findings
    assert (finding.rule, finding.kind, finding.inputs) == ("bad-operand", "load-error", ())
    assert finding.message.endswith("needs its zero_points to be [3,1] or [3], and points is uint8[3,2]")
    assert "ceil(32 / 16) = 2" in finding.cause[0] and "pack 2 numbers into a byte" in finding.help
    assert "into a byte" not in first(four_bits((3, 5)), floats(1, 32)).help
    assert onnxscope.check(four_bits((3, 1)), floats(1, 32)).verdict == "healthy"


def test_a_node_that_is_refused_before_it_runs_is_explained_too():
    finding = first(four_bits((3, 1), block=24), floats(1, 32))
    assert finding.symptom.step.stage == "compile"
    assert finding.message.endswith("block_size to be 16, 32, 64, 128 or 256, and it is 24")


def test_scales_for_another_axis_name_that_axis():
    text = "g (float[4,3] x) => (float[4,3] y) { v = DequantizeLinear(w, s) y = Add(x, v) }"
    finding = first(build(text, w=np.ones((4, 3), np.int8), s=floats(4)), floats(4, 3))
    assert finding.help == "the file is at fault: with axis 0 it runs (tried)"


def test_a_wrong_number_of_features_points_at_the_input():
    scaler = "ai.onnx.ml.Scaler<scale = [1.0, 2.0, 3.0], offset = [0.0, 0.0, 0.0]>"
    finding = first(build(f"g (float[?,?] x) => (float[?,?] y) {{ y = {scaler}(x) }}"), floats(2, 4))
    assert finding.message == "Scaler Y got 4 features in x float32[2,4], and needs 3"
    assert finding.inputs == ("x",) and "the 4 is the input x.shape[1]" in finding.cause


@pytest.mark.parametrize(
    ("token", "verdict"), [(5, "healthy"), (-6, "healthy"), (6, "suspect"), (-7, "suspect")]
)
def test_a_quantized_table_silently_gives_zeros_beyond_its_end(token, verdict):
    text = """g (int64[?] ids) => (float[?,16] y) {
        y = com.microsoft.GatherBlockQuantized<block_size = 16>(table, ids, s) }"""
    graph, ids = build(text, table=np.ones((6, 8), np.uint8), s=floats(6, 1)), np.int64([0, token])
    report = onnxscope.check(graph, ids)
    assert report.verdict == verdict
    assert session(graph).run(None, {"ids": ids})[0][1].any() == (verdict == "healthy")
    for finding in report.findings:
        assert f"the {token} is the input ids[1]" in finding.cause


def test_a_linear_model_silently_takes_too_few_features():
    linear = "ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0, 3.0]>"
    graph = build(f"g (float[?,?] x) => (float[?,1] y) {{ y = {linear}(x) }}")
    assert "got 2 features, was fitted on 3" in first(graph, floats(4, 2)).message
    assert not onnxscope.check(graph, floats(4, 3)).findings


@pytest.mark.parametrize(("batch", "verdict"), [(1, "healthy"), (2, "suspect"), (3, "healthy")])
def test_a_skip_input_for_another_batch_is_a_warning(batch, verdict):
    text = """g (float[?,2,4] x, float[?,2,4] skip) => (float[?,2,4] y) {
        y = com.microsoft.SkipLayerNormalization(x, skip, gamma) }"""
    feeds = [floats(3, 2, 4), floats(batch, 2, 4)]
    assert onnxscope.check(build(text, gamma=floats(4)), feeds).verdict == verdict


def test_upsample_cannot_shrink():
    graph = model("g (float[1,1,4,4] x, float[4] s) => (float[?,?,?,?] y) { y = Upsample(x, s) }", 9)
    finding = first(graph, [floats(1, 1, 4, 4), np.float32([1, 1, 2, 0.5])])
    assert "the scale 0.5 for axis 3" in finding.message and "opset 11" in finding.help


def test_two_minus_ones_are_named_as_such():
    graph = model("g (float[?,?] x, int64[3] to) => (float[?,?,?] y) { y = Reshape(x, to) }")
    assert first(graph, [floats(2, 5), np.int64([-1, -1, 3])]).message.endswith("only one entry may be -1")


def test_updates_of_the_wrong_rank_are_a_wrong_rank():
    graph = model("g (float[?,?] x, int64[2,1] at, float[?] v) => (float[?,?] y) { y = ScatterND(x, at, v) }")
    finding = first(graph, [floats(4, 5), np.int64([[0], [1]]), floats(5)])
    assert finding.rule == "wrong-rank" and "the shape [2,5]" in finding.message


def test_with_ceil_mode_a_window_may_hang_over_the_end():
    pool = "MaxPool<kernel_shape = [7], strides = [3], ceil_mode = 1>"
    graph = model(f"g (float[1,1,?] x) => (float[1,1,?] y) {{ y = {pool}(x) }}")
    assert "at least 5" in first(graph, floats(1, 1, 1)).message
    assert [onnxscope.check(graph, floats(1, 1, n)).verdict == "healthy" for n in (4, 5)] == [False, True]


@pytest.mark.parametrize(("target", "length", "axis"), [("minus, n", 1, 0), ("n, minus", 0, 1)])
def test_a_minus_one_takes_the_axis_of_1_that_the_target_leaves(target, length, axis):
    graph = model(f"""g (float[?,?] x) => (float[?,?] y) <int64[1] minus = {{-1}}> {{
        n = Shape<start = {length}, end = {length + 1}>(x)
        t = Concat<axis = 0>({target}) y = Reshape(x, t) }}""")
    with onnxscope.debug(graph, floats(1, 1)) as debugger:
        told = str(debugger.why("y", axis))
    assert f"x.shape[{axis}]" in told and f"x.shape[{length}]" not in told


TABLE = np.array([["a", "north"], ["b", " South"], ["c", "west"]], object)


def encoding(body):
    return build(f"""g (string[?,2] table) => (float[?,?,?] y) <int64[1] second = {{1}}> {{
        column = Gather<axis = 1>(table, second) {body} }}""")


def one_hot(zeros):
    return encoding(
        f'y = ai.onnx.ml.OneHotEncoder<cats_strings = ["north", "south"], zeros = {zeros}>(column)'
    )


def test_an_unknown_category_is_traced_to_its_column():
    finding = first(one_hot(zeros=0), TABLE)
    assert (finding.rule, finding.severity, finding.inputs) == ("unknown-category", "error", ("table",))
    assert finding.cause == (
        "the input table has “ South” in row 1, column 1",
        "it knows “north” and “south”; the nearest is “south”",
    )
    assert finding.also == ("it does not know “west” either",)


def test_an_ignored_category_is_only_a_note():
    report = onnxscope.check(one_hot(zeros=1), TABLE)
    assert report.verdict == "healthy" and [finding.severity for finding in report.findings] == ["note"]
    assert not onnxscope.check(one_hot(zeros=1), TABLE[:1]).findings


@pytest.mark.parametrize(
    "encoder",
    [
        'LabelEncoder<keys_strings = ["north", "south"], values_int64s = [0, 1], default_int64 = -1>',
        'CategoryMapper<cats_strings = ["north", "south"], cats_int64s = [0, 1], default_int64 = -1>',
    ],
)
def test_a_default_that_fails_later_is_traced_to_its_category(encoder):
    graph = encoding(f"""code = ai.onnx.ml.{encoder}(column)
        y = ai.onnx.ml.OneHotEncoder<cats_int64s = [0, 1], zeros = 0>(code)""")
    finding = first(graph, TABLE)
    assert (finding.origin.node, finding.symptom.node) == ("CODE", "Y")
    assert "“ South”" in finding.message and "its default -1" in finding.message


def test_with_no_rule_the_facts_are_given_and_nothing_is_blamed():
    graph = model("""g (float[?] x, int64 n) => (float[?] y) <int64 one = {1}> {
        axis = Add(n, one) y = CumSum<reverse = 1>(x, axis) }""")
    finding = first(graph, [floats(20), np.array(4)])
    assert finding.rule == "node-fails" and "cannot tell" in finding.help
    assert finding.cause == (
        "its attributes are reverse = 1",
        "operand 0 (x) is x, float32[20] with values from 1 to 20, an input of the model",
        "operand 1 (axis) is axis, int64[] = 5, made by Add AXIS from the input n",
    )
