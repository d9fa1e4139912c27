"""The cursor: shared with Python, live while recording, and driven by keys."""

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import PRELUDE
from tests.support.notebook import Widget

pytestmark = pytest.mark.xdist_group("browser")


def test_python_and_the_widget_share_one_cursor(notebook):
    widget = notebook.debug("*chain(6), run=False")
    notebook.python("dbg.step(); dbg.step()")
    widget.is_at("V2")
    widget.button("Step").click()
    widget.is_at("V3")
    assert notebook.python("print(dbg.current.node)") == "V3"
    widget.root.get_by_label("Position").fill("4")
    widget.is_at("V5")


def test_continue_stops_at_a_breakpoint_that_was_clicked(notebook):
    widget = notebook.debug("*chain(5), run=False")
    widget.node("V3").locator(".os-break").click()
    expect(widget.node("V3")).to_contain_class("os-breaks")
    widget.button("Continue").click()
    widget.is_at("V3")
    assert notebook.python("print(len(dbg.breakpoints))") == "1"


def test_keys_drive_the_debugger_and_not_the_notebook(notebook):
    widget, keyboard = notebook.debug("*chain(5), run=False"), notebook.page.keyboard
    widget.root.focus()
    for key, node in [
        ("ArrowRight", "V1"),
        ("n", "V2"),
        ("b", "V2"),
        ("c", "V5"),
        ("ArrowLeft", "V4"),
        ("r", "V2"),
    ]:
        keyboard.press(key)
        widget.is_at(node)
        expect(widget.button("Pause")).to_be_disabled()
    expect(notebook.page.locator(".jp-Cell")).to_have_count(2)  # JupyterLab's own "b" adds a cell
    keyboard.press("?")
    expect(widget.root.get_by_role("dialog")).to_contain_text("One node back")
    keyboard.press("Escape")
    expect(widget.root.get_by_role("dialog")).to_be_hidden()


def test_an_endless_loop_fills_in_live_and_can_be_paused_and_continued(notebook):
    arguments = "*endless(), limits=onnxscope.Limits(steps=10**9)"
    widget = notebook.debug(arguments, verdict="[data-verdict=recording]")
    expect(widget.stage.locator(".os-input .os-label").last).to_be_visible()
    widget.node("Y").locator(".os-toggle").click()
    expect(widget.label("B")).to_be_visible()
    counts = []
    for _ in range(2):
        widget.button("Pause").click()
        expect(widget.verdict).to_contain_text("Paused")
        expect(widget.button("Pause")).to_be_disabled()
        counts.append(int(notebook.python("print(len(dbg.trace.steps))")))
        counter = widget.root.locator(".os-track output")
        expect(counter).to_contain_text(f"0…{counts[-1] - 1}+")
        widget.button("Continue").click()
        expect(counter).not_to_contain_text(f"0…{counts[-1] - 1}+")
    widget.button("Pause").click()
    expect(widget.verdict).to_contain_text("Paused")
    assert 0 < counts[0] < counts[1]


def test_two_debuggers_keep_apart_and_survive_a_reload(notebook):
    page = notebook.page
    first = notebook.debug("*chain(5), run=False")
    second = notebook.debug("*case('crop-window-empty')", name="other", cell=1)
    first.button("Step").click()
    first.is_at("V1")
    second.is_at("/Slice_1")
    page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    notebook.lab.open(page, notebook.name)
    first, second = (Widget(page.locator("[data-onnxscope]").nth(at)) for at in range(2))
    second.button("Continue").click()
    expect(second.panel).to_contain_text("Invalid input shape")
    first.is_at("V1")
    first.button("Step").click()
    first.is_at("V2")


def test_a_debugger_whose_kernel_is_gone_says_so(notebook):
    widget = notebook.debug("*chain(5), run=False")
    notebook.python("dbg.close()")
    notebook.page.evaluate(
        "window.jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => null)"
    )
    notebook.python(PRELUDE)
    expect(widget.button("Step")).to_be_disabled()
    expect(widget.root).to_contain_text("The kernel that made this debugger is gone")
