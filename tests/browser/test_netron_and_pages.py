"""Netron under a base URL, and the pictures that need no kernel."""

import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.lab import jupyterlab, new_page
from tests.support.models import case
from tests.support.notebook import Notebook
from tests.support.views import hostile

pytestmark = pytest.mark.xdist_group("browser")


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


def test_a_snapshot_is_saved_with_the_notebook(notebook):
    output = notebook.run("dbg = onnxscope.debug(*case('crop-window-empty'))\ndbg.snapshot()")
    expect(output.locator(".jp-RenderedSVG img")).to_have_js_property("naturalWidth", 640)
    notebook.page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    assert "zero is born" in (notebook.lab.folder / notebook.name).read_text("utf-8")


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
