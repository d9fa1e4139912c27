"""A file that differs from its PyTorch module."""

from importlib.util import find_spec

import pytest
from playwright.sync_api import expect

pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not find_spec("torch"), reason="needs onnxscope[export]"),
]


def test_a_wrong_factor_opens_at_its_origin_with_both_tensors(notebook):
    notebook.python("from tests.support import references")
    widget = notebook.debug("references.wrong_factor(), references.feeds(), reference=references.Net()")
    expect(widget.verdict).to_contain_text("The fault begins in scale (Scale)")
    expect(widget.verdict).to_contain_text("return x * 3")
    widget.is_at("M")
    expect(widget.node("B").locator("[data-agreement] text")).to_have_text("= agrees")
    expect(widget.node("M").locator("[data-agreement] text")).to_have_text("≠ differs")

    widget.button("Show both").click()
    expect(widget.panel.locator("tr").first.locator("th")).to_have_text(
        ["at", "PyTorch", "file", "difference"]
    )
    # x is -4.75 there, so PyTorch has 5.75 * 3, and the file 5.75 * 2.
    expect(widget.panel.locator(".os-here > *")).to_have_text(["[3,4]", "17.25", "11.5", "-5.75"])
    widget.button("↑ Rows").click()
    expect(widget.panel.locator(".os-here > *")).to_have_text(["[0,0]", "3", "2", "-1"])

    plot = widget.root.locator(".os-plot")
    widget.tab("Plot")
    expect(plot.locator(".hm image")).to_have_count(3)
    expect(plot.locator(".annotation-text")).to_have_text(["PyTorch", "file", "difference", "last axis"])
    widget.tab("Timeline")
    expect(plot.locator(".ytitle")).to_have_text("relative error")
    expect(plot.locator(".y2tick")).to_have_text("origin")
    plot.locator(".scatterlayer .point").first.click(force=True)
    widget.is_at("A")
