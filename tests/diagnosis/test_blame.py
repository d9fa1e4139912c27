"""A finding points at what is wrong: the right feed, the right node, and advice that suits the exporter."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import case, floats, model


def first(graph, feeds):
    return onnxscope.check(graph, feeds, tries=False).findings[0]


def test_the_feed_that_disagrees_is_named_however_many_agree():
    names = "abcdefg"
    graph = model(
        f"g ({', '.join(f'float[n] {name}' for name in names)}) => (float[n] y) {{ y = Sum(a,b,c,d,e,f,g) }}"
    )
    report = onnxscope.check(graph, [floats(3 if name == "f" else 2) for name in names])
    assert "the dimension n is 3 in f (axis 0), and 2 in a" in report.findings[0].message
    assert "change f.shape[0] from 3 to 2 (tried" in report.findings[0].help


def test_a_disagreement_that_does_no_harm_is_not_blamed_for_another_fault():
    graph = model("""g (float[n] a, float[n] b) => (float[4] y, float[?] z) <int64[1] t = {4}> {
        y = Reshape(a, t) z = Neg(b) }""")
    assert first(graph, [floats(3), floats(6)]).rule == "frozen-size"


@pytest.mark.parametrize(("producer", "said"), [("pytorch", True), ("tf2onnx", False), ("", False)])
def test_only_a_traced_pytorch_graph_is_told_of_int_and_len(producer, said):
    graph = model("g (float[n] x) => (float[2,3] y) <int64[2] t = {2, 3}> { y = Reshape(x, t) }")
    graph.producer_name = producer
    finding = first(graph, floats(5))
    assert ("len()" in finding.help) == ("dynamo=True" in finding.help) == bool(finding.lesson) == said


def test_an_inequality_is_not_told_as_an_equality():
    graph = model("""g (float[n] x, int64[1] k) => (float[?] y) { y, i = TopK(x, k) }""")
    assert "equal" not in first(graph, [floats(3), np.int64([4])]).help


def test_a_wrong_rank_is_followed_through_an_if():
    finding = first(*case("vad-chunk-too-long-skips-squeeze"))
    assert (finding.origin.node, finding.inputs) == ("/If", ("input",))
    assert "does not squeeze" in finding.cause[0]


def test_a_wrong_rank_with_no_suspect_tells_where_the_axes_come_from():
    graph = model("""g (float[?,?] x) => (float[?,?,?] y) <int64[2] a = {0, 1}, float[1,1,2] w = {1, 1}> {
        u = Unsqueeze(x, a) r = Relu(u) y = Conv(r, w) }""")
    graph.graph.input[0].type.tensor_type.ClearField("shape")
    finding = first(graph, floats(2, 5))
    assert finding.cause == (
        "the input x has 2 axes, float32[2,5]",
        "Unsqueeze U turned float32[2,5] into float32[1,1,2,5]",
    )


def test_a_few_ids_beyond_a_table_are_no_swap():
    graph = model("""g (int64[1,n] ids, int64[1,n] positions) => (float[1,n] y)
        <float[9] words = {1,2,3,4,5,6,7,8,9}, float[4] places = {1,2,3,4}> {
        a = Gather(words, ids) b = Gather(places, positions) y = Add(a, b) }""")
    assert "swap" not in str(onnxscope.check(graph, [[[1, 2, 3, 1, 1]], [[0, 1, 2, 3, 4]]]))
    assert "swap positions and ids (tried" in str(onnxscope.check(graph, [[[0, 1, 2, 3]], [[8, 7, 5, 1]]]))


def test_one_number_that_breaks_two_nodes_is_one_fault():
    report = onnxscope.check(*case("crop-window-past-end"), tries=False)
    (fault,) = [finding for finding in report.findings if finding.severity != "note"]
    assert "because of the same pos[0], Gather /Gather_2 got the index 40" in fault.also[-1]


def test_the_headline_and_the_cause_quote_one_index():
    graph = model("g (int64[n] i) => (float[n] y) <float[2] w = {1, 2}> { y = Gather(w, i) }")
    finding = first(graph, np.int64([0, 5, 9]))
    assert "the index 9" in finding.message and finding.cause[0] == "the index is the input i[2], which is 9"


def test_a_zero_that_is_not_in_a_reshapes_target_gets_no_lesson_on_that():
    assert first(*case("unfold-window-longer-than-series")).lesson == ""
    assert first(*case("reshape-zero-beyond-rank")).lesson == "02-reshape-zero.ipynb"


MASKED = model("""g (int64[1,n] input_ids, int64[1,n] attention_mask) => (float[1,n] y)
    <float[9] words = {1,2,3,4,5,6,7,8,9}> {
    a = Gather(words, input_ids) m = Cast<to = 1>(attention_mask) y = Mul(a, m) }""")


def test_a_mask_that_holds_ids_is_a_swap():
    ids, mask = [[7, 3, 8, 0]], [[1, 1, 1, 0]]
    assert onnxscope.check(MASKED, [ids, mask]).verdict == "healthy"
    (finding,) = onnxscope.check(MASKED, [mask, ids]).findings
    assert finding.help.startswith("the inputs are at fault: swap attention_mask and input_ids (tried")


def test_a_mask_of_one_entry_for_a_whole_text_is_a_warning():
    finding = first(MASKED, [[[7, 3, 8]], [[1]]])
    assert (finding.rule, finding.severity, finding.symptom.node) == ("feed-dimension", "warning", "Y")


def test_the_tensors_of_a_sequence_are_told_apart():
    graph = model("g (seq(float[?,?]) xs) => (float[?,?] y) { y = ConcatFromSequence<axis = 0>(xs) }")
    assert "xs[1].shape[1]" in first(graph, {"xs": [floats(1, 3), floats(1, 4)]}).help
