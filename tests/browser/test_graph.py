"""The three views, and moving about in them."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")


def test_a_failing_model_opens_on_its_cause_and_shapes_follow_the_cursor(notebook):
    widget = notebook.debug("*case('crop-window-empty')")
    expect(widget.verdict).to_contain_text("Conv /fine/Conv got an empty input")
    expect(widget.role("origin")).to_have_attribute("data-node", "/Slice_1")
    expect(widget.role("failure")).to_have_attribute("data-node", "/fine/Conv")
    expect(widget.role("origin")).to_contain_text("zero is born")
    expect(widget.label("/Slice_1").locator(".os-zero")).to_have_text("0")
    widget.is_at("/Slice_1")
    widget.button("Back").click()
    expect(widget.label("/Slice_1")).to_be_hidden()
    widget.button("Step").click()
    expect(widget.label("/Slice_1")).to_be_visible()
    expect(widget.label("/Slice_1")).to_have_text("1×2×0×157")
    widget.view("Modules")
    expect(widget.node("/middle/Conv")).to_be_attached()
    expect(widget.node("/Unsqueeze")).to_have_count(0)
    widget.view("All")
    expect(widget.node("/Unsqueeze")).to_be_attached()


@pytest.mark.parametrize("name", ["crop-window-empty", "maskrcnn-no-detections", "unet-odd-size-skip-concat"])
def test_the_cause_is_in_sight_without_scrolling(notebook, name):
    page = notebook.page
    try:
        for width in (900, 1440):
            page.set_viewport_size({"width": width, "height": 900})
            widget = notebook.debug(f"*case({name!r})")
            for part in (widget.verdict, widget.role("origin"), widget.role("failure")):
                expect(part).to_be_in_viewport(ratio=0.99)
    finally:
        page.set_viewport_size({"width": 1440, "height": 1600})


def test_a_module_of_an_unnamed_graph_unfolds_on_click(notebook):
    widget = notebook.debug("*tangle(2, 900, named=False)")
    group = widget.stage.locator(".os-group").first
    box = group.get_attribute("data-box")
    boxes = widget.stage.locator("[data-box]").count()
    group.click()
    expect(widget.stage.locator(f"[data-box={box}]")).to_have_count(0)
    assert widget.stage.locator("[data-box]").count() > boxes


def test_a_loop_opens_in_place_with_an_iteration_picker(notebook):
    widget = notebook.debug("*case('loop-tile-by-zero-in-sequence')")
    widget.view("Modules")
    expect(widget.node("/Loop").locator('[data-node="/Tile"]')).to_be_visible()
    expect(widget.label("/Tile")).to_have_text("5×0")
    picker = widget.root.get_by_label("Iteration")
    expect(picker).to_have_value("2")
    picker.fill("1")
    picker.press("Enter")
    expect(widget.label("/Tile")).to_have_text("5×24")
    widget.button("Out").click()
    widget.is_at("/Loop")
    widget.node("/Loop").locator("> .os-toggle").click()
    expect(widget.node("/Tile")).to_have_count(0)


def test_stepping_back_into_an_if_opens_the_branch_that_ran(notebook):
    widget = notebook.debug("*case('maskrcnn-no-detections')")
    widget.find("If_2080")
    widget.button("Go here").click()
    widget.is_at("If_2080")
    widget.button("Back").click()
    expect(widget.root.locator(".os-crumbs")).to_contain_text("If_2080 else_branch")
    expect(widget.node("If_2080").locator("[data-role~=current]")).to_be_visible()


def test_nothing_moves_while_stepping_and_the_view_follows_the_cursor(notebook):
    widget = notebook.debug("*chain(30), run=False")

    def on_stage():  # within the stage, because the notebook may scroll to a button that is clicked
        return widget.node("V1").evaluate("""node => {
            const box = node.querySelector('.os-shape').getBoundingClientRect();
            const stage = node.closest('.os-stage').getBoundingClientRect();
            return [box.x - stage.x, box.y - stage.y, box.width, box.height];
        }""")

    place = on_stage()
    for name in ("V1", "V2", "V3"):
        widget.button("Step").click()
        widget.is_at(name)
        assert on_stage() == pytest.approx(place, abs=2)
    assert not widget.shows(widget.node("V30"))
    widget.button("Continue").click()
    widget.is_at("V30")
    assert widget.shows(widget.node("V30"))
    widget.button("Follow").click()
    notebook.python("dbg.goto('V1')")
    widget.is_at("V1")
    assert widget.shows(widget.node("V30"))


def test_the_cursor_stays_in_sight_when_the_stage_changes_its_size(notebook):
    widget = notebook.debug("*chain(60)")
    notebook.python("dbg.goto(40)")
    widget.is_at("V41")
    before = widget.stage.bounding_box()["width"]
    widget.root.get_by_role("separator").press("ArrowLeft")
    notebook.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert widget.stage.bounding_box()["width"] != before and widget.shows(widget.role("current"))


def test_search_minimap_fit_and_drag(notebook):
    widget, mouse = notebook.debug("*chain(30)"), notebook.page.mouse
    widget.root.get_by_label("Search", exact=True).fill("relu v20")
    widget.root.locator(".os-matches button").click()
    expect(widget.panel.locator("h3")).to_have_text("Relu V20")
    assert widget.shows(widget.node("V20")) and not widget.shows(widget.node("V1"))
    widget.root.locator(".os-minimap").click(position={"x": 22, "y": 5})
    assert widget.shows(widget.node("V1"))
    widget.button("Fit").click()
    assert widget.shows(widget.node("V1")) and widget.shows(widget.node("V30"))
    stage, before = widget.stage.bounding_box(), widget.node("V1").bounding_box()
    mouse.move(stage["x"] + 20, stage["y"] + 20)
    mouse.down()
    mouse.move(stage["x"] + 70, stage["y"] + 20)
    mouse.up()
    assert widget.node("V1").bounding_box()["x"] == pytest.approx(before["x"] + 50, abs=1)


def test_a_large_graph_displays_only_what_is_near_the_stage(notebook):
    widget = notebook.debug("*chain(600)")
    widget.view("All")
    expect(widget.node("V1")).to_be_visible()
    expect(widget.node("V500")).to_be_hidden()
    widget.find("V500")
    expect(widget.label("V500")).to_be_visible()
    expect(widget.node("V1")).to_be_hidden()
    shown = widget.stage.locator(".os-graph > g > g:not(.os-far)")
    assert shown.locator(".os-box").count() == pytest.approx(shown.locator(".os-edge").count(), abs=2)
    widget.button("Fit").click()
    expect(widget.stage.locator(".os-far")).to_have_count(0)


def test_the_wheel_scrolls_the_notebook_and_zooms_only_with_ctrl(notebook):
    page = notebook.page
    widget = notebook.debug("*chain(30)")
    notebook.run("print(*range(90), sep='\\n')", cell=1).get_by_text("89").wait_for()
    svg = widget.stage.locator(".os-graph")
    widget.stage.hover()
    style, top = svg.get_attribute("style"), widget.root.bounding_box()["y"]
    page.mouse.wheel(0, 100)
    page.wait_for_function(
        "top => document.querySelector('.os-app').getBoundingClientRect().y < top", arg=top
    )
    expect(svg).to_have_attribute("style", style)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -40)
    page.keyboard.up("Control")
    expect(svg).not_to_have_attribute("style", re.compile(re.escape(style[style.index("scale") :])))
