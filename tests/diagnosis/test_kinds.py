"""Kinds of fault that were once missed or told wrongly, each on a new model and with a near miss."""

import numpy as np
import pytest

import onnxscope
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.files import check_writable
from onnxscope.runtime.session import InSession, SessionSettings
from tests.support.models import floats, model, session

ML = ', "ai.onnx.ml": 1'


def projection(width):
    return model(f"""g (float[n,{width}] x) => (float[n,1] y) <float[3,1] w = {{1, 2, 3}}> {{
        r = Relu(x)
        y = MatMul(r, w)
    }}""")


def test_a_declared_size_is_not_blamed_on_the_feed():
    graph = model(
        """g (float[n,2] x) => (float[n,?] y) {
        y = ai.onnx.ml.Scaler<offset = [0.0, 0.0, 0.0], scale = [1.0, 1.0, 1.0]>(x)
    }""",
        domains=ML,
    )
    for faulty in (graph, projection(2)):
        report = onnxscope.check(faulty, floats(4, 2))
        assert "the model declares x.shape[1] as 2, so no feed can avoid this" in report.findings[0].cause
        assert report.findings[0].help.startswith("change the model")
        assert "tries" not in str(report)


def test_a_free_size_is_searched_for():
    report = onnxscope.check(projection("width"), floats(4, 2))
    assert "no feed" not in str(report)
    assert report.working_inputs["x"].shape == (4, 3)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("c = Cast<to = 11>(i) y = Add(x, c)", "float32 (1)"),
        ("c = Cast<to = 1>(i) y = Gather(x, c)", "int64 (7)"),
    ],
)
def test_a_cast_to_the_wrong_type_is_fixed(body, wanted):
    graph = model(f"g (float[2] x, int32[2] i) => (float[2] y) {{ {body} }}")
    finding = onnxscope.check(graph, {"x": floats(2), "i": np.array([0, 1], np.int32)}).findings[0]
    assert finding.fix.description == f"set the attribute “to” of C to {wanted}"
    assert finding.fix.outcome == "cures"


def test_of_two_casts_the_one_that_contradicts_its_declaration_is_blamed():
    graph = model("""g (float[2] x, int32[2] i) => (float16[2] y) <float16[2] c> {
        c = Cast<to = 1>(i)
        h = Cast<to = 10>(x)
        y = Mul(h, c)
    }""")
    finding = onnxscope.check(graph, {"x": floats(2), "i": np.array([0, 1], np.int32)}).findings[0]
    assert finding.fix.description == "set the attribute “to” of C to float16 (10)"


@pytest.mark.parametrize(("attribute", "marker"), [(", replaced_value_float = -1.0", "-1"), ("", "0")])
def test_nan_passes_an_imputer_with_another_marker(attribute, marker):
    graph = model(
        f"""g (float[n,2] x) => (float[n,2] y) {{
        same = Identity(x)
        y = ai.onnx.ml.Imputer<imputed_value_floats = [5.0]{attribute}>(same)
    }}""",
        domains=ML,
    )
    (finding,) = onnxscope.check(graph, np.array([[1, np.nan]], np.float32)).findings
    assert f"mark missing values in x as {marker}," in finding.help
    assert "nan_to_num" not in str(finding)


def quantized(first, scale, zero):
    return model(f"""g (float[n] x) => (float[n] y) <float s = {{{scale}}}, uint8 z = {{{zero}}}> {{
        t = {first}(x)
        q = QuantizeLinear(t, s, z)
        y = DequantizeLinear(q, s, z)
    }}""")


@pytest.mark.parametrize(("first", "name"), [("Identity", "the input x"), ("Neg", "t")])
def test_a_quantizer_clips_most_of_a_tensor(first, name):
    feed = np.array([1, 20, 30, -40, 50], np.float32)
    (finding,) = onnxscope.check(quantized(first, 0.02, 128), feed).findings
    assert finding.message == f"Quantization clips 4 of the 5 values of {name}"
    assert "cover -2.56 to 2.54" in finding.cause[0]
    assert finding.inputs == ("x",)


@pytest.mark.parametrize(
    ("first", "scale", "zero", "feed"),
    [
        pytest.param("Identity", 0.02, 128, [1, 2, -1, 0, 50], id="an outlier"),
        pytest.param("Neg", 0.02, 0, [-1, 20, 30, 40, 50], id="a Relu that the range stands for"),
        pytest.param("Abs", 6 / 255, 0, [1, 20, 30, 40, 50], id="a Relu6"),
        pytest.param("Neg", 0.02, 128, [1, 1e4, 1e4, 1e4, 1e4], id="a mask"),
    ],
)
def test_clipping_that_is_meant_is_no_fault(first, scale, zero, feed):
    assert onnxscope.check(quantized(first, scale, zero), np.array(feed, np.float32)).verdict == "healthy"


def test_a_negative_index_from_padding():
    graph = model("""g (int64[b,s] mask) => (float[b,s] y)
        <int64 one = {1}, int64 nine = {9}, float[4] table = {1, 2, 3, 4}> {
        seen = CumSum(mask, one)
        before = Sub(seen, one)
        none = Sub(seen, seen)
        below = Min(before, none)
        at = Mul(below, nine)
        y = Gather(table, at)
    }""")
    report = onnxscope.check(graph, np.array([[1, 1, 1], [0, 1, 1]]))
    assert "padding at the start of a row of mask" in report.findings[0].help
    assert report.working_inputs["mask"].tolist() == [[1, 1, 1], [1, 1, 0]]


@pytest.mark.parametrize(("operator", "feed"), [("Identity", -100), ("Neg", 100)])
def test_a_negative_index_never_asks_for_a_larger_table(operator, feed):
    graph = model(f"""g (int64[n] i) => (float[n] y) <float[2] table = {{1, 2}}> {{
        at = {operator}(i)
        y = Gather(table, at)
    }}""")
    advice = onnxscope.check(graph, np.array([0, feed]), tries=False).findings[0].help
    assert "enlarge" not in advice
    assert "padding" in advice or "negative" in advice


@pytest.mark.parametrize(
    ("declared", "body", "found"),
    [
        ("batch,4", "m = ReduceMax<axes = [0]>(x) y = Neg(m)", [("warning", "M")]),
        ("batch,width", "m = Neg(x) y = ReduceMax<axes = [1]>(m)", [("warning", "Y")]),
        ("batch,?", "y = Transpose(x)", []),
        ("batch,width", "y = Concat<axis = 1>(x, x)", []),
    ],
)
def test_an_output_loses_a_named_dimension(declared, body, found):
    graph = model(f"g (float[batch,width] x) => (float[{declared}] y) {{ {body} }}", opset=17)
    findings = onnxscope.check(graph, floats(3, 4), tries=False).findings
    assert [(f.severity, f.origin.node) for f in findings if f.rule == "dropped-dimension"] == found


def test_a_size_that_makes_a_divisor_zero_is_named_and_searched_for():
    graph = model("""g (float[batch,time] x) => (float[batch,time] y) <int64 one = {1}, int64 two = {2}> {
        shape = Shape(x)
        n = Gather(shape, one)
        fewer = Sub(n, two)
        divisor = Cast<to = 1>(fewer)
        y = Div(x, divisor)
    }""")
    report = onnxscope.check(graph, floats(3, 2))
    assert report.findings[0].cause[-1].endswith("the input x.shape[1] is 2")
    assert "epsilon" not in str(report)
    assert report.working_inputs["x"].shape == (3, 3)
    assert np.isfinite(session(graph).run(None, report.working_inputs)[0]).all()


def test_a_zero_in_the_data_is_not_put_down_to_a_size():
    report = onnxscope.check(
        model("g (float[n] x) => (float[n] y) { d = Sub(x, x) y = Div(x, d) }"), floats(2)
    )
    assert "epsilon" in report.findings[0].help
    assert report.working_inputs is None


def test_a_blob_in_the_shared_store_is_never_replaced(tmp_path):
    blob, own = tmp_path / "blobs/ab" / ("ab" * 32), tmp_path / "blobs/ab/abc.onnx"
    blob.parent.mkdir(parents=True)
    blob.touch()
    own.touch()
    (tmp_path / "model.onnx").symlink_to(blob)
    with pytest.raises(OnnxscopeError, match="Hugging Face's cache"):
        check_writable(tmp_path / "model.onnx", overwrite=True)
    check_writable(own, overwrite=True)


def test_a_library_that_only_the_session_had_leaves_the_verdict_open():
    private = model("g (float[2] x) => (float[2] y) { y = mine.Twice(x) }", domains=', "mine": 1')
    assert onnxscope.check(InSession(private, SessionSettings()), floats(2)).verdict == "unknown"
    assert onnxscope.check(private, floats(2)).verdict == "fails"
