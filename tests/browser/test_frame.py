"""The widget's frame: what a saved notebook keeps, where the debugger can be put, and its keys."""

import json
import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.conftest import PRELUDE
from tests.support import lab as jupyter
from tests.support.lab import NOTEBOOK
from tests.support.notebook import Notebook, Widget

pytestmark = pytest.mark.xdist_group("browser")

CROP = "*case('crop-window-empty')"
HELD_BACK = """
import threading
from unittest import mock
from onnxscope.checking.examination import Examination

may_report, advance = threading.Event(), Examination.advance
mock.patch.object(Examination, "advance", lambda *given: may_report.wait() and advance(*given)).start()
other = onnxscope.debug(*loop(3))
"""


def wait_until_saved_outputs_have(page, text):
    """Wait until what would be saved has the text, and no reference to a widget."""
    page.wait_for_function(
        f"""text => {{
            const saved = JSON.stringify({NOTEBOOK}.context.model.toJSON());
            return saved.includes(text) && !saved.includes("widget-view");
        }}""",
        arg=text,
    )


def shows_both_results(page):
    late, edited = (page.locator(".jp-Cell").nth(at).locator(".jp-OutputArea") for at in (0, 1))
    expect(late).to_contain_text("Healthy")
    expect(edited).to_contain_text(re.compile("The model was edited.*Before: "))
    for output in (late, edited):
        expect(output.get_by_alt_text("The graph")).to_have_js_property("naturalWidth", 640)
    expect(page.locator(".jp-Notebook")).not_to_contain_text(re.compile("model not found|Loading widget"))


def test_a_saved_notebook_keeps_a_late_report_and_an_edit(lab, launched):
    page = jupyter.new_page(launched, height=1600)
    notebook = Notebook(lab, page)
    notebook.python(PRELUDE + HELD_BACK)
    late = Widget(notebook.run("other").locator("[data-onnxscope]"))
    wait_until_saved_outputs_have(page, "No verdict")
    notebook.python("may_report.set()")
    wait_until_saved_outputs_have(page, "Healthy")
    notebook.debug(CROP, cell=1)
    notebook.python("dbg.set_attribute('/Pad', 'mode', 'edge'); dbg.report")
    wait_until_saved_outputs_have(page, "Before: ")
    page.evaluate(f"{NOTEBOOK}.context.save()")

    lab.open(page, notebook.name)  # The kernel still runs, so the debugger is live again.
    late.button("Go to the start").click()
    expect(late.root).to_have_attribute("data-position", "-1")
    page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    expect(late.root).to_contain_text("The kernel that made this debugger is gone")
    expect(late.button("Step")).to_be_disabled()

    saved = nbformat.read(lab.folder / notebook.name, 4)
    saved.metadata["authors"] = [{"name": "A colleague"}]  # Any change ends the trust in a notebook.
    (lab.folder / "untrusted.ipynb").write_text(json.dumps(saved))
    for name, trusted in ((notebook.name, True), ("untrusted.ipynb", False)):
        page.evaluate(f"{NOTEBOOK}.dispose()")
        jupyter.command(page, "docmanager:open", path=name)
        jupyter.wait_until_idle(page)
        shows_both_results(page)
        assert page.evaluate(f"{NOTEBOOK}.content.widgets[0].model.trusted") is trusted
        page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    assert page.strays == []
    page.context.close()


def test_the_search_takes_arrows_and_its_list_is_never_cut_off(notebook):
    widget, page = notebook.debug(CROP), notebook.page
    search, rows = widget.root.get_by_label("Search", exact=True), widget.root.locator(".os-matches button")
    search.fill("slice")
    expect(rows.nth(1)).to_be_visible()
    for width in (420, 560, 640, 700, 780, 860):
        widget.root.evaluate("(root, width) => { root.style.width = `${width}px`; }", width)
        inner, outer = rows.first.bounding_box(), widget.root.bounding_box()
        assert outer["x"] < inner["x"] and inner["x"] + inner["width"] < outer["x"] + outer["width"]
    second = rows.nth(1).inner_text().split()[1]
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(widget.panel.locator("h3").first).to_contain_text(second)
    expect(rows).to_have_count(0)


def test_the_debugger_is_resized_expanded_and_pinned(notebook):
    widget, page = notebook.debug("*chain(5), run=False"), notebook.page
    wait_until_saved_outputs_have(page, "Healthy")
    height, grip = widget.stage.bounding_box()["height"], widget.root.locator(".os-grip")
    grip.hover()
    page.mouse.down()
    page.mouse.move(600, grip.bounding_box()["y"] + 104)
    page.mouse.up()
    assert widget.stage.bounding_box()["height"] == pytest.approx(height + 100, abs=3)

    widget = Widget(page.locator("[data-onnxscope]"))
    widget.button("Expand").click()
    assert widget.root.bounding_box() == {"x": 0, "y": 0, **page.viewport_size}
    page.keyboard.press("Escape")
    expect(page.locator(".jp-Cell [data-onnxscope]")).to_be_visible()

    widget.button("Pin").click()
    notebook.run("dbg.step()" + "\n" * 200, cell=1)
    page.locator(".jp-Cell").nth(1).locator(".jp-OutputArea").scroll_into_view_if_needed()
    widget.is_at("V1")
    expect(widget.root).to_be_in_viewport(ratio=0.99)
    cell = page.locator(".jp-Cell").nth(1).bounding_box()
    assert cell["x"] + cell["width"] <= widget.root.bounding_box()["x"]

    notebook.run(
        f"dbg.close(); dbg = onnxscope.debug({CROP})\ndbg"
    )  # The cell's next debugger is pinned too.
    expect(widget.verdict).to_have_attribute("data-verdict", "fails")
    wait_until_saved_outputs_have(page, "fails")
    expect(widget.button("Pin")).to_have_attribute("aria-pressed", "true")
    page.get_by_role("button", name="bring it back").click()
    expect(page.locator(".jp-Cell [data-onnxscope]")).to_be_visible()


def test_keys_return_to_the_notebook_and_netron_takes_no_focus(notebook):
    widget, page = notebook.debug(CROP), notebook.page
    cells, netron = page.locator(".jp-Cell"), widget.root.frame_locator("iframe")
    wait_until_saved_outputs_have(page, "fails")
    widget.tab("Netron")
    expect(netron.get_by_text("1×2×0×157").first).to_be_attached()
    page.keyboard.press("Escape")
    expect(cells.first).to_be_focused()

    jupyter.write_cell(page, 1, "pass")
    editor, frame = cells.nth(1).locator(".cm-content"), widget.root.locator("iframe")
    editor.click()
    before = frame.get_attribute("src")
    notebook.python("dbg.set_attribute('/Pad', 'mode', 'edge'); dbg.report")
    expect(frame).not_to_have_attribute("src", before)
    expect(netron.locator("body.default")).to_be_attached()
    expect(netron.get_by_text("1×2×0×157").first).to_be_attached()
    expect(editor).to_be_focused()

    page.evaluate(f"{NOTEBOOK}.content.widgets[0].model.sharedModel.setSource('print(6 * 7)')")
    widget.tab("Node")
    page.keyboard.press("Escape")
    page.keyboard.press("Shift+Enter")
    expect(cells.first.locator(".jp-OutputArea")).to_have_text("42")
    expect(cells.nth(1)).to_have_class(re.compile("jp-mod-active"))


def test_the_split_moves_and_a_pinned_plot_is_seen_on_a_laptop(notebook):
    page, usual = notebook.page, notebook.page.viewport_size
    widget = notebook.debug("*chain(5)")
    wait_until_saved_outputs_have(page, "Healthy")
    assert widget.verdict.bounding_box()["height"] < 36
    side, split = widget.root.locator(".os-side"), widget.root.get_by_role("separator", name="tabs")
    width, position = side.bounding_box()["width"], widget.root.get_attribute("data-position")
    split.hover()
    page.mouse.down()
    page.mouse.move(side.bounding_box()["x"] - 100, 400)
    page.mouse.up()
    assert side.bounding_box()["width"] == pytest.approx(width + 100, abs=2)
    split.press("ArrowLeft")
    assert side.bounding_box()["width"] == pytest.approx(width + 124, abs=2)
    split.dblclick()
    assert side.bounding_box()["width"] == pytest.approx(width, abs=1)
    expect(widget.root).to_have_attribute("data-position", position)

    notebook.python("dbg.close()")
    notebook.debug(CROP)
    wait_until_saved_outputs_have(page, "fails")
    widget = Widget(page.locator("[data-onnxscope]"))
    widget.node("/Pad").click()
    widget.tab("Plot")
    widget.button("Pin").click()
    page.set_viewport_size({"width": 1366, "height": 768})
    try:
        expect(widget.root.locator(".os-plot .main-svg").first).to_be_in_viewport(ratio=0.99)
    finally:
        page.set_viewport_size(usual)
        widget.button("Pin").click()


IN_A_SHADOW_ROOT = """() => {
    const view = document.querySelector("[data-onnxscope]").parentElement;
    const host = Object.assign(document.createElement("div"), { style: "contain: paint; width: 800px" });
    const sheets = [...document.styleSheets].filter((s) => s.ownerNode?.textContent.includes(".os-app"));
    view.before(host);
    host.attachShadow({ mode: "open" }).append(...sheets.map((s) => s.ownerNode.cloneNode(true)), view);
    for (const sheet of sheets) sheet.disabled = true;
}"""


def test_in_a_shadow_root_the_expanded_debugger_keeps_its_styles(notebook):
    """marimo shows a widget in a shadow root, and puts its styles there alone."""
    page = notebook.page
    notebook.debug("*chain(5)")
    wait_until_saved_outputs_have(page, "Healthy")
    page.evaluate(IN_A_SHADOW_ROOT)
    widget = Widget(page.locator("[data-onnxscope]"))
    try:
        inline = widget.root.bounding_box()
        widget.button("Expand").click()
        assert widget.root.bounding_box() == {"x": 0, "y": 0, **page.viewport_size}
        expect(widget.button("Step")).to_have_css("padding-left", "5px")
        page.keyboard.press("Escape")
        assert widget.root.bounding_box() == inline
    finally:
        page.evaluate("for (const sheet of document.styleSheets) sheet.disabled = false")
