"""The sliders of the Sizes tab."""

from playwright.sync_api import expect


def test_a_slider_lights_a_zero_and_one_click_runs_that_size(notebook):
    notebook.python("from tests.widgets.test_live_shapes import CROP, floats, model")
    widget = notebook.debug("model(CROP), {'x': floats(2, 10)}")
    expect(widget.verdict).to_have_attribute("data-verdict", "healthy")
    widget.button("Names").click()
    expect(widget.label("CUT")).to_have_text("batch_size×(frames-4)")
    widget.tab("Sizes")
    slider, light = (
        widget.root.get_by_role("slider", name="frames"),
        widget.node("CUT").locator("[data-light]"),
    )
    for left in range(5, -1, -1):
        expect(light).to_have_count(0)
        slider.press("ArrowLeft")
        expect(widget.node("CUT").locator(".os-live .os-label text")).to_have_text(f"2×{left}")
    expect(light).to_have_attribute("data-light", "zero")
    expect(widget.node("R").locator(".os-live rect")).to_have_css("stroke-dasharray", "3px, 2px")
    assert widget.shows(light)
    expect(widget.label("CUT")).to_be_hidden()
    expect(widget.verdict).to_have_attribute("data-verdict", "healthy")
    widget.button("Run this size").click()
    expect(widget.verdict).to_have_attribute("data-verdict", "fails")
    expect(widget.role("origin")).to_have_attribute("data-node", "CUT")
    expect(light).to_have_count(0)
    widget.button("Undo").click()
    expect(widget.verdict).to_have_attribute("data-verdict", "healthy")
    expect(slider).to_have_value("10")
    widget.root.get_by_label("frames, as a number").fill("7")
    expect(slider).to_have_value("7")
    notebook.page.keyboard.press("Escape")
    expect(slider).to_have_value("10")


def test_the_tabs_make_one_row_or_two_even_ones(notebook):
    widget = notebook.debug("*chain(2)")
    for width in (500, 700, 800, 900, 950, 1000, 1200):
        rows = widget.root.evaluate(
            """(root, width) => {
                root.style.width = `${width}px`;
                const tabs = [...root.querySelectorAll("[data-tab]")];
                return Object.values(Object.groupBy(tabs, tab => tab.offsetTop)).map(row => row.length);
            }""",
            width,
        )
        assert rows in ([9], [5, 4]), width
