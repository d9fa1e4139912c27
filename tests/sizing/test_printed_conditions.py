"""The words that `sizes` prints are as true as `accepts`: they are read back here, and held against runs."""

import re

import numpy as np
import onnx.parser
import pytest
from onnx import helper

import onnxscope
from onnxscope.sizing.requirements import require
from tests.support.models import floats, model, session
from tests.support.shape_trials import trial
from tests.support.sized_graphs import STEPS, branch, loop, sized_graph


def listed(text):
    """The numbers of `1, 4 to 9 or 12`."""
    spans = re.findall(r"(\d+)(?: to (\d+))?", text)
    return {number for first, last in spans for number in range(int(first), int(last or first) + 1)}


SAYINGS = {
    r"(?:is|are) (even|odd)": lambda n, parity: n % 2 == (parity == "odd"),
    r"(?:is|are) (no |a )?multiples? of (\d+)": lambda n, no, k: (n % int(k) == 0) != (no == "no "),
    r"leaves? a remainder of (.*) when divided by (\d+)": lambda n, some, k: n % int(k) in listed(some),
    r"must be (\d+).*": lambda n, only: n == int(only),
    r"(?:is|are) (not )?(\d[\d, tor]*)": lambda n, no, some: (n in listed(some)) != bool(no),
    r"([≤≥]) (\d+)": lambda n, sign, bound: n <= int(bound) if sign == "≤" else n >= int(bound),
}


def holds(text, point):
    """None if the words make no claim on these sizes."""
    if re.search("…|with exceptions|on the branch|long formula", text):
        return None
    text = re.sub(r" \(at .*", "", text)
    if relative := re.fullmatch(r"(.*) when (\w+) = (\d+)", text):
        return holds(relative[1], point) if point[relative[2]] == int(relative[3]) else None
    names, rest = re.match(r"((?:batch|length)(?: and \w+)? )?(.*)", text).groups()
    for pattern, says in SAYINGS.items() if names else ():
        if found := re.fullmatch(pattern, rest):
            return all(says(point[name], *found.groups()) for name in names.strip().split(" and "))
    text = re.sub(r"(.*) is a multiple of (.*)", r"(\1) % (\2) == 0", text)
    text = re.sub(r"(.*) = (.*), or one of them is 1", r"(\1) == (\2) or 1 in (\1, \2)", text)
    for sign, python in {" = ": " == ", "≤": "<=", "≥": ">=", "≠": "!="}.items():
        text = text.replace(sign, python)
    return bool(eval(text, {}, point))


def misstatements(graph, found):
    """Sizes that meet every condition must give a result, and those that break one must not be sound."""
    runtime, name, decided, wrong = session(graph), graph.graph.output[0].name, 0, []
    is_partial = found.unknown or found.remarks
    may_be_empty = 0 in (found.shapes.formulas(found.analysis.dimensions.model.graph, name) or ())
    for batch, length in [(batch, length) for batch in (1, 2, 5) for length in (*range(1, 20), 33, 2501)]:
        point = {"batch": batch, "length": length}
        truths = [(holds(c.text, point), c.effect) for c in found.conditions]
        broken = {effect for truth, effect in truths if truth is False}
        is_open = is_partial or any(truth is None for truth, _ in truths)
        if is_open and not broken:
            continue
        try:
            (output,) = runtime.run(None, {"x": floats(batch, 2, length)})
        except Exception:
            output = None
        decided += 1
        if not broken and (output is None or not (output.size or may_be_empty)):
            wrong.append((point, "meets all conditions"))
        if broken == {"fails"} and not is_open and output is not None and output.size:
            silent = [c for c in found.conditions if c.effect == "silent"]
            wrong += [] if silent else [(point, "runs")]
    return decided, wrong


def random_graph(seed):
    random = np.random.default_rng(seed)
    steps = [(branch, loop)[seed % 2], *random.choice([*STEPS, branch, loop], 2)]
    return sized_graph(seed, list(random.permutation(steps)))


def test_conditions_and_formulas_hold_on_random_graphs_with_if_and_loop():
    decided = 0
    for seed in range(13, 23):
        graph, feeds = random_graph(seed)
        found = onnxscope.sizes(graph, feeds, limits=onnxscope.Limits(work=3000))
        if "not seen to accept" not in str(found):
            count, wrong = misstatements(graph, found)
            assert wrong + trial(found, 12, inner=4, largest=24)[1] == [], (seed, found)
            decided += count
    assert decided > 250


def texts(*arguments):
    return [condition.text for condition in onnxscope.sizes(*arguments).conditions]


def test_a_period_longer_than_the_usual_range_is_found():
    graph = model("""g (float[n] x) => (float[n] y) <int64[1] hop = {16000}, int64[1] zero = {0}> {
        n = Shape(x) rest = Mod(n, hop) end = Neg(rest) pads = Concat<axis = 0>(zero, rest)
        longer = Pad(x, pads) cut = Slice(longer, zero, end) y = Add(cut, x) }""")
    assert texts(graph) == ["n is no multiple of 16000"]


def test_a_far_limit_on_a_product_is_told_as_a_product():
    graph = model("""g (float[h,w] x) => (float[?] y) <int64[1] flat = {-1}, int64[1] zero = {0},
        int64[1] most = {1000000}> { all = Reshape(x, flat) table = ConstantOfShape(most) n = Shape(all)
        part = Slice(table, zero, n) y = Add(all, part) }""")
    assert texts(graph) == ["h*w ≤ 1000000"]


def test_every_size_is_said_only_where_it_is_derived():
    assert "at every size" in str(onnxscope.sizes(model("g (float[n] x) => (float[n] y) { y = Neg(x) }")))
    halves = model("""g (float[n] x) => (float[?] y) <int64[1] two = {2}, int64[1] zero = {0}> {
        n = Shape(x) half = Div(n, two) odd = Mod(n, two) t = Sum(half, half, odd) y = Reshape(x, t) }""")
    said = str(onnxscope.sizes(halves, tries=False))
    assert "at every size" not in said and "examined: each size from 1 to 2,048" in said


def test_a_loop_whose_count_follows_a_size_gives_no_formula_for_what_it_changes():
    graph = model("""g (float[h,w] x) => (float[?,?] y, float[?,?] grown)
        <bool yes = {1}, int64 one = {1}, int64[1] z = {0}, int64[1] e = {20}, int64[1] ax = {1}> {
        s = Shape(x) trips = Gather(s, one) cut = Slice(x, z, e, ax) y = Add(cut, x)
        grown = Loop(trips, yes, x) <body = b (int64 i, bool go, float[] a) => (bool more, float[] longer) {
            more = Identity(go) longer = Concat<axis = 1>(a, x) }> }""")
    assert onnxscope.sizes(graph, floats(1, 20), limits=onnxscope.Limits(work=1)).shape("grown") == (
        "h",
        None,
    )


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("mode", "ceil"), [("SAME_UPPER", 0), ("SAME_LOWER", 1)])
def test_a_dilated_pool_is_padded_as_if_it_were_not(op, mode, ceil):
    window = f'auto_pad = "{mode}", dilations = [2], kernel_shape = [3], strides = [2], ceil_mode = {ceil}'
    graph = model(f"g (float[1,1,n] x) => (float[1,1,?] y) {{ y = {op}<{window}>(x) }}", 19)
    formula, runtime = onnxscope.sizes(graph).shape("y")[2], session(graph)
    for n in range(5, 14):
        assert eval(formula, {"n": n}) == runtime.run(None, {"x": floats(1, 1, n)})[0].shape[2]


def test_one_timestep_for_a_batch_is_meant():
    graph = model("g (float[batch,4] x, float[steps,1] t) => (float[?,4] y) { y = Add(x, t) }")
    found = onnxscope.sizes(graph)
    assert [(c.text, c.effect) for c in found.conditions] == [("batch = steps, or one of them is 1", "fails")]
    assert onnxscope.check(graph, [floats(3, 4), floats(1, 1)]).verdict == "healthy"


def test_check_knows_a_size_that_is_silently_wrong():
    graph = model("""g (float[1,n] x) => (float[1,?] y) <int64[1] a = {1}, int64[1] z = {99}> {
        rest = Slice(x, a, z, a) y = Sub(x, rest) }""")
    assert onnxscope.sizes(graph, floats(1, 2)).analysis.space.outcome({"n": 2}).first("silent")
    report = onnxscope.check(graph, floats(1, 2))
    assert (report.verdict, report.findings[0].rule) == ("suspect", "silent-size")


def test_many_inputs_make_one_condition_and_few_lines():
    names = [f"x{at}" for at in range(60)]
    inputs = [helper.make_tensor_value_info(name, 1, [None, 1]) for name in names]
    graph = model("g () => (float[?,?] y) { y = Concat<axis = 1>() }")
    graph.graph.input.extend(inputs)
    graph.graph.node[0].input.extend(names)
    found = onnxscope.sizes(graph)
    assert [(len(c.dimensions), c.confirmed) for c in found.conditions] == [(60, True)]
    assert len(found.analysis.survey.lines) <= 16 and found.unknown == []


def test_the_limit_on_work_names_what_it_leaves_out():
    graph = model("g (float[1,1,h,w] x) => (float[1,1,?,?] y) { y = MaxPool<kernel_shape = [3, 3]>(x) }")
    found = onnxscope.sizes(graph, tries=False, limits=onnxscope.Limits(work=1))
    assert "what the model needs of w" in found.unknown[0]


def is_accepted(graph, **sizes):
    return require(onnxscope.sizes(graph), [(name, [size]) for name, size in sizes.items()]).accepted


@pytest.mark.parametrize("other", ["steps", "mask"])
def test_no_broadcast_may_stretch_an_axis_that_the_output_declares(other):
    graph = model(
        f"g (float[batch,4] x, float[rows,1] {other}) => (float[batch,4] y) {{ y = Add(x, {other}) }}"
    )
    for batch, rows, is_meant in [(4, 1, True), (4, 4, True), (1, 4, False)]:
        assert (onnxscope.check(graph, [floats(batch, 4), floats(rows, 1)]).verdict == "healthy") == is_meant
        assert is_accepted(graph, batch=batch, rows=rows) == is_meant


def test_a_constant_that_freezes_the_declared_batch_is_not_accepted_at_one_row():
    graph = model("""g (float[batch,1] x) => (float[batch,1] y) <float[3,1] p = {1, 2, 3}> {
        sum = Add(x, p) y = Relu(sum) }""")
    assert onnxscope.check(graph, floats(1, 1)).verdict == "suspect"
    assert [is_accepted(graph, batch=batch) for batch in (1, 2, 3)] == [False, False, True]
    assert {condition.node for condition in onnxscope.sizes(graph).conditions} == {"SUM"}


def test_a_timestep_that_is_expanded_to_the_batch_gets_its_conditions():
    found = onnxscope.sizes(
        model("""g (float[batch] x, float[steps] t) => (float[batch] y) {
            s = Shape(x) each = Expand(t, s) y = Add(x, each) }""")
    )
    said = {(c.text, c.effect) for c in found.conditions}
    assert said == {("steps = batch, or one of them is 1", "fails"), ("steps ≤ batch", "silent")}
    assert found.unknown == []


def test_a_model_that_is_wrong_at_every_size_says_so_and_names_its_failure():
    found = onnxscope.sizes(
        model("""g (float[1,n] x) => (float[1,?] y) <int64[1] a = {1}, int64[1] z = {9999}> {
            rest = Slice(x, a, z, a) y = Sub(x, rest) }""")
    )
    assert ("fails", {"n": 3}) in [(c.effect, c.bad) for c in found.conditions]
    assert "no sizes were found at which nothing goes wrong; at n = 2, Sub Y silently" in str(found)


def test_check_states_the_same_least_size_as_sizes_where_an_empty_axis_fails_later():
    graph = model("""g (float[1,2,n] x) => (float[1,2,1] y) {
        pooled = AveragePool<kernel_shape = [7]>(x) y = GlobalAveragePool(pooled) }""")
    assert [c.text for c in onnxscope.sizes(graph).conditions] == ["n ≥ 7"]
    assert "the model needs: n ≥ 7;" in str(onnxscope.check(graph))


def test_an_output_that_a_branch_leaves_out_has_no_other_batch():
    merged = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[batch, 2] x, bool cached) => (float[batch, 2] y, float[batch, 2] keys) {
            y, keys = If(cached) <
                then_branch = a () => (y1, k1) { y1 = Neg(x) k1 = Constant<value = float[0, 2] {}>() },
                else_branch = b () => (y2, k2) { y2 = Neg(x) k2 = Abs(x) }>
        }""")
    report = onnxscope.check(merged, {"x": np.ones((1, 2), "f"), "cached": np.array(True)}, tries=False)
    assert "silent-size" not in [finding.rule for finding in report.findings]
