"""A size is called frozen, and a NaN a fault, only on what the trace shows. No help is filler."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxscope
from tests.support.models import floats, model

LEARNED = np.random.default_rng(0).standard_normal((4, 4)).astype("f")
MASK = np.triu(np.full((4, 4), -1e4, "f"), 1)


def findings(text, feeds, domains="", **constants):
    source = model(text, domains=domains)
    source.producer_name = "pytorch"
    source.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), n) for n, a in constants.items())
    return onnxscope.check(source, feeds, tries=False).findings


@pytest.mark.parametrize("name", ["causal_mask", "position.weight", "val_7"])
@pytest.mark.parametrize(("numbers", "rule"), [(MASK, "frozen-size"), (LEARNED, "size-mismatch")])
def test_a_constants_numbers_decide_and_its_name_does_not(name, numbers, rule):
    text = f'g (float[n,n] x) => (float[n,n] y) {{ y = Add(x, "{name}") }}'
    (finding,) = findings(text, floats(6, 6), **{name: numbers})
    assert finding.rule == rule
    assert "other weights" not in finding.help and "int()" not in finding.help


def test_a_layers_weight_is_no_frozen_size_however_regular():
    text = "g (float[1,n] x) => (float[1,4] y) { t = Transpose(w) y = MatMul(x, t) }"
    (finding,) = findings(text, floats(1, 6), w=np.ones((4, 4), "f"))
    assert finding.rule == "size-mismatch"
    assert finding.help == "this node needs x.shape[1] to equal 4, since the weight w is made for 4"


def test_a_wrong_transpose_in_an_attention_freezes_no_head_size():
    (finding,) = findings(
        """g (float[b,n,6] x) => (float[b,2,n,n] y) <int64[4] heads = {0, 0, 2, 3}> { r = Reshape(x, heads)
        q = Transpose<perm = [0,2,1,3]>(r) k = Transpose<perm = [0,2,1,3]>(r) y = MatMul(q, k) }""",
        floats(1, 5, 6),
    )
    assert (finding.rule, finding.origin.node, finding.lesson) == ("size-mismatch", "Y", "")
    assert finding.help.endswith("wrong order: check Q (perm [0,2,1,3]) and K (perm [0,2,1,3])")


def test_a_bias_of_zeros_behind_a_wrong_transpose_is_not_frozen():
    text = "g (float[n,4] x) => (float[?,?] y) { t = Transpose<perm = [1,0]>(x) y = Add(t, bias) }"
    assert findings(text, floats(7, 4), bias=np.zeros(4, "f"))[0].rule == "size-mismatch"


@pytest.mark.parametrize(
    ("shape", "target", "sizes"),
    [
        ((1, 2, 16), [1, 1, 2, 8], "the 2 is the input's x.shape[1]"),  # the 2 of the target is the heads'
        ((3, 5, 16), [1, 5, 16], "the 3 is the input's x.shape[0]"),
        ((1, 5, 16), [1, 5, 3, 8], None),
        ((1, 5, 16), [1, 5, 32], None),
        ((1, 5, 16), [1, 7, 15], None),
    ],
)
def test_a_target_is_frozen_only_if_the_other_axes_fit(shape, target, sizes):
    text = "g (float[b,n,16] x) => (float[] y) { y = Reshape(x, target) }"
    (finding,) = findings(text, floats(*shape), target=target)
    assert finding.rule == ("frozen-size" if sizes else "size-mismatch")
    assert finding.cause[0] == sizes if sizes else "int()" not in finding.help


def test_one_frozen_length_is_one_finding_and_another_dimension_is_another():
    text = """g (float[n,4] x, float[m] z) => (float[] a, float[] b, float[] c)
        <int64[3] heads = {4, 2, 2}, int64[1] two = {2}> {
        a = Reshape(x, heads) b = Add(x, mask) c = Reshape(z, two) }"""
    found = findings(text, [floats(6, 4), floats(3)], mask=MASK)
    assert sorted(sorted(place.node for place in each.symptoms) for each in found) == [["A", "B"], ["C"]]


def test_a_finding_with_nothing_to_advise_has_no_help_line():
    text = "g (float[2] x) => (float[2] y) { y = Add(v, w) }"
    (finding,) = findings(text, floats(2), v=floats(2), w=floats(3))
    assert finding.to_dict()["help"] == "" and "help" not in str(finding)


NAN = np.float32("nan")


@pytest.mark.parametrize(
    ("nodes", "reader"),
    [
        ("q = QuantizeLinear(x, bad) y = DequantizeLinear(q, one)", "Q"),
        ("t = Greater(x, bad) y = Cast<to = 1>(t)", "T"),
        ("y = Mul(x, bad)", "Y"),
        ("t = Greater(x, one) w = Where(t, x, bad) n = IsNaN(w) y = Where(n, one, w)", None),
        ("t = Greater(x, one) w = Where(t, x, bad) m = Less(w, one) y = Where(m, one, x)", None),
        ("unused = QuantizeLinear(x, bad) y = Neg(x)", None),
    ],
)
def test_a_nan_constant_is_a_fault_if_it_decides_an_output(nodes, reader):
    text = f"g (float[3] x) => (float[3] y) <float one = {{1}}> {{ {nodes} }}"
    found = [(each.rule, each.origin.node) for each in findings(text, floats(3), bad=NAN)]
    assert found == ([("nan-constant", reader)] if reader else [])


def test_a_nan_scale_is_named_although_a_later_one_hides_it():
    (finding,) = findings(
        """g (float[3] x) => (float[3] y) { a = QuantizeLinear(x, first) b = DequantizeLinear(a, first)
        c = QuantizeLinear(b, second) y = DequantizeLinear(c, second) }""",
        floats(3),
        first=NAN,
        second=NAN,
    )
    assert [line.split()[2] for line in finding.cause] == ["first", "second"]


@pytest.mark.parametrize("opset", [11, 18])
def test_a_squeeze_is_given_the_axes_that_are_always_1(opset):
    source = model(
        """g (float[n,1] x) => (float[1] y) <int64[1] at = {0}> { s = Squeeze(x) y = Gather(s, at) }""", opset
    )
    (finding,) = onnxscope.check(source, floats(1, 1)).findings
    assert (finding.fix.description, finding.fix.outcome) == ("give S the axes [1]", "cures")


@pytest.mark.parametrize(
    ("node", "shape", "held"),
    [
        ("Det(x)", (3,), "at least 2 axes, and x is float32[3]"),
        ("com.microsoft.Inverse(x)", (3,), "at least 2 axes, and x is float32[3]"),
        ("LRN<size = 3>(x)", (6, 7), "4 axes, and x is float32[6,7]"),
        ("EyeLike(x)", (2, 3, 7), "2 axes, and x is float32[2,3,7]"),
    ],
)
def test_a_rank_that_the_runtime_asks_for_is_held_against_the_operands(node, shape, held):
    text = f"g (float[] x) => (float[] y) {{ y = {node} }}"
    assert f"the message asks for {held}" in findings(text, floats(*shape), ', "com.microsoft" : 1')[0].help


def test_the_note_on_a_grouped_convtranspose_comes_only_on_request():
    source = model("""g (float[1,2,3] x) => (float[1,2,3] y) <float[2,1,1] w = {1, 2}> {
        y = ConvTranspose<group = 2>(x, w) }""")
    report = onnxscope.check(source, floats(1, 2, 3))
    assert report.findings == [] and "convtranspose" not in str(report)
    assert "note[grouped-convtranspose]" in str(report.with_notes())
    assert [found["rule"] for found in report.to_dict()["findings"]] == ["grouped-convtranspose"]
