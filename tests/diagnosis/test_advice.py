"""What a finding tells the user to do must be true."""

import re

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import case, floats, model


@pytest.mark.parametrize(
    ("text", "feeds", "said"),
    [
        (
            "g (float[?,4] x) => (float[?,?] y) <int64[2] t = {-1, 3}> { y = Reshape(x, t) }",
            floats(4, 4),
            "from 4 to 3 or 6 (tried: 3, 6 and 9 work), since the model needs a multiple of 3",
        ),
        (
            "g (float[4] x, int32[1] t) => (float[?] y) { y = Reshape(x, t) }",
            {"x": floats(4), "t": [4]},
            "cast t to int64",
        ),
        ("g (float[1] x) => (float[1] y) { y = Acos(x) }", [1.000001], "x is 1.00000095"),
        (
            """g (float[2,2] x) => (float[2] y) <int64[1] a = {1}, float p = {-0.5}> {
                degree = ReduceSum<keepdims = 0>(x, a) y = Pow(degree, p) }""",
            [[1, 1], [0, 0]],
            "degree[1] is 0",
        ),
        (
            "g (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Neg(x) }",
            floats(1, 16, 16, 3),
            "its channels seem to be on axis 3",
        ),
    ],
)
def test_the_report_says(text, feeds, said):
    assert said in str(onnxscope.check(model(text), feeds))


@pytest.mark.parametrize(
    ("feeds", "repair"),
    [
        ([floats(8, 8, 3), floats(1, 2)], "add a batch axis to x and transpose it by (0, 3, 1, 2)"),
        ([floats(1, 2), floats(1, 3, 8, 8)], "swap x and z"),
    ],
)
def test_a_repair_of_the_feeds_names_itself_and_cures(feeds, repair):
    graph = model(
        "g (float[n,3,8,8] x, float[n,2] z) => (float[n,3,8,8] y, float[n,2] w) { y = Neg(x) w = Neg(z) }"
    )
    trial = onnxscope.debug(graph, feeds).try_fix()
    assert (trial.fix, trial.outcome) == (repair, "cures")
    assert "on inputs that are changed" in trial.message
    assert trial.report.remarks[0] == f"this is after your edits: {repair}"


def test_a_shape_in_external_data_is_named_and_the_saved_fix_loads(tmp_path):
    graph = model("g (float[600] x) => (float[2,300] y) { s = Add(x, w) y = Reshape(s, t) }")
    for name, array in {"t": np.int64([2, 300]), "w": floats(600)}.items():
        graph.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(graph, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    debugger = onnxscope.debug(tmp_path / "m.onnx", floats(600))
    (finding,) = debugger.report.findings
    assert finding.rule == "external-constant" and finding.message.startswith("The constant t decides")
    assert debugger.try_fix().outcome == "cures"
    assert "m.onnx (edited)" in str(debugger.report)
    assert onnxscope.check(debugger.save_model(tmp_path / "fixed.onnx"), floats(600)).verdict == "healthy"
    assert (tmp_path / "fixed.onnx.data").stat().st_size == 2400


def test_a_recording_that_is_cut_short_does_not_vouch_for_the_nodes():
    report = onnxscope.check(*case("crop-window-empty"), limits=onnxscope.Limits(steps=3))
    assert "record to the end" in str(report)
    assert not re.search("works by itself|Loop", str(report))
