"""A Loop is stopped only where it provably repeats itself for ever, and a long one says why it goes on."""

import random
import warnings

import numpy as np
import pytest

import onnxscope
from onnxscope.base import progress
from onnxscope.engine.record import finish, prepare
from onnxscope.render import banner
from tests.support.models import floats, model, session

CONSTANTS = """int64 huge = {9223372036854775807}, int64 large = {2147483647}, int64 fifty = {50},
    bool yes = {1}, float top = {50}, float one = {1}, float rare = {0.98},
    int64[1] start = {0}, int64[1] first = {1}, int64[1] end = {9999}"""
GOES_ON = "on = Identity(still)"
LIMITS = onnxscope.Limits(steps=1000)


def loop(body, trips='""'):
    return model(f"""g (float[n] x) => (float[?] y) <{CONSTANTS}> {{ y = Loop({trips}, yes, x)
        <body = body (int64 i, bool still, float[?] a) => (bool on, float[?] b) {{ {body} }}> }}""")


def recorded(graph, feeds):
    with warnings.catch_warnings(action="ignore"), onnxscope.record(graph, feeds, limits=LIMITS) as trace:
        return trace


def test_a_loop_that_repeats_its_state_is_refused_at_once():
    report = onnxscope.check(loop("b = Abs(a) on = Less(b, top)"), -floats(1))
    (found,) = report.findings
    assert (report.verdict, found.origin.node, len(report.evidence.trace.steps)) == ("suspect", "Y", 4)
    assert found.message == (
        "Loop Y repeats itself and never ends: "
        "iteration 2 would begin with the same carried values as iteration 1"
    )
    assert found.cause[0] == "it has no trip count" and "1 < 50" in found.cause[1]
    assert "model was stopped before its end" in str(banner.banner(report, found))


def test_a_trip_count_that_nobody_lives_to_see_does_not_count():
    with pytest.warns(UserWarning, match="ends in Loop Y, which repeats itself"):
        trace = onnxscope.record(loop(f"b = Neg(a) {GOES_ON}", "huge"), floats(2))
    assert not trace.complete and (trace.repetition.earlier.iteration, trace.repetition.iteration) == (2, 4)


ROTATE = "head = Slice(a, start, first) tail = Slice(a, first, end) b = Concat<axis = 0>(tail, head)"


def test_large_values_with_the_same_range_are_told_apart_by_their_numbers():
    trace = recorded(loop(f"{ROTATE} {GOES_ON}"), floats(70))
    assert trace.repetition.iteration - trace.repetition.earlier.iteration == 70


IN_A_BRANCH = (
    "If(yes) <then_branch = t () => (bool r) {{ {} }}, else_branch = e () => (bool s) {{ s = Not(yes) }}>"
)
DRAW = "drawn = RandomUniform<shape = [1], seed = 3.0>()"
ENDING = {
    "by its trip count": loop(f"b = Neg(a) {GOES_ON}", "fifty"),
    "by its iteration number": loop("b = Neg(a) on = Less(i, fifty)"),
    "by that number, read in a branch": loop("b = Neg(a) on = " + IN_A_BRANCH.format("r = Less(i, fifty)")),
    "by a state that waits for that number": loop(
        "late = Div(i, fifty) more = Cast<to = 1>(late) b = Add(a, more) on = Less(b, top)"
    ),
    "by a state that counts": loop("b = Add(a, one) on = Less(b, top)"),
    "by chance": loop(f"b = Identity(a) {DRAW} on = Less(drawn, rare)"),
    "by chance, in a branch": loop("b = Neg(a) on = " + IN_A_BRANCH.format(f"{DRAW} r = Less(drawn, rare)")),
}


@pytest.mark.parametrize("name", ENDING)
def test_a_loop_that_ends_runs_to_its_end(name):
    trace = recorded(ENDING[name], floats(1))
    assert trace.complete and len(trace.steps[-1].inner) > 4
    np.testing.assert_array_equal(trace["y"], session(ENDING[name]).run(None, {"x": floats(1)})[0])


UNPROVED = {
    "a trip count that can be reached": loop(f"b = Neg(a) {GOES_ON}", "large"),
    "a step that ends a plain run": loop(f"b = Neg(a) bad = Gather(a, fifty) {GOES_ON}"),
    "an index that runs out later": loop(f"b = Neg(a) item = Gather(a, i) {GOES_ON}"),
}


@pytest.mark.parametrize("name", UNPROVED)
def test_nothing_is_claimed_of_a_loop_that_may_end(name):
    trace = recorded(UNPROVED[name], floats(20))
    assert trace.at_step_limit and trace.repetition is None


def test_two_zeros_of_different_sign_are_different_states():
    graph = loop("b = Neg(a) turned = Div(one, a) on = Greater(turned, one)")
    assert recorded(graph, np.zeros(1, np.float32)).complete


@pytest.mark.parametrize("seed", range(12))
def test_a_walk_through_a_table_is_called_endless_exactly_if_it_never_meets_zero(seed):
    table = random.Random(seed).choices(range(12), k=12)
    graph = model("""g (int64[12] table, int64 at) => (int64 y) <int64 zero = {0}> { y = Loop("", "", at)
        <body = body (int64 i, bool still, int64 a) => (bool on, int64 b) {
            b = Gather(table, a) on = Greater(b, zero) }> }""")
    states = [1]
    for _ in range(100):
        states.append(table[states[-1]])
    trace = recorded(graph, {"table": np.array(table), "at": np.array(1)})
    assert trace.complete == (0 in states) == (trace.repetition is None)
    if trace.repetition:
        assert states[trace.repetition.earlier.iteration] == states[trace.repetition.iteration]


@pytest.mark.parametrize(
    ("body", "trips", "why"),
    [
        (GOES_ON, '""', "it has no trip count, and its body never changes the condition"),
        (
            "on = Greater(b, one)",
            "large",
            "is 2,147,483,647, and its condition, from Greater ON, is still true",
        ),
    ],
)
def test_the_progress_says_why_a_loop_is_still_going(body, trips, why):
    recorder = prepare(loop(f"b = Add(a, one) {body}", trips), floats(1), {"limits": LIMITS})
    with finish(recorder):
        second_line = recorder.progress[1].splitlines()[1]
    assert f"steps. {second_line}" in str(banner.recording("model", *recorder.progress, paused=False))
    assert second_line.startswith("Loop Y is still going after 499 iterations: ")
    assert second_line.endswith(f"{why}.")


def test_a_log_is_told_once_why_the_wait_may_never_end(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_IN_A_LOG", 0)
    with progress.progress("Recording", after=0) as update:
        update(0.5, "9 steps.\nLoop Y is still going.")
    assert capsys.readouterr().err == "Loop Y is still going.\n"
