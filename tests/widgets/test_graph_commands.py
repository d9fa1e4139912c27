"""Iterations, shape arithmetic, breakpoints and names, each on the smallest model that shows them."""

import numpy as np
import pytest

import onnxscope
from onnxscope.render.picture import Picture
from onnxscope.render.static_pages import html_page
from onnxscope.widgets.commands.graph import reveal_input
from tests.support.models import case, floats, model
from tests.support.views import Headless, chain, loop, tangle, text_of


@pytest.fixture
def late():
    pitfall = onnxscope.pitfalls.load("late-iteration")
    page = Headless(pitfall.model, pitfall.inputs)
    page.do("view", name="modules")
    return page


def positions(tokens):
    text = """g (float[N,2] x) => (float[N,2] y)
        <int64[3] ids = {0, 1, 2}, float[3,2] table = {1, 2, 3, 4, 5, 6}, int64[1] zero = {0}> {
        length = Shape<end=1>(x)
        used = Slice(ids, zero, length)
        rows = Gather(table, used)
        y = Add(x, rows)
    }"""
    return model(text), {"x": floats(tokens, 2)}


def test_the_last_step_of_an_iteration_shows_that_iteration(late):
    for name in ("run", "run", "back"):
        late.do("move", name=name)
    late.do("iteration", text="3")
    late.do("select", box=late.box("/Slice_2"))
    labels = late.view.labels[late.box("/Slice_2")]
    assert text_of(labels["label"]).endswith("1×1×16") and "float32[1,1,16]" in late.panel
    assert (labels["badges"], labels["role"], labels["guilty"]) == ("", "", False)
    assert "origin in 4" in text_of(late.view.cursor["crumbs"])


def test_an_iteration_that_never_reached_the_cursors_node_can_be_picked(late):
    late.dbg.goto("/ReduceMean", iteration=3)
    late.do("iteration", text="4")
    assert late.dbg.current.path[0].iteration == 4
    assert "/ReduceMean" in late.panel and "has not run" in late.panel
    assert "zero is born" in late.view.labels[late.box("/Slice_2")]["badges"]


@pytest.mark.parametrize(("typed", "said"), [("99", ""), ("", "a whole number from 0 to 4")])
def test_the_picker_is_written_again_over_a_number_that_it_cannot_take(late, typed, said):
    before = late.view.cursor["crumbs"]
    late.do("iteration", text=typed)
    assert late.view.cursor["crumbs"] != before and 'value="4"' in late.view.cursor["crumbs"]
    assert said in late.view.cursor["notice"]


def test_a_loop_has_its_picker_once_it_is_open():
    page = Headless(*loop(3))
    assert "iteration" not in page.view.cursor["crumbs"]
    page.do("toggle", box=page.box("Y"))
    assert "of 0…2" in text_of(page.view.cursor["crumbs"])


@pytest.mark.parametrize("stacks", [False, True])
def test_a_loop_that_ran_zero_times_says_so(stacks):
    text = """g (int64 n, float[2] x) => (float[?,2] y) {
        y = Loop(n, "") <body = b (int64 i, bool go) => (bool go, float[2] row) { row = Neg(x) }> }"""
    page = Headless(model(text), {"n": np.array(0), "x": floats(2)}) if stacks else Headless(*loop(0))
    assert "ran 0 times" in page.view.scene["svg"] and "ran 0 times" in page.view.cursor["crumbs"]


@pytest.mark.parametrize("tokens", [3, 5])
def test_rows_that_a_size_picks_from_a_table_keep_their_box(tokens):
    page = Headless(*positions(tokens))
    page.do("view", name="modules")
    edges = page.view._state.picture.scene.edges
    operands = {(edge.source.title, edge.indirect) for edge in edges if edge.target.title == "Add"}
    assert operands == {("x", False), ("Gather", False)}


def test_shape_arithmetic_is_flagged_on_its_holder_and_can_be_shown():
    page = Headless(*positions(3), run=False)
    page.do("move", name="step")
    cursor = page.view.cursor
    assert text_of(cursor["marker"]) == "▶ Shape LENGTH, inside" and not cursor["lit"]
    page.do("show_cursor")
    cursor = page.view.cursor
    assert cursor["box"] == page.box("LENGTH") and cursor["lit"] and not cursor["marker"]


def test_an_input_of_a_closed_body_is_brought_into_sight():
    page = Headless(*loop(2))
    reveal_input(page.view._state, "rows", page.dbg.trace.model.by_name["V0"][0].graph)
    page.view.repaint()
    assert text_of(page.view.labels[page.view.cursor["selected"]]["label"]).endswith("2×2")


def test_off_the_cause_a_flag_counts_the_steps_to_the_next_box():
    page = Headless(*case("crop-window-empty"))
    page.do("goto", step=-1)
    flags = []
    while not page.view.cursor["box"]:
        flags.append(text_of(page.do("move", name="step")["cursor"]["marker"]))
    assert len(flags) > 5
    assert [int(flag.split()[2]) for flag in flags[:-1]] == list(range(len(flags) - 1, 0, -1))


def test_the_counter_counts_a_last_constant_as_the_report_does():
    text = "g (float[2] x) => (float[2] y, int64 c) { y = Neg(x) c = Constant<value_int=1>() }"
    page = Headless(model(text), {"x": floats(2)})
    assert page.view.cursor["counter"] == "0 of 0…1" and "in 2 steps" in page.report.headline


def test_breakpoints_are_listed_and_marked_on_folded_boxes():
    page = Headless(*tangle(1, 400), run=False)
    name = next(node.name for node in page.dbg.trace.model.nodes[200:] if node.op == "Relu")
    page.dbg.break_on(name)
    page.dbg.break_on(op="Max")
    (box,) = page.view.cursor["breaks"]
    assert box.startswith("g") and "the operator Max" in text_of(page.view.cursor["crumbs"])
    page.do("remove_breakpoint", description="the operator Max", at=0)  # from an older page
    assert page.view.cursor["breaks"] == [box]
    page.do("remove_breakpoint", description=f"the node {name}", at=0)
    assert page.view.cursor["breaks"] == [] and page.dbg.run().op == "Max"


def test_commands_from_a_page_that_is_older_than_an_edit_do_no_harm():
    page = Headless(*loop(30))
    step = page.dbg.goto("V0", iteration=29)
    page.dbg.set_value("n", 0)
    assert page.dbg.report
    page.do("iteration", node=step.frame.graph.owner.id, text="20")
    page.do("reveal", node=step.spec.id, step=step.index)
    for command in ("select", "toggle", "break"):
        page.do(command, box="s7_1")
    assert page.view.cursor["notice"] == "" and "has not run" in page.panel


def test_lists_of_modules_that_run_side_by_side_are_folded_by_layer():
    source, feeds = chain(640)
    for at, node in enumerate(source.graph.node):
        kind = ["attn_layers", "norm_layers_1", "ffn_layers", "norm_layers_2"][at // 20 % 4]
        node.name = f"/encoder/{kind}.{at // 80}/Relu_{at}"
    picture = Headless(source, feeds).view._state.picture
    layers = picture.folds.tree(picture.trace.model.graph).children
    assert [(layer.name, len(layer.nodes)) for layer in layers] == [
        (f"encoder layer {n}", 80) for n in range(8)
    ]


def test_a_page_without_a_cursor_draws_the_iteration_of_the_origin():
    report = onnxscope.check(*case("loop-tile-by-zero-in-sequence"))
    picture = Picture(report.evidence.trace)
    picture.set_report(report)
    picture.position = len(picture.trace.steps)
    modules = text_of(html_page(picture, report).partition("<h2>Modules</h2>")[2])
    assert "iteration 2 of 0…3" in modules and "zero is born" in modules
