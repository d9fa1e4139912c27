import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.diagnosis.fix import Fix
from onnxscope.model.edit import SetOperand
from onnxscope.repro.reproducer import save_reproducer
from tests.engine.test_control_flow import CALLS, FEEDS, NESTED
from tests.support.models import CASES, case, floats, model, session

BRANCHES = model("""g (float[?] x, float[?] y) => (float[?] z) <float[1] w = {10}> { a = Neg(x) b =
    LeakyRelu<alpha = 0.5>(a) c = Mul(y, w) d, e = Split<num_outputs = 2>(c) z = Concat<axis = 0>(b, d, e)
    }""")


def test_allowzero_only_hides_the_fault_and_undo_brings_it_back(tmp_path):
    debugger = onnxscope.debug(*case("reshape-zero-beyond-rank"))
    debugger.set_attribute("/Reshape_1", "allowzero", 1)
    assert (debugger.report.verdict, debugger.report.findings[0].origin.node) == ("suspect", "/Slice_1")
    saved = debugger.save_model(tmp_path / "edited.onnx")
    assert session(saved).run(None, dict(np.load(case("reshape-zero-beyond-rank")[1])))[0].shape == (
        1,
        1,
        0,
        6,
        6,
    )
    debugger.undo()
    assert debugger.report.verdict == "fails"
    assert debugger.try_fix().outcome == "hides"
    debugger.undo()
    with pytest.raises(onnxscope.OnnxscopeError, match="no edit to undo"):
        debugger.undo()


@pytest.mark.parametrize(
    ("edit", "runs", "ends"),
    [
        (lambda d: d.set_attribute("B", "alpha", 2), 2, (-2, 2000)),
        (lambda d: d.set_attribute("B", "alpha", None), 2, (-0.01, 2000)),
        (lambda d: d.set_value("y", [3, 4]), 3, (-0.5, 40)),
        (lambda d: d.set_value("w", [1]), 3, (-0.5, 200)),
        (lambda d: d.set_value("a", [7]), 2, (7, 2000)),
        (lambda d: d.set_value("e", [7]), 1, (-0.5, 7)),
    ],
)
@pytest.mark.filterwarnings("ignore:The saved model no longer computes")
def test_only_what_depends_on_an_edit_runs_again(edit, runs, ends, tmp_path):
    debugger = onnxscope.debug(BRANCHES, {"x": floats(200), "y": floats(200)})
    store = debugger.trace._reader
    before = store.runs
    edit(debugger)
    assert (debugger.report.verdict, store.runs - before) == ("healthy", runs)
    assert debugger["z"][[0, -1]].tolist() == pytest.approx(ends)
    saved = debugger.save_model(tmp_path / "edited.onnx")
    onnx.checker.check_model(saved)
    np.testing.assert_equal(session(saved).run(None, debugger.trace.feeds.given), debugger.trace.outputs)


def test_edits_reach_into_bodies_and_functions():
    debugger = onnxscope.debug(NESTED, FEEDS)
    debugger.set_value("one", 5)
    assert debugger["y"].tolist() == [4, 8]
    debugger = onnxscope.debug(CALLS, floats(2))
    debugger.set_attribute("Y", "by", 2)
    assert debugger["z"].tolist() == [20, 40]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.set_attribute("B", "alfa", 1), "Did you mean 'alpha'"),
        (lambda d: d.set_attribute("Z", "axis", "last"), "takes int"),
        (lambda d: d.set_value("nope", 1), "no value 'nope'"),
        (lambda d: d.try_fix(), "No finding suggests a fix"),
        (lambda d: d.save_repro("nowhere"), "No finding shows at a node"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(edit, message):
    debugger = onnxscope.debug(BRANCHES, {"x": floats(2), "y": floats(2)})
    with pytest.raises(onnxscope.OnnxscopeError, match=message):
        edit(debugger)
    assert debugger["z"].tolist() == [-0.5, -1, 10, 20]


@pytest.mark.parametrize(
    "name",
    [
        "stale-value-info-after-input-resize",
        "nodes-not-sorted",
        "crop-float64-feeds",
        "feed-channels-last",
        "feed-input-dropped-by-exporter",
        "opset-newer-than-runtime",
        "pad-int64-sentinel",
    ],
)
def test_mechanical_fixes_cure(name, tmp_path):
    debugger = onnxscope.debug(*case(name))
    trial = debugger.try_fix()
    assert (trial.outcome, debugger.report.verdict) == ("cures", "healthy")
    onnx.checker.check_model(debugger.save_model(tmp_path / "fixed.onnx"))


def test_the_clamp_cures_the_int32_what_if():
    debugger = onnxscope.debug(*case("pad-int64-sentinel"), runtime="int32")
    assert (debugger.report.verdict, debugger["/Slice_output_0"].shape) == ("fails", (0, 2))
    assert "simulation" in str(debugger.report)
    assert debugger.try_fix().outcome == "cures"
    assert debugger["/Slice_output_0"].shape == (4, 2)


FAILING = [
    name
    for name, folder in CASES.items()
    if json.loads((folder / "expected.json").read_text())["failing_node"]
]


def checker_objection(path):
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError as error:
        return str(error).splitlines()[0]
    return None


@pytest.mark.parametrize("name", FAILING)
def test_every_case_that_fails_at_a_node_gives_a_verified_reproducer(name, tmp_path):
    debugger = onnxscope.debug(*case(name))
    made = debugger.save_repro(tmp_path)
    assert made.verified
    assert sorted(path.name for path in tmp_path.iterdir()) == ["inputs.npz", "model.onnx", "run.py"]
    if objection := checker_objection(tmp_path / "model.onnx"):  # then the fault itself is what it objects to
        assert objection == checker_objection(case(name)[0])
    assert onnxscope.check(tmp_path / "model.onnx", tmp_path / "inputs.npz").verdict == "fails"


def test_a_reproducer_is_small_and_its_script_shows_the_error(tmp_path):
    debugger = onnxscope.debug(*case("crop-window-empty"))
    debugger.save_repro(tmp_path)
    assert [node.name for node in onnx.load(tmp_path / "model.onnx").graph.node] == [
        "/Slice_1",
        "/Slice_2",
        "/fine/Conv",
    ]
    done = subprocess.run([sys.executable, tmp_path / "run.py"], capture_output=True, text=True, check=False)
    assert "Invalid input shape: {0,0}" in done.stderr
    with pytest.raises(onnxscope.OnnxscopeError, match="exists"):
        debugger.save_repro(tmp_path)


def test_an_empty_output_has_a_reproducer_too(tmp_path):
    assert onnxscope.debug(*case("no-detections-reducemax")).save_repro(tmp_path).verified


def test_a_list_takes_the_dtype_of_the_value_that_it_replaces_even_if_that_was_never_made():
    graph = model(
        "g (float[?] x, float[?] z) => (float[?] y) { c = Less(x, z) n = Not(c) y = Where(n, x, x) }"
    )
    for name in ("c", "n"):
        debugger = onnxscope.debug(graph, {"x": floats(2), "z": floats(3)})
        debugger.set_value(name, [1, 0])
        assert debugger.trace[name].dtype == bool
        assert debugger.trace["y"].tolist() == [1, 2]


@pytest.mark.parametrize("names", [["", "", ""], ["same", "same", "same"]])
@pytest.mark.parametrize("operand", ["zero", "bounds"])
def test_an_edit_that_only_inserts_a_node_is_no_cure(names, operand):
    graph = model("""g (float[?] x) => (float[?] y) <int64[1] zero = {0}> {
        s = Shape(x) bounds = Mul(s, zero) y = Slice(x, zero, bounds) }""")
    for node, name in zip(graph.graph.node, names, strict=True):
        node.name = name
    with onnxscope.debug(graph, [floats(2)]) as debugger:
        findings = debugger.report.findings
        (finding,) = [found for found in findings if found.origin]
        reader = next(step.spec for step in debugger.trace.steps if operand in step.spec.inputs)
        edit = SetOperand(reader.id, reader.inputs.index(operand), np.int64([0]))
        findings[findings.index(finding)] = replace(finding, fix=Fix("do nothing", (edit,)))
        assert debugger.try_fix().outcome == "fails"
        assert [found.origin.node for found in debugger.report.findings if found.origin] == [
            finding.origin.node
        ]


def test_a_finding_without_a_step_is_not_reproduced_by_the_failure_of_another(tmp_path):
    graph = model("g (float[n] x) => (float[2] y) <int64[1] two = {2}> { y = Reshape(r, two) r = Relu(x) }")
    report = onnxscope.check(graph, floats(3))
    (unsorted,) = [finding for finding in report.findings if finding.rule == "unsorted-nodes"]
    with pytest.raises(onnxscope.OnnxscopeError, match="nothing to cut out"):
        save_reproducer(report, unsorted, tmp_path, overwrite=False)
