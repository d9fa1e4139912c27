"""Where its branches go the same way, a formula holds, and a step succeeds exactly if its requirements do."""

import contextlib
import random

import numpy as np
import pytest

import onnxscope
from onnxscope.operators.call import ELEMENTS, SHAPES
from onnxscope.operators.terms import RELATIONS, Ref
from onnxscope.provenance import running
from onnxscope.provenance.links import Provenance
from tests.support.models import floats, model, session
from tests.support.terms import evaluate

SIZE, SOME, BOUND, STEP = range(6), range(1, 13), range(-7, 8), (-2, -1, 1, 1, 2, 3)
FEW, TARGET = (1, 2, 3, 4), (-1, -1, 0, 1, 2, 3, 4, 6)
FILL = " y = ConstantOfShape(n)"
# A graph's body, and what to draw its feeds from: the axes of x and w, and the elements of the others.
GRAPHS = [
    ("y = Slice(x, a, b, zero, c)", {"x": [SIZE], "a": [BOUND], "b": [BOUND], "c": [STEP]}),
    ("y = Slice(x, a, far, zero, c)", {"x": [SIZE], "a": [BOUND], "c": [STEP]}),
    ("y = Reshape(x, a)", {"x": [FEW] * 3, "a": [TARGET] * 2}),
    ("y = Reshape(x, a)", {"x": [FEW] * 2, "a": [TARGET] * 3}),
    ("y = Add(x, w)", {"x": [range(4)] * 2, "w": [range(4)] * 2}),
    ("y = MatMul(x, w)", {"x": [FEW] * 3, "w": [FEW] * 3}),
    ("v = Transpose(x) y = Gemm(x, v, w)", {"x": [FEW] * 2, "w": [FEW] * 2}),
    ("y = Expand(x, a)", {"x": [FEW], "a": [FEW] * 2}),
    ("y = Squeeze(x)", {"x": [FEW] * 3}),
    ("y = Squeeze(x, a)", {"x": [(1, 2)] * 2, "a": [range(-2, 2)]}),
    ("y = Concat<axis = 0>(x, w)", {"x": [FEW] * 2, "w": [FEW] * 2}),
    ("y = Tile(x, a)", {"x": [SIZE], "a": [range(-1, 4)]}),
    ("y, z = TopK(x, a)", {"x": [SOME], "a": [BOUND]}),
    ("y, z, v = Split(x)", {"x": [SOME]}),
    ("y, z = Split(x, a)", {"x": [SIZE], "a": [FEW] * 2}),
    ("y = Pad(x, a)", {"x": [range(4, 9)], "a": [range(-2, 3)] * 2}),
    ('y = Pad<mode = "reflect">(x, a)', {"x": [FEW], "a": [SIZE] * 2}),
    ("y = Gather(x, a)", {"x": [SOME], "a": [BOUND]}),
    ("y = Conv<strides = [2], pads = [1, 0]>(x, w)", {"x": [[1], (1, 2), SOME], "w": [FEW, (1, 2), SOME]}),
    ("y = ConvTranspose<strides = [2], pads = [2, 2]>(x, w)", {"x": [[1], [1], FEW], "w": [[1], FEW, FEW]}),
    ("y = MaxPool<kernel_shape = [5], strides = [2]>(x)", {"x": [[1], FEW, SOME]}),
    ("y = MaxPool<kernel_shape = [2], strides = [3], ceil_mode = 1>(x)", {"x": [[1], FEW, SOME]}),
    ("y = SpaceToDepth<blocksize = 2>(x)", {"x": [[1], FEW, FEW, FEW]}),
    (
        "p = Squeeze(a) q = Squeeze(b) r = Squeeze(c) y = Range(p, q, r)",
        {"a": [BOUND], "b": [BOUND], "c": [STEP]},
    ),
    ("s = Shape(x) n = Div(s, a)" + FILL, {"x": [SOME], "a": [FEW]}),
    ("s = Shape(x) n = Gather(s, a)" + FILL, {"x": [FEW] * 3, "a": [range(-3, 3)]}),
    ("s = Shape(x) t = Less(s, a) n = Where(t, s, b)" + FILL, {"x": [SIZE], "a": [SIZE], "b": [BOUND]}),
    ("s = Shape(x) n = Min(s, a)" + FILL, {"x": [SIZE], "a": [BOUND]}),
    ("s = Shape(x) f = Cast<to = 1>(s) h = Mul(f, half) n = Cast<to = 7>(h)" + FILL, {"x": [SOME]}),
    ("s = Shape(w) t = Slice(x, zero, s) y = Add(t, w)", {"x": [SIZE], "w": [SIZE]}),
]
CONSTANTS = "<int64[1] zero = {0}, int64[1] far = {9223372036854775807}, float half = {0.5}>"


def build(body, ranges):
    ports = [
        f"float[{','.join('?' * len(axes))}] {name}" if name in "xw" else f"int64[{len(axes)}] {name}"
        for name, axes in ranges.items()
    ]
    graph = model(f"g ({', '.join(ports)}) => (float[?] y) {CONSTANTS} {{ {body} }}", opset=17)
    graph.graph.output[0].ClearField("type")
    return graph


def feeds(numbers):
    return {name: floats(*given) if name in "xw" else np.array(given) for name, given in numbers.items()}


class Elsewhere:
    """A trace's formulas, worked out for other feeds."""

    def __init__(self, provenance, numbers):
        self.provenance, self.numbers = provenance, numbers

    def of_ref(self, ref):
        if ref.value.role == "input" and (ref.kind == "element" or ref.value.name in "xw"):
            return self.numbers[ref.value.name][ref.at]
        self.follow(branch for branch in self.provenance.branches(ref) if branch.binding)
        return self.of(self.provenance.link(ref))

    def of(self, term):
        return evaluate(term, {ref: self.of_ref(ref) for ref in term.operands})

    def meets(self, condition):
        return RELATIONS[condition.relation](self.of(condition.left), self.of(condition.right))

    def follow(self, branches):
        if any(self.meets(branch) != branch.met for branch in branches):
            raise TurnedError


class TurnedError(Exception):
    pass


def really(runner, numbers):
    """The shape of y in plain ONNX Runtime; None if the run fails."""
    try:
        return runner.run(["y"], feeds(numbers))[0].shape
    except Exception:
        return None


def predicted_success(provenance, numbers):
    there = Elsewhere(provenance, numbers)
    for step in provenance.trace.steps:
        prediction = provenance.predict(step)
        there.follow(prediction.branches)
        if not all(there.meets(requirement) for requirement in prediction.requirements):
            return False
        if prediction.outcome != "answered" or (step.error and "y" not in step.spec.outputs):
            raise TurnedError  # nothing was recorded of the rest
    return True


def compare(provenance, runner, numbers):
    """Check what is claimed for these feeds, and return how many claims that was."""
    shape, claims = really(runner, numbers), 0
    with contextlib.suppress(TurnedError, ZeroDivisionError):
        assert predicted_success(provenance, numbers) == (shape is not None)
        claims += 1
    result = provenance.trace.results[0] if not provenance.trace.failures else None
    for axis in range(len(result.shape) if result and shape is not None else 0):
        with contextlib.suppress(TurnedError):
            assert Elsewhere(provenance, numbers).of_ref(Ref("axis", result, axis)) == shape[axis]
            claims += 1
    return claims


@pytest.mark.parametrize(("body", "ranges"), GRAPHS, ids=[body for body, _ in GRAPHS])
def test_formulas_and_requirements_hold_at_other_sizes(body, ranges):
    rng, graph, claims = random.Random(body), build(body, ranges), 0
    runner = session(graph)
    for _ in range(25):
        given = {name: [rng.choice(each) for each in axes] for name, axes in ranges.items()}
        with onnxscope.record(graph, feeds(given)) as trace:
            provenance = Provenance(trace)
            for prediction in map(provenance.predict, trace.steps):
                assert bool(prediction.conflicts) != all(each.met for each in prediction.requirements)
            for _ in range(30):
                other = {
                    name: [
                        rng.choice(each) if rng.random() < 0.5 else old
                        for each, old in zip(axes, given[name], strict=True)
                    ]
                    for name, axes in ranges.items()
                }
                try:
                    claims += compare(provenance, runner, other) if other != given else 0
                except AssertionError as error:
                    error.add_note(f"recorded at {given}, replayed at {other}")
                    raise
    assert claims >= 50


def test_a_healthy_step_has_its_requirements_and_branches():
    with onnxscope.record(
        build("y = Add(x, w)", {"x": "..", "w": ".."}), feeds({"x": [3, 4], "w": [1, 4]})
    ) as trace:
        prediction = Provenance(trace).predict(trace.steps[0])
    (requirement,) = prediction.requirements
    assert (requirement.left.ref.name, requirement.relation, requirement.right.ref.name) == (
        "x.shape[1]",
        "==",
        "w.shape[1]",
    )
    assert requirement.met and not prediction.conflicts
    assert [b.left.ref.name for b in prediction.branches if b.kind == "one" and b.met] == ["w.shape[0]"]


@pytest.mark.parametrize(("table", "advised"), [(10, False), (20, True)])
def test_no_size_is_advised_that_a_slice_on_the_way_would_clamp(table, advised):
    graph = model(f"""g (float[?] x, float[{table}] table, float[12] w) => (float[?] y)
        <int64[1] zero = {{0}}> {{ n = Shape(x) part = Slice(table, zero, n) y = Add(part, w) }}""")
    with onnxscope.debug(graph, {"x": floats(5), "table": floats(table), "w": floats(12)}) as debugger:
        assert ("from 5 to 12 (tried" in str(debugger.report)) == advised


def test_an_ambiguous_minus_one_has_a_code():
    graph = build("y = Reshape(x, a)", {"x": "..", "a": ".."})
    with onnxscope.record(graph, feeds({"x": [0, 3], "a": [0, -1]})) as trace:
        assert [c.code for c in Provenance(trace).predict(trace.steps[0]).conflicts] == [
            "ambiguous-minus-one"
        ]


@pytest.mark.parametrize(("rules", "operator"), [(SHAPES, "ConstantOfShape"), (ELEMENTS, "Shape")])
def test_a_bug_in_a_rule_is_raised_in_tests_and_owned_up_to_for_users(rules, operator, monkeypatch):
    monkeypatch.setitem(rules, operator, lambda call, *_: call.typo)
    graph = build("n = Shape(x)" + FILL, {"x": "."})
    with onnxscope.debug(graph, floats(3)) as debugger, pytest.raises(AttributeError, match="typo"):
        debugger.why("y", 0)
    monkeypatch.setattr(running, "RAISE_BUGS", False)
    with onnxscope.debug(graph, floats(3)) as debugger:
        told = str(debugger.why("y", 0))
    assert "a bug in onnxscope" in told and "no rule" not in told


def test_a_rule_declines_operands_that_make_no_sense():
    with onnxscope.record(build("y = Det(x)", {"x": "."}), floats(3)) as trace:
        assert Provenance(trace).predict(trace.steps[0]).outcome == "declined"
