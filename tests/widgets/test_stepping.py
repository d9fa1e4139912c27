"""What the widget sends as the cursor moves."""

import json

import pytest

from tests.support.models import case
from tests.support.views import Headless, chain, loop, tangle, text_of


def bytes_per_step(page, view, start, steps=5):
    page.do("view", name=view)
    page.do("goto", step=start)
    sent = [page.do("move", name="step") for _ in range(steps)]
    assert page.view.cursor["position"] == start + steps
    return max(len(json.dumps(traits)) for traits in sent)


@pytest.mark.parametrize("view", ["modules", "all"])
@pytest.mark.parametrize("build", [chain, lambda length: loop(2, length)], ids=["chain", "loop"])
def test_a_step_costs_the_same_bytes_on_a_small_and_a_large_graph(build, view):
    small, large = (bytes_per_step(Headless(*build(size)), view, 2) for size in (10, 2000))
    assert 500 < small < 4000 and large < small + 50


@pytest.mark.parametrize("view", ["cause", "modules", "all"])
def test_no_box_moves_while_stepping(view):
    page = Headless(*case("unet-odd-size-skip-concat"))
    page.do("view", name=view)
    page.do("goto", step=-1)
    moves = sum(step.op != "Constant" for step in page.dbg.trace.steps)
    for name in ["step"] * moves + ["back"] * moves:
        assert set(page.do("move", name=name)) - {"source"} == {"cursor", "panel"}


def test_a_module_unfolds_around_the_cursor_and_is_the_anchor():
    page = Headless(*tangle(1, 400), run=False)
    folded = {box[0] for box in page.view.scene["boxes"]}
    at = next(step.index for step in page.dbg.trace.steps[200:] if step.op == "Relu")
    page.dbg.goto(at)
    assert page.view.cursor["drawn"] and page.view.cursor["box"] not in folded
    assert page.view.scene["anchor"] in folded
    page.do("fold")
    assert not page.view.cursor["drawn"]


def test_labels_follow_the_iteration():
    page = Headless(*loop(4))
    page.dbg.goto("V0", iteration=0)
    page.do("iteration", depth=1, text="2")
    assert page.dbg.current.node == "V0" and page.dbg.current.path[0].iteration == 2
    assert text_of(page.view.labels[page.box("V0")]["label"]).endswith("4×2")
    assert "of 0…3" in text_of(page.view.cursor["crumbs"])


def test_cause_opens_only_where_it_shows_the_cursor():
    assert Headless(*case("crop-window-empty")).view.scene["view"] == "cause"
    page = Headless(*case("maskrcnn-no-detections"), run=False)
    assert page.view.scene["view"] == "modules" and page.box("/roi_heads/NonZero")
    page.do("finding")
    assert page.view.scene["view"] == "cause" and page.dbg.current.node == "/roi_heads/NonZero"


def test_a_folded_box_shows_that_it_holds_the_origin():
    page = Headless(*case("maskrcnn-no-detections"))
    page.do("view", name="modules")
    page.do("fold")
    svg, box = page.view.scene["svg"], page.view.cursor["box"]
    assert box.startswith("g") and f'data-box="{box}" data-role="origin' in svg


def test_a_healthy_model_opens_at_its_start():
    page = Headless(*chain(30))
    assert page.view.scene["focus"] == page.box("V1")


def test_a_breakpoint_set_by_click_is_the_debuggers_own():
    page = Headless(*chain(6), run=False)
    page.do("break", box=page.box("V4"))
    assert page.dbg.run().node == "V4" and page.view.cursor["breaks"] == [page.box("V4")]
    page.dbg.clear()
    assert page.view.cursor["breaks"] == []


def test_a_predicate_that_raises_is_reported_in_the_widget():
    page = Headless(*chain(3), run=False)
    page.dbg.break_on(lambda step: 1 / 0)
    page.do("move", name="run")
    assert "ZeroDivisionError" in page.view.cursor["notice"] and not page.view.cursor["running"]
