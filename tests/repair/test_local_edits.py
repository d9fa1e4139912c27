"""One small edit that mends a model names the origin, and the help says whose fault it is."""

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import model


def numbers(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def with_weights(graph, w):
    graph.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    return graph


RIGHT = {"q": "0, 2, 1, 3", "heads": "0, 0, 2, 4", "axis": -1, "keep": 1, "new": 1}


def attention(layers=1, only=None, **slips):
    """Each layer has the slips, or with `only` that layer alone."""
    body, constants = "", ""
    for n in range(layers):
        own = RIGHT | (slips if only in (None, n) else {})
        constants += f"int64[4] heads{n} = {{{own['heads']}}}, int64[1] new{n} = {{{own['new']}}}, "
        body += f"""
        [Split{n}] h{n} = Reshape(x{n}, heads{n})
        [Query{n}] q{n} = Transpose<perm = [{own["q"]}]>(h{n})
        g{n} = Reshape(x{n}, heads) k{n} = Transpose<perm = [0, 2, 3, 1]>(g{n})
        v{n} = Transpose<perm = [0, 2, 1, 3]>(g{n}) s{n} = MatMul(q{n}, k{n})
        [Lift{n}] l{n} = Unsqueeze(mask, new{n}) m{n} = Unsqueeze(l{n}, two) a{n} = Add(s{n}, m{n})
        p{n} = Softmax(a{n}) c{n} = MatMul(p{n}, v{n}) t{n} = Transpose<perm = [0, 2, 1, 3]>(c{n})
        r{n} = Reshape(t{n}, back) [Mean{n}] e{n} = ReduceMean<keepdims = {own["keep"]}>(r{n}, last)
        d{n} = Sub(r{n}, e{n}) [Join{n}] j{n} = Concat<axis = {own["axis"]}>(d{n}, x{n})
        x{n + 1} = MatMul(j{n}, w)"""
    graph = model(f"""g (float[batch,length,8] x0, float[batch,length] mask)
        => (float[batch,length,8] x{layers})
        <{constants} int64[4] heads = {{0, 0, 2, 4}}, int64[3] back = {{0, 0, 8}}, int64[1] two = {{2}},
         int64[1] last = {{-1}}> {{ {body} }}""")
    return with_weights(graph, w=numbers(16, 8))


FEEDS = {"x0": numbers(3, 5, 8), "mask": numbers(3, 5)}


@pytest.mark.parametrize(
    ("slip", "rule", "origin", "cure"),
    [
        ({"q": "0, 2, 3, 1"}, "wrong-axes", "Query1", "perm [0,2,1,3]"),
        ({"q": "0, 1, 2, 3"}, "wrong-axes", "Query1", "perm [0,2,1,3]"),
        ({"axis": 1}, "wrong-axes", "Join1", "axis 2"),
        ({"keep": 0}, "wrong-axes", "Mean1", "keepdims 1"),
        ({"new": 2}, "wrong-axes", "Lift1", "axes [1]"),
        ({"heads": "0, 0, 4, 2"}, "wrong-size", "Split1", "the target [0,0,2,4]"),
        ({"heads": "0, 0, 3, 4"}, "wrong-size", "Split1", "the target [0,0,2,4]"),
    ],
)
def test_the_node_that_one_edit_mends_is_the_origin(slip, rule, origin, cure):
    report = onnxscope.check(attention(2, only=1, **slip), FEEDS)
    (finding,) = report.findings
    assert (finding.rule, finding.origin.node) == (rule, origin)
    assert finding.help.startswith(f"the file is at fault: with {cure} it runs, at this and at 2 other sizes")
    assert "frozen" not in str(report) and not finding.fix.verified


def test_a_slip_in_every_layer_is_mended_in_every_layer():
    (finding,) = onnxscope.check(attention(3, q="0, 2, 3, 1"), FEEDS).findings
    assert finding.origin.node == "Query0" and len(finding.fix.changes) == 3


def test_an_edit_is_a_repair_only_once_it_is_verified(tmp_path):
    faulty, expected = attention(q="0, 2, 3, 1"), onnxscope.record(attention(), FEEDS).outputs
    assert not onnxscope.fix(faulty, FEEDS).trusted
    saved = onnxscope.fix(faulty, FEEDS, expected).save(tmp_path / "fixed.onnx")
    assert onnxscope.check(saved, FEEDS, reference=expected).verdict == "healthy"


TWICE = """g (float[n,3] x) => (float[n,2] y) <float[3,2] w = {1, 5, 2, 7, 3, 4}> {
    [First] a = Transpose<perm = [1, 0]>(x) r = Relu(a) [Second] b = Transpose<perm = [0, 1]>(r)
    y = MatMul(b, w) }"""


def test_where_several_edits_would_do_it_says_so():
    (finding,) = onnxscope.check(model(TWICE), numbers(5, 3)).findings
    said = f"{finding.origin.node} {finding.also}"
    assert "First" in said and "Second" in said and "it also runs if you" in said


def test_expected_outputs_choose_among_the_edits():
    source = model("""g (float[n,2,2,3] x) => (float[n,3,2,2] y) <float[3,1,1] b = {1, 2, 3}> {
        [Turn] t = Transpose<perm = [0, 2, 1, 3]>(x) y = Add(t, b) }""")
    x = numbers(4, 2, 2, 3)
    for perm in ((0, 3, 1, 2), (0, 3, 2, 1)):
        expected = [x.transpose(perm) + np.float32([1, 2, 3])[:, None, None]]
        fix = onnxscope.check(source, x, reference=expected).findings[0].fix
        assert fix.verified and str(list(perm)).replace(" ", "") in fix.description


def test_a_weight_that_is_stored_the_wrong_way_round_is_found():
    source = model("g (float[n,3] x) => (float[n,2] y) { r = Relu(x) [Head] y = MatMul(r, w) }")
    (finding,) = onnxscope.check(with_weights(source, w=numbers(2, 3)), numbers(5, 3)).findings
    assert finding.origin.node == "Head" and "with w transposed to [3,2] it runs" in finding.help


SOUND = with_weights(
    model("""g (float[n,a,b] x) => (float[n,?,2] y) {
        t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(t, w) }"""),
    w=numbers(3, 2),
)


def test_a_sound_model_is_not_blamed_for_inputs_that_an_edit_would_suit():
    """With perm [0,1,2] it would run on these, and no longer on those that it was made for."""
    (finding,) = onnxscope.check(SOUND, numbers(4, 5, 3)).findings
    assert finding.rule not in ("wrong-axes", "wrong-size") and "the file is at fault" not in finding.help


@pytest.mark.parametrize(
    ("text", "feeds", "whose"),
    [
        ("(float[n] x) => (float[n] y) { y = Relu(x) }", np.ones(2), "the inputs"),
        ("(float[n] x, float[m] z) => (float[n] y) { y = Add(x, z) }",
         [numbers(2), numbers(3)], "the inputs"),
        ("(int64[n] x) => (float[n] y) <float[2] t = {1, 5}> { y = Gather(t, x) }",
         np.int64([0, 2]), "the inputs"),
        ("(float[n] x) => (float[n,1] y) <int64[2] s = {1, 1}> { y = Reshape(x, s) }",
         numbers(2), "the file"),
        # That a longer signal runs does not show that this one is too short.
        ("(float[n] x) => (float[2] y) <float[2] t = {1, 5}> { s = Concat<axis = 0>(x, x) y = Add(s, t) }",
         numbers(3), None),
        ("(float[2] x) => (float[2] y) { y = Log(x) }", np.float32([0, 1]), None),
    ],
)  # fmt: skip
def test_help_begins_with_whose_fault_it_is_only_where_that_was_shown(text, feeds, whose):
    help_ = onnxscope.check(model(f"g {text}"), feeds).findings[0].help
    assert help_.startswith(f"{whose} {'are' if whose == 'the inputs' else 'is'} at fault") == bool(whose)
    assert ("at fault" in help_) == bool(whose)


def first_finding(text, feeds, w=None):
    source = model(f"g {text}")
    return onnxscope.check(source if w is None else with_weights(source, w), feeds).findings[0]


@pytest.mark.parametrize("target", ["b, four, n, two", "b, n, two, four"])
def test_exchanged_sizes_of_a_computed_target_are_not_blamed_on_the_next_transpose(target):
    text = f"""(float[b,n,8] x) => (float[b,4,n,n] y) <int64[1] two = {{2}}, int64[1] four = {{4}}> {{
        b = Shape<end = 1>(x) n = Shape<start = 1, end = 2>(x)
        wrong = Concat<axis = 0>({target}) right = Concat<axis = 0>(b, n, four, two)
        [Heads] h = Reshape(x, wrong) q = Transpose<perm = [0, 2, 1, 3]>(h)
        g = Reshape(x, right) k = Transpose<perm = [0, 2, 3, 1]>(g) y = MatMul(q, k) }}"""
    finding = first_finding(text, numbers(3, 5, 8))
    assert finding.origin.node == "Heads" and "with the sizes in the order [3,5,4,2] it runs" in finding.help


def test_exchanged_operands_are_no_frozen_size():
    text = "(float[b,n,3] x) => (float[b,n,2] y) { r = Relu(x) [Head] y = MatMul(w, r) }"
    finding = first_finding(text, numbers(4, 5, 3), numbers(3, 2))
    assert (finding.rule, finding.origin.node) == ("wrong-axes", "Head")
    assert "with w and r exchanged it runs" in finding.help


SKIP = """(float[b,1,n] x) => (float[b,1,n] y) {{ [Down] d = Conv<strides = [{}], pads = [{}]>(x, w)
    u = Concat<axis = 2>(d, d) y = Add(u, x) }}"""


@pytest.mark.parametrize(("stride", "pads", "cure"), [(1, "1, 1", "strides [2]"), (2, "0, 0", "pads [1,1]")])
def test_a_wrong_window_on_one_of_two_branches_is_found(stride, pads, cure):
    finding = first_finding(SKIP.format(stride, pads), numbers(2, 1, 12), numbers(1, 1, 3))
    assert finding.origin.node == "Down" and finding.help.startswith(f"the file is at fault: with {cure}")


def test_a_sound_window_is_not_blamed_for_an_odd_size():
    finding = first_finding(SKIP.format(2, "1, 1"), numbers(2, 1, 13), numbers(1, 1, 3))
    assert finding.rule == "odd-size" and "the file is at fault" not in finding.help


GATE = """(float[b,3,h,w] x) => (float[b,3,h,w] y) <int64[2] axes = {{2, 3}}> {{
    g = ReduceMean<keepdims = 0>(x, axes) s = MatMul(g, w) {} }}"""


def test_an_operand_that_lacks_two_axes_is_found():
    text = GATE.format("[Gate] y = Mul(x, s)")
    finding = first_finding(text, numbers(2, 3, 5, 7), numbers(3, 3))
    assert finding.origin.node == "Gate" and "with s as [2,3,1,1] it runs" in finding.help


def test_inputs_are_not_blamed_where_the_model_ties_the_axes_of_one_feed():
    text = '(float[a,b] x) => (float[a,b] y) { t = Einsum<equation = "ab->ba">(x) y = Add(x, t) }'
    report = onnxscope.check(model(f"g {text}"), numbers(3, 5))
    assert "the inputs are at fault" not in str(report)


def test_an_edit_is_found_where_the_optimizer_fuses_the_failing_node_away():
    text = """(float[b,n,8] x) => (float[b,n,8] y)
        <float two = {2}, float tiny = {1e-6}, int64[1] last = {-1}> {
        p = Pow(x, two) [Mean] m = ReduceMean<keepdims = 0>(p, last) a = Add(m, tiny) r = Sqrt(a)
        d = Div(x, r) y = Mul(d, w) }"""
    report = onnxscope.check(with_weights(model(f"g {text}"), numbers(8)), numbers(3, 5, 8))
    assert report.verdict == "suspect" and report.findings[0].origin.node == "Mean"
    assert "with keepdims 1 it runs" in report.findings[0].help


def test_a_missing_transpose_is_not_made_up_for_by_a_reshape_that_scrambles():
    text = """(float[b,n,8] x) => (float[b,4,n,2] y) {
        b = Shape<end = 1>(x) n = Shape<start = 1, end = 2>(x) four = Constant<value_ints = [4]>()
        two = Constant<value_ints = [2]>() split = Concat<axis = 0>(b, n, four, two)
        h = Reshape(x, split) [Act] r = Relu(h)
        wanted = Concat<axis = 0>(b, four, n, two) z = ConstantOfShape(wanted) y = Add(r, z) }"""
    finding = first_finding(text, numbers(3, 5, 8))
    assert "transposed to [3,4,5,2] it runs" in finding.help
