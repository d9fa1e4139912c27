"""Netron under a base URL, and the pictures that need no kernel."""

import html
import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.lab import NOTEBOOK, command, jupyterlab, new_page, wait_until_idle
from tests.support.models import case
from tests.support.notebook import Notebook
from tests.support.views import hostile

pytestmark = pytest.mark.xdist_group("browser")

TOUR = Path(__file__).parents[2] / "notebooks/00-tour.ipynb"


def test_netron_shows_this_runs_shapes_in_a_tab_and_as_a_widget(notebook):
    widget = notebook.debug("*case('crop-window-empty')")
    widget.tab("Netron")
    for holder in (widget.root, notebook.run("dbg.netron()", cell=1)):
        expect(holder.frame_locator("iframe").get_by_text("1×2×0×157").first).to_be_attached()


def test_without_the_server_extension_a_message_says_what_to_do(launched, tmp_path):
    config = tmp_path / ".jupyter/config/jupyter_server_config.json"
    config.parent.mkdir(parents=True)
    config.write_text('{"ServerApp": {"jpserver_extensions": {"onnxscope.widgets.server": false}}}')
    with jupyterlab(tmp_path) as lab:
        notebook = Notebook(lab, page := new_page(launched))
        notebook.python("import onnxscope; pitfall = onnxscope.pitfalls.load('empty-crop')")
        widget = notebook.debug("pitfall.model, pitfall.inputs")
        widget.tab("Netron")
        expect(widget.root).to_contain_text("dbg.save_model(path, shapes=True)")
        assert page.errors == [] and page.strays == []
        page.context.close()


STILLS = """
dbg = onnxscope.debug(*case('crop-window-empty'))
form, crop = onnxscope.upload(), onnxscope.pitfalls.load("empty-crop")
form.debug(crop.model, crop.inputs)
display(dbg.snapshot(), dbg.netron(), form)
form.show_report()
"""
CALLS = """
import contextlib
with contextlib.suppress(Exception), onnxscope.watch() as calls:
    onnxscope.pitfalls.session(crop.model).run(None, crop.inputs)
calls
"""


def test_an_untrusted_notebook_shows_every_picture(notebook):
    page, folder = notebook.page, notebook.lab.folder
    notebook.run(STILLS)
    calls = notebook.run(CALLS, cell=1)
    calls.locator("tbody tr").last.click()
    expect(calls.locator("[data-onnxscope] [data-verdict=fails]")).to_be_visible()
    saved = f"JSON.stringify({NOTEBOOK}.context.model.toJSON())"
    page.wait_for_function(f"!{saved}.includes('widget-view') && {saved}.split('<img').length === 6")
    expect(calls.locator("[data-onnxscope]")).to_have_count(1)
    copy = json.loads(page.evaluate(saved))
    notebook.python("form.debugger.close(); calls.widget.debugger.close()")
    copy["cells"] += json.loads(TOUR.read_text("utf-8"))["cells"][1:2]
    for cell in copy["cells"]:
        cell["metadata"] = {}
    # Without their keys, the widgets of the first notebook's kernel leave the copy alone.
    (folder / "sent.ipynb").write_text(json.dumps(copy).replace("data-key=", "data-old-key="))

    command(page, "docmanager:open", path="sent.ipynb")
    wait_until_idle(page)
    opened = page.locator(f"[id='{page.evaluate(f'{NOTEBOOK}.id')}']")
    try:
        for cell, count in enumerate([4, 1, 1]):
            page.evaluate(f"{NOTEBOOK}.context.ready.then(() => {NOTEBOOK}.content.scrollToItem({cell}))")
            images = opened.locator(f"[data-windowed-list-index='{cell}'] .jp-OutputArea img")
            expect(images).to_have_count(count)
            for image in images.all():
                expect(image).to_have_js_property("naturalWidth", 640)
            assert page.evaluate(f"{NOTEBOOK}.content.widgets[{cell}].model.trusted") is False
        expect(opened).not_to_contain_text("model not found")
    finally:
        page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
        page.evaluate(f"{NOTEBOOK}.dispose()")
        command(page, "docmanager:open", path=notebook.name)


def test_the_html_report_can_be_read_where_scripts_are_blocked(launched, tmp_path):
    with onnxscope.debug(*case("crop-window-empty")) as dbg:
        written = dbg.to_html(tmp_path / "report.html").read_text("utf-8")
    page = new_page(launched, width=900)
    page.set_content(f'<iframe sandbox width="860" height="900" srcdoc="{html.escape(written)}"></iframe>')
    for main in (mains := page.frame_locator("iframe").locator(".os-main")).nth(0), mains.nth(1):
        expect(main.locator("[data-panel]:visible h3")).to_contain_text(["Slice", "Conv"])
        stage = main.locator(".os-stage").bounding_box()
        for role in ("origin", "failure"):
            node = main.locator(f"[data-role~={role}]").first.bounding_box()
            assert stage["x"] < node["x"] < stage["x"] + stage["width"] - node["width"]
            assert stage["y"] < node["y"] < stage["y"] + stage["height"] - node["height"]
    page.context.close()


@pytest.mark.parametrize("given", [case("crop-window-empty"), hostile()], ids=["crop", "hostile"])
def test_the_html_report_works_from_a_file(launched, tmp_path, given):
    with onnxscope.debug(*given) as dbg:
        path, failure = dbg.to_html(tmp_path / "report.html"), dbg.report.findings[0].symptom
    page, requests = new_page(launched), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    cause = page.locator(".os-main").first
    expect(cause.locator("[data-panel]:visible h3")).to_contain_text("Slice")
    cause.locator("[data-role~=failure]").click()
    expect(cause.locator("[data-panel]:visible h3")).to_contain_text(f"{failure.op} {failure.node[:30]}")
    assert page.evaluate("window.hacked") is None
    assert requests == [path.as_uri()] and page.errors == []
    page.context.close()
