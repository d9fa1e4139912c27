"""A file that differs from an earlier one."""

import onnx
import pytest
from playwright.sync_api import expect

from tests.support.models import model

pytestmark = pytest.mark.xdist_group("browser")

TEXT = "g (float[2,3] x) => (float[2,3] y) <float k = {%s}> { %s y = Neg(m) }"


def test_two_files_open_at_the_changed_node_side_by_side(notebook, tmp_path):
    new, old = tmp_path / "new.onnx", tmp_path / "old.onnx"
    onnx.save(model(TEXT % (2, "a = Abs(x) m = Mul(a, k)")), new)
    onnx.save(model(TEXT % (3, "n = Neg(x) b = Max(x, n) m = Mul(b, k)")), old)
    widget = notebook.debug(f"{str(new)!r}, [[1, -2, 3], [4, 5, -6]], reference={str(old)!r}")
    expect(widget.verdict).to_contain_text("The fault begins at Mul M")
    expect(widget.verdict).to_contain_text("its constant k is 2, and in old.onnx 3")
    widget.is_at("M")
    expect(widget.node("A").locator("[data-agreement] text")).to_have_text("= agrees")
    expect(widget.node("M").locator("[data-agreement] text")).to_have_text("≠ differs")

    widget.button("Show both").click()
    heads = ["old.onnx", "this file", "difference"]
    expect(widget.panel.locator("tr").first.locator("th")).to_have_text(["at", *heads])
    expect(widget.panel.locator("tr").last.locator("> *")).to_have_text(["[1,2]", "18", "12", "-6"])

    widget.tab("Plot")
    plot = widget.root.locator(".os-plot")
    expect(plot.locator(".hm image")).to_have_count(3)
    expect(plot.locator(".annotation-text")).to_have_text([*heads, "last axis"])
