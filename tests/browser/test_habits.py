"""Keys, fields and the focus: nothing that a hand does by habit may lose work."""

import re

from playwright.sync_api import expect

from tests.browser.test_calls import LOOP
from tests.support import lab as jupyter
from tests.support.lab import NOTEBOOK
from tests.support.notebook import Widget

INTO_SHADOW = """root => {
    const host = document.createElement("div");
    root.before(host);
    const styles = [...document.querySelectorAll("style")].map((style) => style.cloneNode(true));
    host.attachShadow({ mode: "open" }).append(...styles, root);
}"""


def test_escape_drops_an_edit_enter_makes_it_and_the_notebooks_keys_keep_it(notebook):
    notebook.python("from tests.session.test_edits import SUMS, FEEDS")
    page, widget = notebook.page, notebook.debug("SUMS, FEEDS")
    keyboard, edits = page.keyboard, widget.root.locator(".os-edits li")
    widget.button("Break on…").click()
    widget.root.get_by_label("Condition", exact=True).fill("op == 'LeakyRelu' and iteration == 1")
    keyboard.press("Enter")
    expect(widget.root.locator(".os-chips")).to_contain_text("iteration == 1")
    widget.button("New zero").click()
    expect(widget.button("New zero")).to_have_attribute("aria-pressed", "true")
    keyboard.press("r")
    widget.is_at("BENT")
    widget.button("Next iteration").click()
    iteration = widget.root.get_by_label("Iteration", exact=True)
    expect(iteration).to_have_value("2")
    expect(widget.button("Next iteration")).to_be_focused()

    alpha = widget.panel.get_by_label("alpha")
    before = alpha.input_value()
    alpha.click()
    keyboard.type("9")
    keyboard.press("Escape")
    expect(alpha).to_have_value(before)
    alpha.fill("2")
    assert page.evaluate(f"{NOTEBOOK}.context.model.dirty")
    keyboard.press("Control+s")
    page.wait_for_function(f"!{NOTEBOOK}.context.model.dirty")
    assert notebook.python("print(dbg.edits)") == "[]"
    keyboard.press("Enter")
    expect(widget.root.locator(".os-notice")).to_contain_text("Changed alpha to 2")
    expect(edits).to_contain_text(["to 2.0 (was 0.1). It applies to every iteration of Loop Y."])
    expect(alpha).to_be_focused()
    expect(iteration).to_have_value("2")

    widget.tab("Try")
    widget.panel.get_by_label("To", exact=True).fill("2")
    keyboard.press("Enter")
    expect(widget.panel).to_contain_text("2 of 2")

    widget.tab("Node")
    keyboard.press("Control+Enter")
    keyboard.press("Shift+Enter")
    expect(page.locator(".jp-Cell").nth(1)).to_have_class(re.compile("jp-mod-active"))
    assert notebook.python("print(len(dbg.edits))") == "1"

    widget.root.evaluate(INTO_SHADOW)
    alpha.fill("3")
    keyboard.press("Enter")
    expect(widget.root.locator(".os-notice")).to_contain_text("Changed alpha to 3")
    expect(alpha).to_be_focused()
    keyboard.type("9")
    keyboard.press("Escape")
    expect(widget.root).to_be_focused()
    widget.button("Undo").click()
    expect(widget.root.locator(".os-notice")).to_contain_text("Took the last edit back")
    expect(widget.button("Undo")).to_be_focused()
    widget.button("Redo").click()
    expect(edits).to_contain_text(["to 3.0 (was 2.0)", "to 2.0 (was 0.1)"])
    expect(widget.root.locator(".os-notice")).to_contain_text("Made the edit again")
    assert notebook.python("print(len(dbg.edits))") == "2"


def test_a_click_on_another_call_keeps_the_edits_and_so_does_shift_enter(notebook):
    output = notebook.run(LOOP)
    jupyter.write_cell(notebook.page, 1, "pass")
    output.get_by_role("button", name="Debug call 12").first.click()
    widget = Widget(output.locator("[data-onnxscope]"))
    widget.find("position")
    widget.tab("Values")
    widget.panel.get_by_label("Change to").fill("[1]")
    notebook.page.keyboard.press("Enter")
    expect(widget.root.locator(".os-notice")).to_contain_text("Changed position")
    expect(widget.panel.get_by_label("Change to")).to_be_focused()
    output.locator('[data-call="11"] td').first.click()
    expect(output).to_contain_text("Your edits are kept")
    notebook.page.keyboard.press("Shift+Enter")
    output.get_by_role("button", name="Back to call 12").click()
    expect(widget.root.locator(".os-edits")).to_contain_text("Set position to [1] (was [6])")
    widget.button("Undo").click()
    expect(widget.verdict).to_have_attribute("data-verdict", "fails")
