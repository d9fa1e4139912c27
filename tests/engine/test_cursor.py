"""Scripts of a command and where the cursor must then be."""

import numpy as np
import pytest

import onnxscope
from onnxscope.engine.record import prepare
from tests.engine.test_control_flow import FEEDS, NESTED
from tests.support.models import case, floats, model


def where(step):
    return step and "".join([step.node, *(f"@{at}" for _, at in step.path if at is not None)])


def play(debugger, script):
    for line in script.split(","):
        command, expected = line.split()
        assert str(where(getattr(debugger, command)())) == expected, line


@pytest.fixture
def debugger():
    return onnxscope.debug(NESTED, FEEDS, run=False)


def test_step_goes_into_bodies_and_over_constants_and_back_retraces_it(debugger):
    assert debugger.current is None
    play(
        debugger,
        "step LATE@0, step SHIFTED@0, step AFTER@0, back SHIFTED@0, back LATE@0, back None, back None",
    )


def test_next_steps_over_and_finish_steps_out(debugger):
    play(
        debugger,
        "step LATE@0, next AFTER@0, next EACH@0, next ON@0, next LATE@1, step SHIFTED@1, finish AFTER@1",
    )
    play(debugger, "finish Y, step Y, run_back None, next Y")


def test_breakpoints_stop_both_ways(debugger):
    point = debugger.break_on("EACH")
    play(debugger, "run EACH@0, run EACH@1, run_back EACH@0, run_back None, next EACH@0")
    debugger.clear(point)
    debugger.break_on(op="Add", iteration=1)
    debugger.break_on(lambda step: step.node == "DOUBLED")
    play(debugger, "run SHIFTED@1, run DOUBLED@2, run Y")


def test_indexing_follows_the_cursor(debugger):
    assert debugger["x"].tolist() == [1, 2]
    assert debugger["yes"]
    with pytest.raises(onnxscope.OnnxscopeError, match="not been made yet"):
        debugger["after"]
    assert where(debugger.goto("EACH", iteration=1)) == "EACH@1"
    assert debugger["after"].tolist() == [3, 6]
    assert debugger["after", 2].tolist() == [6, 12]
    assert where(debugger.goto("doubled")) == "DOUBLED@2"


def test_it_rests_on_the_origin_and_run_stops_at_the_failure():
    debugger = onnxscope.debug(*case("crop-window-empty"))
    assert debugger.current.node == "/Slice_1"
    assert debugger["/Slice_1_output_0"].shape == (1, 2, 0, 157)
    assert debugger.run().error


def test_a_zero_breakpoint_stops_at_births_only():
    debugger = onnxscope.debug(*case("no-detections-reducemax"), run=False)
    debugger.break_on(zero=True)
    play(debugger, "run /NonZero, run /Gather_7")


def test_a_nan_breakpoint_stops_where_it_is_made():
    graph = model("g (float[2] x) => (float[2] z) { a = Neg(x) b = Sqrt(a) c = Abs(b) z = Neg(c) }")
    debugger = onnxscope.debug(graph, floats(2), run=False)
    debugger.break_on(nan=True)
    play(debugger, "run B, run Z")
    assert np.isnan(debugger["z"]).all()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (lambda d: d.goto("EACHH"), "Did you mean 'EACH'"),
        (lambda d: d.goto("DOUBLED", iteration=0), "did not run in iteration 0"),
        (lambda d: d.goto(999), "no step 999"),
        (lambda d: d.break_on("Nonsense"), "no node or operator"),
        (lambda d: d.break_on(), "Say what to stop on"),
        (lambda d: d["EACH"], "is a node. Its result is the value 'each'"),
        (lambda d: d.why("x", 3), "has no axis 3"),
    ],
)
def test_wrong_names_get_a_clear_error(debugger, command, message):
    with pytest.raises(onnxscope.OnnxscopeError, match=message):
        command(debugger)


def test_the_calls_take_the_records_that_they_gave():
    debugger = onnxscope.debug(*case("crop-window-empty"))
    finding = debugger.report.findings[0]
    assert debugger.goto(finding.symptom).error
    step = debugger.goto(finding.origin)
    (value,) = step.outputs
    assert debugger[value].shape == value.shape and debugger.why(value, 2).size == 0
    assert value.name in debugger and value.name in list(debugger.trace)
    assert debugger.goto("pos") is None and value.name not in debugger
    debugger.break_on(step)
    assert debugger.run() is step
    with pytest.raises(onnxscope.OnnxscopeError, match="add one for each"):
        debugger.break_on(op=["Conv", "Slice"])


def test_running_from_the_end_to_a_breakpoint_says_why_nothing_happens():
    debugger = onnxscope.debug(*case("crop-window-empty", "good.npz"))
    debugger.break_on("Slice")
    with pytest.warns(UserWarning, match="rests at the end"):
        debugger.run()


def test_a_value_that_is_not_recorded_yet_is_not_called_lost():
    trace = prepare(*case("crop-window-empty"), {}).trace
    with pytest.raises(onnxscope.OnnxscopeError, match="not been made yet"):
        trace.find("/Slice_1_output_0", -1)
