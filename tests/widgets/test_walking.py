"""From an operand to what made it, from a result to what reads it, and back."""

import numpy as np

import onnxscope
from tests.support.models import floats, model
from tests.support.views import Headless, loop

FORK = model("""g (float[2] x) => (float[2] y, float[2] b) <float[2] w = {1, 2}> {
    a = Neg(x) b = Mul(a, w) c = Relu(a) y = Add(b, c) }""")


def selected(page):
    state = page.view._state
    return state.node.name if state.node else state.selected[0]


def walk(page, *moves):
    visited = []
    for move in moves:
        page.do(move)
        visited.append(selected(page))
    return visited


def test_the_keys_walk_up_down_sideways_and_back():
    page = Headless(FORK, floats(2))
    position = page.view.cursor["position"]
    assert walk(page, "producer", "sibling", "producer", "producer", "producer") == ["B", "C", "A", "x", "x"]
    assert walk(page, "backward", "backward", "forward") == ["A", "C", "A"]
    assert walk(page, "consumer", "sibling", "consumer", "forward") == ["B", "C", "Y", "Y"]
    assert page.view.cursor["position"] == position and page.view.cursor["selected"] == page.box("Y")


def test_the_panel_names_the_producer_and_every_reader():
    page = Headless(FORK, floats(2))
    page.do("producer", slot=0)
    assert all(said in page.panel for said in ("↑ Neg A", "a weight", "↓ Add Y", "an output of the model"))
    page.do("producer", slot=0)
    assert "↑ the input x" in page.panel and "↓ Mul B↓ Relu C" in page.panel
    page.do("consumer", slot=0, at=1)
    assert selected(page) == "C"


def test_a_walk_stays_in_its_iteration_and_crosses_the_border_of_a_body():
    page = Headless(*loop(4))
    steps = [step for step in page.dbg.trace.steps if step.node == "V1"]
    page.do("reveal", node=steps[2].spec.id, step=steps[2].index)
    page.do("producer")
    assert page.view._state.step.path[0].iteration == 2 and selected(page) == "V0"
    page.do("consumer")
    assert page.view._state.step is steps[2]
    assert walk(page, "consumer", "backward", "producer") == ["Y", "V1", "V0"]
    page.do("producer", slot=1)
    assert selected(page) == "x" and "↓ Loop Y" in page.panel and "↓ Concat V0" in page.panel


def test_the_same_in_python():
    debugger = onnxscope.debug(FORK, floats(2))
    assert debugger.producer("x") is None and debugger.producer("w") is None
    assert debugger.goto(debugger.producer("a")).node == "A"
    assert [step.node for step in debugger.consumers("a")] == ["B", "C"]
    assert debugger.producer(debugger.current.outputs[0]).node == "A"

    looping = onnxscope.debug(*loop(3))
    looping.goto("V1", iteration=1)
    assert [step.path[0].iteration for step in looping.consumers("v0")] == [1]
    assert looping.producer("rows").node == "V1" and looping.producer("rows").path[0].iteration == 0
    assert [step.node for step in looping.consumers("x")].count("V0") == 3
    assert np.array_equal(looping["x"], floats(1, 2))
