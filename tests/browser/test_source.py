"""The source view, on the course's exports from each of PyTorch's exporters."""

import pytest
from playwright.sync_api import expect

# A line, the shape that it makes, and the next line with its shape.
EXPORTS = {
    "empty-crop": (18, "1×8×64×64", 19, "= [-8,-12]"),  # TorchScript
    "odd-skip": (20, "1×4×16×25", 21, "1×8×8×12"),  # dynamo
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_breakpoint_on_a_line_stops_where_its_shape_can_be_read(notebook, name):
    number, shape, following, next_shape = EXPORTS[name]
    notebook.python(f"pitfall = onnxscope.pitfalls.load({name!r})")
    widget = notebook.debug("pitfall.model, pitfall.inputs")
    code = widget.root.get_by_role("region", name="Source code")
    line, below = (code.locator(f'[data-line="{each}"]') for each in (number, following))
    expect(code.locator("[data-mark~=origin]")).to_have_attribute("data-line", "21")
    widget.button("Go to the start").click()
    expect(code.locator(".os-result")).to_have_count(0)
    widget.button(f"Breakpoint on line {number}").click()
    expect(widget.button(f"Breakpoint on line {number}")).to_have_attribute("aria-pressed", "true")
    widget.button("Continue").click()
    expect(line.locator(".os-result")).to_have_text(shape)
    expect(line).to_have_attribute("data-cursor", "")
    expect(below.locator(".os-result")).to_have_count(0)
    notebook.page.keyboard.press("j")
    expect(below.locator(".os-result")).to_have_text(next_shape)
    line.locator("code").click()
    expect(line).to_have_attribute("data-chosen", "")
    expect(widget.stage.locator(".os-of-line.os-selected")).to_have_count(1)
    expect(widget.panel).to_contain_text(f"faulty.py:{number}")
    widget.button("Source").click()
    expect(code).to_be_hidden()
    assert widget.stage.bounding_box() == widget.root.locator(".os-work").bounding_box()
