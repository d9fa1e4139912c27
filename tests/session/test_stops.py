"""Typed conditions of breakpoints, and the move to the next iteration."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import model
from tests.support.nested import nested
from tests.support.views import loop

CHAIN = model("""g (float[2,2] x) => (float[?,?] y) <int64[1] one = {1}, float ten = {10}> {
    a = Mul(x, ten) b = Log(a) c = ReduceMax<keepdims = 0>(x) d = Slice(x, one, one) y = Neg(d) }""")


@pytest.fixture(scope="module")
def chain():
    with onnxscope.debug(CHAIN, np.float32([[0, -1], [0.1, -2]])) as dbg:
        yield dbg


@pytest.mark.parametrize(
    ("condition", "nodes"),
    [
        ("max >= 1", "A"),
        ("max == 0.1", "C"),
        ("min < -1e30", "B"),
        ("nans == 2 and infs == 1", "B"),
        ("0 in shape", "DY"),
        ("shape == [2, 2] and not op == 'Log'", "A"),
        ("shape[-1] == 2 and size < 4", "DY"),
        ("not shape[0] == 2", "DY"),
        ("not max > 0", "B"),
        ("rank == 0 or node == 'Y'", "CY"),
        ("'Red' in op or iteration == 0", "C"),
        ("-21 < min < -19", "A"),
    ],
)
def test_a_condition_holds_where_it_is_known_to(chain, condition, nodes):
    point = chain.break_on(when=condition)
    assert "".join(step.node for step in chain.trace.steps if point.holds(step)) == nodes
    chain.goto(None)
    assert chain.run().node == nodes[0] and point.description == condition
    chain.clear()


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ("", "not a condition"),
        ("max = 3", "not a condition"),
        ("max", "compares nothing"),
        ("mx > 3", "knows op, node"),
        ("op == Log", "Put text in quotes"),
        ("op == 'Lgo'", "Lgo"),
        ("node == 'Z'", "Z"),
        ("op > 3", "cannot compare a text with a number"),
        ("max is 3", "cannot compare"),
        ("print('ran') == 1", "cannot hold"),
        ("shape.real == 1", "cannot hold"),
        ("not " * 200 + "max > 1", "at most 300"),
    ],
)
def test_anything_else_is_refused_in_words(chain, condition, said, capsys):
    with pytest.raises(onnxscope.OnnxscopeError, match=said):
        chain.break_on(when=condition)
    assert chain.breakpoints == [] and capsys.readouterr().out == ""


def test_next_iteration_goes_round_once_and_then_leaves_the_loop():
    with onnxscope.debug(*loop(3)) as dbg:
        dbg.goto("V0", iteration=0)
        assert [dbg.next_iteration().title for _ in range(3)] == [
            "Concat V0 (in Y, iteration 1)",
            "Concat V0 (in Y, iteration 2)",
            "Loop Y",
        ]
        with pytest.raises(onnxscope.OnnxscopeError, match="not inside a Loop"):
            dbg.next_iteration()
        dbg.goto("V0", iteration=0)
        dbg.break_on("V1", when="iteration == 0")
        assert dbg.next_iteration().title == "Relu V1 (in Y, iteration 0)"


@pytest.mark.parametrize("seed", [0, 2])
def test_next_iteration_never_passes_one_over_whatever_the_branches(seed):
    with onnxscope.debug(*nested(seed)) as dbg:
        inside = [
            s for s in dbg.trace.steps if s.op != "Constant" and any(at is not None for _, at in s.path)
        ]
        for start in inside:
            depth = max(depth for depth, (_, at) in enumerate(start.path) if at is not None)
            around, (name, at) = start.path[:depth], start.path[depth]
            following = [step for step in inside if step.path[: depth + 1] == (*around, (name, at + 1))]
            same = [step for step in following if step.node == start.node]
            dbg.goto(start)
            reached = dbg.next_iteration()
            if same:
                assert reached is same[0]
            elif following:
                assert reached in following and reached.op == "If"
            else:
                assert (reached.node, reached.path) == (name, around)
        assert len(inside) > 50
