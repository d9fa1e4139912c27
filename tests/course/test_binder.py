"""A visit to Binder: the scripts of binder/, then JupyterLab under a base URL, in a real browser.

ONNXSCOPE_BINDER_PYTHON names the environment to run it in; `.ci/binder` makes one with Binder's versions.
"""

import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from onnxscope import pitfalls
from tests.support.lab import browser, chromium, command, jupyterlab, new_page, run_cell, wait_until_idle
from tests.support.models import require

pytestmark = pytest.mark.xdist_group("browser")

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = Path(os.environ.get("ONNXSCOPE_BINDER_PYTHON") or sys.executable).parent
BUILD_AND_START = 'PATH="$0:$PATH"; binder/postBuild && exec binder/start jupyter-lab "$@"'
PATIENCE = 90_000  # milliseconds
LATER_LESSONS = sorted(path.name for path in (ROOT / "notebooks").glob("1*.ipynb"))
STEP_OR_TIME = re.compile("^(Step|Time)$")  # buttons of the debugger, and of a table of calls


@contextmanager
def watching_memory(pid):
    """Sample the resident memory of a process and its descendants. Shared pages count once for each."""
    samples, done = [], threading.Event()

    def sample():
        server = psutil.Process(pid)
        while not done.wait(0.1):
            sizes = []
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    sizes.append(process.memory_info().rss)
            samples.append((sum(sizes), len(sizes)))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def keep_connecting(page):
    """Binder's ipykernel 7.0 can leave a request unread until the next connection, so make one now and then.

    See https://github.com/ipython/ipykernel/issues/1554. A cell that really hangs still fails the test.
    """
    page.evaluate(
        """() => setInterval(() => {
            const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
            if (!kernel) return;
            const channels = `${kernel.serverSettings.wsUrl}api/kernels/${kernel.id}/channels`;
            const socket = new WebSocket(`${channels}?session_id=${crypto.randomUUID()}`);
            socket.onopen = () => setTimeout(() => socket.close(), 1000);
            // The server lets one for a kernel that has ended wait a minute, and later ones queue behind it.
            setTimeout(() => socket.close(), 4000);
        }, 5000)"""
    )


def in_front(page, name):
    """Wait until this notebook is the current one and its kernel is ready, and return its panel."""
    current = "window.jupyterapp?.shell.currentWidget"
    page.wait_for_function(f"name => {current}?.title.label === name", arg=name)
    wait_until_idle(page)
    return page.locator("#" + page.evaluate(f"CSS.escape({current}.id)"))


def see(locator):
    expect(locator).to_be_visible(timeout=PATIENCE)


def run_all(page, first_count=1):
    command(page, "notebook:run-all-cells")
    cells = page.evaluate("window.jupyterapp.shell.currentWidget.content.model.toJSON().cells")
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    assert [output for cell in code for output in cell["outputs"] if output["output_type"] == "error"] == []
    assert [cell["execution_count"] for cell in code] == list(range(first_count, first_count + len(code)))


def take_the_tour(page):
    tour = in_front(page, "00-tour.ipynb")
    keep_connecting(page)
    see(tour.locator(".jp-OutputArea img").first)  # the saved picture, before anything has run
    run_cell(page, 1)
    view = tour.locator("[data-onnxscope]")
    see(view.locator("[data-node='/Slice'][data-role~=origin][data-role~=current]"))
    view.get_by_role("button", name="Continue", exact=True).click()
    see(view.locator("[data-role~=failure][data-role~=current]"))

    run_all(page, first_count=2)


def take_a_lesson(lab, page, name):
    """Shut the kernels down, as the notebooks advise. Then run it, and wait for its exercise's widget."""
    lab.end_kernels(page)
    command(page, "docmanager:open", path=f"notebooks/{name}")
    lesson = in_front(page, name)
    run_all(page)
    # JupyterLab draws only the cells in view. The last two are the answer's cell and the summary.
    page.evaluate(
        """() => {
            const notebook = window.jupyterapp.shell.currentWidget.content;
            return notebook.scrollToItem(notebook.widgets.length - 3, "start");
        }"""
    )
    see(lesson.get_by_role("button", name=STEP_OR_TIME).last)


def upload_a_model(page):
    command(page, "docmanager:open", path="notebooks/09-your-own-model.ipynb")
    notebook, unet = in_front(page, "09-your-own-model.ipynb"), pitfalls.load("odd-skip")
    run_cell(page, 1)
    with page.expect_file_chooser() as chooser:
        notebook.get_by_role("button", name="Choose files").click()
    chooser.value.set_files([unet.model, unet.model.with_name("inputs.npz")])
    view = notebook.locator("[data-onnxscope]")
    see(view.locator(f"[data-node='{unet.origin}'][data-role~=origin]"))
    see(view.get_by_text("24 against 25").first)
    return view


def open_netron(view):
    view.get_by_role("tab", name="Netron").click()
    netron = view.frame_locator("iframe[title=Netron]")
    see(netron.locator(".graph-node", has_text="MaxPool"))
    see(netron.locator(".edge-label", has_text="1×8×16×24"))


def test_binders_environment_has_no_pytorch():
    require(os.environ.get("ONNXSCOPE_BINDER_PYTHON"), "ONNXSCOPE_BINDER_PYTHON is not set")
    code = "import importlib.util; assert importlib.util.find_spec('torch') is None"
    subprocess.run([SCRIPTS / "python", "-c", code], check=True)


@pytest.mark.timeout(600)  # it starts seven kernels, one after another
def test_a_visitor_takes_the_tour_uploads_a_model_opens_netron_and_takes_five_lessons(tmp_path, capsys):
    require(chromium(), "Chromium is not on PATH")
    for folder in ("binder", "notebooks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with (
        jupyterlab(tmp_path, launcher=("bash", "-c", BUILD_AND_START, SCRIPTS)) as lab,
        watching_memory(lab.process.pid) as samples,
        browser() as launched,
    ):
        page = new_page(launched)
        page.goto(f"{lab.url}lab?token={lab.token}")  # no path, as in the plainest launch link
        take_the_tour(page)
        open_netron(upload_a_model(page))
        assert len(LATER_LESSONS) == 5
        for name in LATER_LESSONS:
            take_a_lesson(lab, page, name)
        assert page.strays == []
    peak, processes = max(samples)
    with capsys.disabled():
        print(f"\nPeak memory of server, kernels and workers: {peak / 1e6:.0f} MB in {processes} processes")
    assert peak < 1e9
