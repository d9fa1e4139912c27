"""Typed indices, whole columns and watches."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")

FEED = """
import numpy as np
from tests.support.models import model
x = (np.arange(2400, dtype="f").reshape(3, 20, 40) + 1) * np.float32(-1.2345e-9)
x[1, 7, 30] = np.nan
twice = model("g (float[3,20,40] x) => (float[3,20,40] z) { [A] y = Identity(x) [B] z = Neg(y) }")
"""


def test_boxes_columns_and_watches_hold_what_is_shown(notebook):
    notebook.python(FEED)
    widget = notebook.debug("twice, {'x': x}, run=False")
    widget.view("All")
    widget.button("Step").click()
    widget.is_at("A")
    widget.tab("Values")
    chosen, box = widget.panel.locator(".os-chosen"), widget.panel.get_by_label("axis 0")
    expect(chosen).to_have_text("[1,7,30] = nan")
    assert widget.panel.locator(".os-scroll").evaluate("table => table.scrollWidth <= table.clientWidth")
    for tab in ("Values", "Plot"):
        widget.tab(tab)
        for typed in ("-1", "99", "99"):
            box.fill(typed)
            box.press("Enter")
            expect(box).to_have_value("2")
    widget.tab("Values")
    widget.button("Highest").click()
    expect(chosen).to_have_text("[0,0,0] = -1.2345e-09")
    widget.panel.locator("td").nth(1).click()
    expect(chosen).to_have_text("[0,0,1] = -2.469e-09")
    widget.button("Watch").click()
    watches = widget.root.locator(".os-watch")
    widget.button("Step").click()
    widget.is_at("B")
    widget.tab("Variables")
    widget.button("Watch z").click()
    expect(watches).to_contain_text(["y[0,0,1]= -2.469e-09", "1 NaN"])
    widget.button("Back").click()
    expect(watches).to_contain_text(["y[0,0,1]= -2.469e-09", "not made"])
    widget.button("Remove the watch on z").click()
    expect(watches).to_have_count(1)
