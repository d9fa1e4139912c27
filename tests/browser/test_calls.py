"""The table and the timeline of a block's calls, and the debugger that they open."""

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import PRELUDE
from tests.browser.test_frame import wait_until_saved_outputs_have
from tests.support import lab as jupyter
from tests.support.lab import NOTEBOOK
from tests.support.notebook import Notebook

pytestmark = pytest.mark.xdist_group("browser")

LOOP = """
import contextlib, numpy as np, onnxruntime
from tests.watching.programs import LIMITED
onnxruntime.set_default_logger_severity(4)
session, past = onnxruntime.InferenceSession(LIMITED.SerializeToString()), np.float32([1])
with onnxscope.watch() as calls, contextlib.suppress(Exception):
    for position in range(-6, 7):
        (past,) = session.run(None, {"position": np.array([position]), "past": past})
calls
"""


DECODING = """
from tests.watching.decoders import Loop
with onnxscope.watch() as calls:
    Loop(mistake=lambda loop, feeds: {"c": feeds["c"] * 0}, since=3).run(6)
calls
"""


def test_the_first_bad_call_of_a_loop_that_raised_nothing_opens_beside_the_whole_call(notebook):
    output = notebook.run(DECODING)
    expect(output.locator("[data-first-bad]")).to_have_attribute("data-call", "3")
    expect(output.locator("[data-first-bad]")).to_contain_text("because of c")
    output.get_by_role("button", name="Debug call 3").first.click()
    verdict = output.locator("[data-onnxscope] [data-verdict]")
    expect(verdict).to_have_attribute("data-verdict", "suspect")
    expect(verdict).to_contain_text("c is [0], and the text so far needs [7]")
    output.get_by_role("button", name="Show both").first.click()
    heads = output.locator("[data-onnxscope] tr", has_text="difference").locator("th")
    expect(heads).to_have_text(["at", "whole call", "file", "difference"])


def test_a_point_of_the_timeline_opens_the_debugger_and_a_saved_notebook_keeps_the_table(lab, launched):
    page = jupyter.new_page(launched, height=1600)
    notebook = Notebook(lab, page)
    notebook.python(PRELUDE)
    output = notebook.run(LOOP)
    wait_until_saved_outputs_have(page, "A saved table")
    expect(output.locator("[data-first-bad]")).to_have_attribute("data-call", "12")
    output.get_by_role("button", name="Size").click()
    output.get_by_label("Input or output").select_option(label="present")
    points = output.locator(".os-timeline .subplot.xy .point")
    expect(points).to_have_count(12)  # The call that failed has no outputs.

    output.locator(".os-timeline .subplot.xy2 .point").click(force=True)  # Plotly's own layer lies over it.
    verdict = output.locator("[data-onnxscope] [data-verdict]")
    expect(verdict).to_have_attribute("data-verdict", "fails")
    expect(verdict).to_contain_text("Gather")
    expect(verdict).to_contain_text("position")
    expect(output.locator(".os-foot")).to_contain_text("compared with call 11")

    output.locator("[data-call='9'] .os-brief").first.click()
    expect(verdict).to_have_attribute("data-verdict", "healthy")
    expect(output.locator("[aria-current=true]")).to_have_attribute("data-call", "9")

    page.evaluate(f"{NOTEBOOK}.context.save()")
    page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    expect(output.get_by_text("The kernel that watched these calls is gone")).to_be_visible()
    page.evaluate(f"{NOTEBOOK}.dispose()")
    jupyter.command(page, "docmanager:open", path=notebook.name)
    jupyter.wait_until_idle(page)
    expect(output.locator("table")).to_contain_text("first bad call: ")
    expect(output).not_to_contain_text("model not found")
    page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    assert page.strays == []
    page.context.close()
