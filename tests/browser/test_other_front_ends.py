"""The main job in Notebook 7 and in Firefox: open a faulty model, see the origin, step and inspect."""

from importlib.util import find_spec

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import PRELUDE
from tests.support import lab as jupyter
from tests.support.models import require
from tests.support.notebook import Widget

pytestmark = pytest.mark.xdist_group("browser")

CELL = f"{PRELUDE}dbg = onnxscope.debug(*case('crop-window-empty'))\ndbg"


def test_the_main_job_in_notebook_7(lab, launched):
    require(find_spec("notebook"), "Notebook 7 is not installed")
    page = jupyter.new_page(launched)
    page.goto(f"{lab.url}notebooks/{lab.write([CELL])}?token={lab.token}")
    jupyter.wait_until_idle(page)
    assert page.evaluate("window.jupyterapp.name") == "Jupyter Notebook"
    jupyter.run_cell(page, 0)
    widget = Widget(page.locator("[data-onnxscope]"))
    expect(widget.verdict).to_have_attribute("data-verdict", "fails")
    expect(widget.role("origin")).to_have_attribute("data-node", "/Slice_1")
    widget.button("Back").click()
    expect(widget.label("/Slice_1")).to_be_hidden()
    widget.button("Step").click()
    widget.is_at("/Slice_1")
    widget.button("Pin").click()
    widget.node("/fine/Conv").click()
    expect(widget.panel).to_contain_text("Invalid input shape")
    page.wait_for_function(f"!JSON.stringify({jupyter.NOTEBOOK}.context.model).includes('widget-view')")
    page.evaluate(f"{jupyter.NOTEBOOK}.sessionContext.shutdown()")
    assert page.strays == []
    page.context.close()


def test_the_main_job_in_firefox(lab):
    require(find_spec("selenium"), "Selenium is not installed")
    from selenium.common import StaleElementReferenceException
    from selenium.webdriver import ActionChains
    from selenium.webdriver.support.wait import WebDriverWait

    from tests.support import firefox

    require(all(firefox.programs()), "Firefox or geckodriver is not on PATH")
    with firefox.firefox() as browser:
        wait = WebDriverWait(browser, 60, 0.1, [StaleElementReferenceException])

        def find(selector):
            return wait.until(lambda _: browser.find_element("css selector", f"[data-onnxscope] {selector}"))

        def click(selector):
            wait.until(lambda _: ActionChains(browser).click(find(selector)).perform() is None)

        def wait_for(script):
            wait.until(lambda _: browser.execute_script(f"return {script}"))

        browser.get(f"{lab.url}lab/workspaces/firefox/tree/{lab.write([CELL])}?token={lab.token}")
        wait_for(f"{jupyter.IS_IDLE} && !document.getElementById('jupyterlab-splash')")
        browser.execute_script("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        find("[data-verdict=fails]")
        wait_for(f"!JSON.stringify({jupyter.NOTEBOOK}.context.model).includes('widget-view')")
        # Selenium clicks where a button was a moment ago, so the page must have come to rest: the banner has
        # its tried advice, and the debugger has taken the place of the still picture.
        wait.until(lambda _: "(tried: " in find(".os-banner").text)
        wait_for("document.querySelector('onnxscope-place') && document.querySelector('[data-onnxscope]')")
        wait.until(lambda _: find("[data-role~=origin][data-node='/Slice_1']").is_displayed())
        click("[aria-label=Back]")
        find("[data-role~=origin]:not([data-role~=current])")
        click("[aria-label=Step]")
        find("[data-role~=origin][data-role~=current]")
        click("[data-node='/fine/Conv'] .os-shape")
        wait.until(lambda _: "Invalid input shape" in find(".os-panel").text)
        browser.execute_script(f"return {jupyter.NOTEBOOK}.sessionContext.shutdown()")
