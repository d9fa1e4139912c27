"""Edits, breakpoints and the history of selections, as the page is sent them."""

import numpy as np

from tests.session.test_edits import FEEDS, SUMS
from tests.session.test_stops import CHAIN
from tests.support.views import Headless, loop, text_of, wait_for_widgets


def go(page, node, iteration):
    step = next(s for s in page.dbg.trace.steps if s.node == node and s.path[0].iteration == iteration)
    page.do("reveal", node=step.spec.id, step=step.index)


def shown(page):
    state = page.view._state
    return (state.step.title if state.step else state.selected[0]).replace("in Y, iteration ", "")


def test_an_edit_in_a_loop_says_its_reach_before_and_after_and_keeps_the_selection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Headless(SUMS, FEEDS)
    go(page, "BENT", 1)
    assert "An edit here applies to every iteration of Loop Y." in page.panel
    page.do("set_attribute", node=page.view._state.node.id, name="alpha", text="2")
    assert shown(page) == "LeakyRelu BENT (1)" and page.view.cursor["lit"]
    go(page, "MORE", 2)
    page.do("values", value="step")
    assert "makes step a constant of the model, and applies to every iteration" in page.panel
    for command, arguments in [("set_value", {"name": "step", "text": "7"}), ("undo", {}), ("redo", {})]:
        page.do(command, **arguments)
        assert shown(page) == "Add MORE (2)" and page.view._state.shown_value().name == "step"
        assert page.view.panel["tab"] == "values"
    listed = text_of(page.view.cursor["editList"])
    assert listed.startswith("Edit 2Set step to 7.0 (was 2.0 in iteration 2). It applies to every iteration")
    assert "also in a saved model.UndoEdit 1Set alpha of BENT to 2.0 (was 0.1)." in listed
    page.do("tab", name="try")
    page.do("save_model")
    assert "no longer computes step" in page.view.cursor["notice"]
    assert "Undo" not in page.view.cursor["notice"] + page.panel


def test_an_edit_from_python_keeps_the_selection_and_leaves_the_cursor_to_python():
    page = Headless(SUMS, FEEDS)
    go(page, "BENT", 1)
    page.dbg.set_value("x", [5])
    assert page.dbg.report and page.dbg.current.node == "Y"
    wait_for_widgets()
    assert page.view._state.node.name == "BENT"


def test_the_brackets_go_through_selections_of_every_kind_and_across_an_edit():
    page = Headless(*loop(3))
    way = [shown(page)]
    for command, arguments in [
        ("move", {"name": "back"}),
        ("iteration", {"text": "0"}),
        ("search", {"text": "Concat", "go": True}),
        ("reveal_value", {"name": "x", "owner": None, "body": ""}),
        ("select", None),
    ]:
        page.do(command, **arguments or {"box": page.box("ON")})
        way.append(shown(page))
    assert way == ["Loop Y", "Relu V1 (2)", "Relu V1 (0)", "Concat V0 (0)", "x", "Identity ON (0)"]
    page.do("set_value", name="x", text="[[1, 2]]")
    page.do("tab", name="node")
    for command, expected in (("backward", [*way[-2::-1], way[0]]), ("forward", [*way[1:], way[-1]])):
        assert [(page.do(command), shown(page))[1] for _ in way] == expected


def test_next_iteration_keeps_the_value_and_its_indices():
    page = Headless(*loop(4))
    go(page, "V0", 1)
    page.do("values", value="rows")
    page.do("index", axis=0, text="1")
    assert "Next iteration" in page.view.cursor["crumbs"]
    page.do("next_iteration")
    state = page.view._state
    assert shown(page) == "Concat V0 (2)" and page.dbg.current is state.step
    assert (state.shown_value().name, state.shown_value().shape, state.window.at[0]) == ("rows", (3, 2), 1)


def test_breakpoints_on_births_and_conditions():
    page = Headless(CHAIN, np.float32([[1, -1], [1, 2]]))

    def first_stop():
        page.do("goto", step=-1)
        page.do("move", name="run")
        return page.dbg.current.node

    page.do("break_on_birth", of="zero")
    assert first_stop() == "D" and page.view.cursor["births"] == ["zero"]
    page.do("break_when", condition="rank == 0")
    assert first_stop() == "C" and "rank == 0" in page.view.cursor["crumbs"]
    page.do("break_on_birth", of="nan")
    assert first_stop() == "B"
    page.do("break_when", condition="size == 4", where="selected")
    page.do("break_on_birth", of="nan")
    assert first_stop() == "B" and page.view.cursor["births"] == ["zero"]
    page.do("break_when", condition="size = 4")
    assert "not a condition" in page.view.cursor["notice"] and len(page.dbg.breakpoints) == 3
