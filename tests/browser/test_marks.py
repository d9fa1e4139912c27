"""What the page itself adds to the graph: an iteration's badges, lit edges, the flag and the rail."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")


def test_badges_and_red_edges_stay_in_their_iteration(notebook):
    widget = notebook.debug("*case('loop-tile-by-zero-in-sequence')")
    widget.view("Modules")
    body, picker = widget.node("/Loop"), widget.root.get_by_label("Iteration")
    expect(widget.node("/Tile")).to_contain_text("zero is born")
    for typed, shown, origins in (("1", "1", 0), ("2", "2", 1)):
        picker.fill(typed)
        picker.press("Enter")
        expect(body.locator("> .os-badges")).to_contain_text(f"iteration {shown} of")
        expect(body.locator("[data-role~=origin]")).to_have_count(origins)
        expect(body.get_by_text("zero is born")).to_have_count(origins)
        assert bool(body.locator(".os-guilty").count()) == bool(origins)


def test_a_selection_lights_its_edges_and_a_chip_removes_a_breakpoint(notebook):
    widget = notebook.debug("*chain(30), run=False")
    for before, name, after in (("V1", "V2", "V3"), ("V2", "V3", "V4")):
        widget.node(name).locator(".os-title").click()
        for side, end, other in (("incoming", "from", before), ("outgoing", "to", after)):
            box = widget.node(other).get_attribute("data-box")
            expect(widget.stage.locator(f".os-edge.os-{side}")).to_have_attribute(f"data-{end}", box)
    assert widget.node("V3").locator(".os-shape").bounding_box()["height"] >= 38  # not scaled down
    widget.root.press("b")
    expect(widget.stage.locator(".os-breaks")).to_have_attribute("data-node", "V3")
    widget.button("Remove the breakpoint on the node V3").click()
    expect(widget.stage.locator(".os-breaks")).to_have_count(0)


def test_each_step_off_the_cause_moves_a_flag_and_no_box(notebook):
    widget = notebook.debug("*case('crop-window-empty')")
    widget.button("Go to the start").click()
    for left in (7, 6, 5):
        widget.button("Step").click()
        expect(widget.stage.locator(".os-marker")).to_contain_text(f"{left} steps earlier")
        assert widget.shows(widget.stage.locator(".os-marker")) and widget.shows(widget.role("origin"))
