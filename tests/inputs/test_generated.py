"""Generated inputs suit the model: in their sizes, and in their numbers."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxscope
from tests.support.models import floats, model, session


def with_tables(text, **rows):
    made = model(text)
    tables = {name: np.arange(2.0 * count, dtype="f").reshape(count, 2) for name, count in rows.items()}
    made.graph.initializer.extend(numpy_helper.from_array(table, name) for name, table in tables.items())
    return made


TEXT = with_tables(
    """g (int64[batch,n] input_ids, int64[batch,n] position_ids, int64[batch,n] kinds) => (float[?,?,2] y) {
    a = Gather(words, input_ids) b = Gather(places, position_ids) c = Gather(types, kinds)
    y = Sum(a, b, c) }""",
    words=99,
    places=40,
    types=1,
)


def test_a_model_with_a_limit_is_healthy_and_the_report_states_the_limit():
    report = onnxscope.check(TEXT)
    assert report.verdict == "healthy" and "n ≤ 40" in str(report)
    with onnxscope.debug(TEXT) as debugger, onnxscope.record(TEXT) as trace:
        for other in (debugger.trace, trace):
            np.testing.assert_equal(other.feeds.given, report.evidence.trace.feeds.given)


def test_sizes_that_the_user_chose_stay_and_the_others_suit():
    assert onnxscope.check(TEXT, dims={"n": 41}, tries=False).verdict == "fails"
    feeds = onnxscope.record(TEXT, dims={"batch": 2}).feeds.given
    session(TEXT).run(None, feeds)
    assert feeds["position_ids"].tolist() == [list(range(40))] * 2
    assert len(np.unique(feeds["input_ids"])) == 80 and not feeds["kinds"].any()
    assert onnxscope.sweep(TEXT, over={"batch": [1, 2]}).working == [1, 2]


def test_lengths_are_those_of_their_input_and_other_integers_are_1():
    graph = model("""g (float[batch,n] wave, int64[batch] wave_lengths, int64[batch] parts) => (int64[?] y) {
        y = Div(wave_lengths, parts) }""")
    assert onnxscope.record(graph, dims={"n": 9, "batch": 2})["y"].tolist() == [9, 9]


def test_runs_find_a_size_where_the_formulas_cannot_tell():
    graph = model("""g (float[1,n] x) => (float[32] y) <int64[1] t = {32}, int64[1] flat = {-1}> {
        row = Reshape(x, flat) kept = Cast<to = 9>(row) some = Compress(row, kept) y = Reshape(some, t) }""")
    assert onnxscope.check(graph).verdict == "healthy"
    assert onnxscope.record(graph)["x"].shape == (1, 32)


def test_a_model_that_nothing_suits_fails():
    graph = model("""g (float[1,n] x) => (float[?,?] y) <int64[1] t = {7}> {
        twice = Concat<axis = 1>(x, x) y = Reshape(twice, t) }""")
    assert onnxscope.check(graph).verdict == "fails"


@pytest.mark.parametrize(("normalized", "verdict"), [("w", "healthy"), ("x", "suspect")])
def test_training_mode_is_no_fault_where_it_standardizes_weights(normalized, verdict):
    graph = model(f"""g (float[1,1,3] x) => (float[1,1,3] y)
        <float[1,1,3] w = {{1, 2, 4}}, float[1] one = {{1}}, float[1] zero = {{0}}> {{
        s, m, v = BatchNormalization<training_mode = 1>({normalized}, one, zero, zero, one)
        y = Mul(x, s) }}""")
    assert onnxscope.check(graph, floats(1, 1, 3)).verdict == verdict


def test_ids_are_followed_to_their_table_and_avoid_the_padding():
    graph = with_tables(
        """g (int64[1,n] ids) => (float[1,?,2] y, bool[1,n] padded) <int64 pad = {7}> {
        padded = Equal(ids, pad) twice = Concat<axis = 1>(ids, ids) y = Gather(words, twice) }""",
        words=12,
    )
    assert set(onnxscope.record(graph)["ids"].flat) == {4, 5, 6, 8, 9, 10, 11}
