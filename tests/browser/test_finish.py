"""The toolbar and the keys in narrow widgets, and the upload form in a saved notebook."""

import pytest
from playwright.sync_api import expect

from onnxscope import pitfalls
from tests.browser.conftest import PRELUDE
from tests.support import lab as jupyter
from tests.support.lab import NOTEBOOK
from tests.support.notebook import Notebook

pytestmark = pytest.mark.xdist_group("browser")


def middle(part):
    box = part.bounding_box()
    return pytest.approx(box["y"] + box["height"] / 2, abs=4)


def test_the_search_never_has_a_row_of_its_own_and_the_keys_line_up(notebook):
    widget = notebook.debug("*case('crop-window-empty')")
    search, slider = (widget.root.get_by_label(name, exact=True) for name in ("Search", "Position"))
    for width in (420, 560, 640, 700, 735, 768, 820, 890):  # A window of 1200 px leaves 768.
        widget.root.evaluate("(root, width) => { root.style.width = `${width}px`; }", width)
        box = search.bounding_box()
        assert box["y"] + box["height"] / 2 == middle(widget.button("Step") if width > 730 else slider)
        assert 75 < box["width"] < widget.root.bounding_box()["x"] + width - box["x"]

    widget.root.press("?")
    lines_under_their_key = """items => items.filter(item => {
        const text = new Range();
        text.selectNode(item.lastChild);
        return text.getBoundingClientRect().left < item.firstChild.getBoundingClientRect().right;
    }).length"""
    widget.root.evaluate("root => { root.style.width = '260px'; }")
    assert widget.root.locator(".os-help li").evaluate_all(lines_under_their_key) == 0


def test_a_saved_upload_form_works_while_its_kernel_runs_and_then_says_what_to_do(lab, launched):
    page = jupyter.new_page(launched)
    notebook = Notebook(lab, page)
    notebook.python(PRELUDE)
    form = notebook.run("form = onnxscope.upload()\nform")
    page.wait_for_function(f"!JSON.stringify({NOTEBOOK}.context.model.toJSON()).includes('widget-view')")
    page.evaluate(f"{NOTEBOOK}.context.save()")

    lab.open(page, notebook.name)
    form.locator("input[type=file]").set_input_files(pitfalls.load("odd-skip").model)
    expect(form.locator("[data-verdict]")).to_contain_text("model.onnx")
    expect(form).not_to_contain_text("needs a running kernel")

    page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    page.evaluate(f"{NOTEBOOK}.dispose()")
    jupyter.command(page, "docmanager:open", path=notebook.name)
    jupyter.wait_until_idle(page)
    expect(form).to_contain_text("The upload form needs a running kernel")
    page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    page.context.close()
