"""The list of edits, what it says of their reach, and redo."""

import numpy as np
import onnxruntime
import pytest
from onnx import parser

import onnxscope
from tests.support.models import model

SUMS = model("""g (int64 n, float[1] x) => (float[1] y) <float[1] w = {0.1}> {
    y = Loop(n, "", x) <body = b (int64 i, bool go, float[1] sum) => (bool on, float[1] more) {
        on = Identity(go)
        step = Cast<to = 1>(i)
        bent = LeakyRelu<alpha = 0.1>(sum)
        more = Add(bent, step)
    }>
}""")
FEEDS = {"n": np.array(4), "x": np.float32([1])}


def test_an_edited_value_is_said_to_be_a_constant_of_every_iteration_and_of_the_saved_model(tmp_path):
    with onnxscope.debug(SUMS, FEEDS) as dbg:
        dbg.goto("step", iteration=2)
        assert repr(dbg.set_value("step", 10)) == (
            "Set step to 10.0 (was 2.0 in iteration 2). It applies to every iteration of Loop Y. "
            "step is now a constant for all inputs, also in a saved model."
        )
        assert "set step (now a constant of the model, in every iteration of Loop Y)" in str(dbg.report)
        with pytest.warns(UserWarning, match="The saved model no longer computes step"):
            path = dbg.save_model(tmp_path / "edited.onnx")
    assert onnxruntime.InferenceSession(path).run(None, FEEDS)[0].tolist() == [1 + 4 * 10]


def test_each_edit_is_listed_with_its_values_and_the_report_has_none_of_them():
    with onnxscope.debug(SUMS, FEEDS) as dbg:
        dbg.set_attribute("BENT", "alpha", 0.37)
        dbg.set_value("x", [-3])
        dbg.set_value("w", [0.123])
        dbg.set_attribute("BENT", "alpha", None)
        assert list(map(repr, dbg.edits)) == [
            "Set alpha of BENT to 0.37 (was 0.1). It applies to every iteration of Loop Y.",
            "Set x to [-3.0] (was [1.0]).",
            "Set w to [0.123] (was [0.1]).",
            "Remove alpha of BENT (was 0.37). It applies to every iteration of Loop Y.",
        ]
        assert "0.123" not in str(dbg.report) and "0.37" not in str(dbg.report)


def test_an_edit_in_a_function_is_said_to_reach_every_call():
    calls = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[1] x) => (float[1] y) { a = local.F(x) y = local.F(a) }
        <domain: "local", opset_import: ["": 18]> F (p) => (q) { q = LeakyRelu<alpha = 0.5>(p) }"""
    with onnxscope.debug(parser.parse_model(calls), np.float32([-1])) as dbg:
        edit = dbg.set_attribute(dbg.trace.steps[0], "alpha", 3.0)
        assert edit.remarks == ["It applies to every call of the function F."] and dbg["y"] == -9


def test_redo_returns_to_what_undo_left_until_a_new_edit_is_made():
    with onnxscope.debug(SUMS, FEEDS) as dbg:
        for start in (2, 3):
            dbg.set_value("x", [start])
        left = dbg.goto("more", iteration=1)
        dbg.undo()
        dbg.undo()
        assert dbg.edits == [] and dbg["y"] == 1 + 6
        dbg.redo()
        assert dbg["y"] == 2 + 6
        dbg.redo()
        assert dbg.current is left and dbg.trace["y"] == 3 + 6 and len(dbg.edits) == 2
        dbg.undo()
        dbg.set_value("n", 1)
        with pytest.raises(onnxscope.OnnxscopeError, match="no edit to redo"):
            dbg.redo()
