"""Start real JupyterLab and drive it with Chromium.

The tests, the benchmarks and the screenshot script share this.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import sync_playwright

LOOPBACK = {"127.0.0.1", "localhost", "::1"}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
NOTEBOOK = "window.jupyterapp.shell.currentWidget"
IS_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
SETTINGS = {
    "apputils-extension/notification": '{"fetchNews": "false", "checkForUpdates": false}',
    "docmanager-extension/plugin": '{"autosave": false}',
}


def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@contextmanager
def browser():
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium(), args=QUIET)
        yield launched
        launched.close()


def new_page(launched: Any, width: int = 1440, height: int = 1000, scale: float = 1) -> Any:
    """A page that aborts what leaves loopback.

    `page.strays` and `page.errors` collect what should not happen.
    """
    context = launched.new_context(viewport={"width": width, "height": height}, device_scale_factor=scale)
    page = context.new_page()
    page.strays, page.errors = [], []

    def refuse(route):
        page.strays.append(route.request.url)
        route.abort()

    context.route(
        lambda url: urlsplit(url).scheme.startswith("http") and urlsplit(url).hostname not in LOOPBACK, refuse
    )
    page.on("pageerror", lambda error: page.errors.append(f"{error.message} {error.stack}"))
    page.on(
        "console", lambda m: m.type == "error" and page.errors.append(f"{m.text} {m.location.get('url')}")
    )
    page.set_default_timeout(60_000)
    return page


class Lab:
    def __init__(self, folder, url, token, process):
        self.folder, self.url, self.token, self.process = folder, url, token, process

    def write(self, cells):
        name = f"{secrets.token_hex(4)}.ipynb"
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        notebook = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(cell) for cell in cells], metadata=metadata
        )
        nbformat.write(notebook, self.folder / name)
        return name

    def open(self, page, name):
        page.goto(f"{self.url}lab/workspaces/{secrets.token_hex(4)}/tree/{name}?token={self.token}")
        wait_until_idle(page)

    def end_kernels(self, page):
        for session in page.request.get(f"{self.url}api/sessions?token={self.token}").json():
            page.request.delete(f"{self.url}api/sessions/{session['id']}?token={self.token}")


def wait_until_idle(page):
    page.wait_for_function(IS_IDLE)
    page.locator("#jupyterlab-splash").wait_for(state="detached")


def command(page, name, **arguments):
    page.evaluate(
        "([name, args]) => window.jupyterapp.commands.execute(name, args).then(() => null)", [name, arguments]
    )


def run_cell(page: Any, index: int, wait: bool = True) -> None:
    page.evaluate(
        "index => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = index; }", index
    )
    if wait:
        command(page, "notebook:run-cell")
    else:
        page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-cell'); }")


def write_cell(page, index, source):
    """Replace a cell's source, and clear its output."""
    page.evaluate(
        """([index, source]) => {
            const cell = window.jupyterapp.shell.currentWidget.content.widgets[index].model;
            cell.sharedModel.setSource(source);
            cell.outputs.clear();
        }""",
        [index, source],
    )


def set_theme(page, theme):
    command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
    page.locator(f"body[data-jp-theme-name='JupyterLab {theme}']").wait_for(state="attached")
    page.locator("#jupyterlab-splash").wait_for(state="detached")


@contextmanager
def jupyterlab(
    folder: Path, *extra, launcher=(sys.executable, "-m", "jupyterlab"), base_url="/user/someone/"
):
    """JupyterLab with settings of its own, under a base URL as on Binder."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    home, token = folder / ".jupyter", secrets.token_hex(16)
    for name, text in SETTINGS.items():
        path = home / "settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    places = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_CONFIG_DIR": "config",
    }
    places |= {"JUPYTER_RUNTIME_DIR": "runtime", "JUPYTER_DATA_DIR": "data", "IPYTHONDIR": "ipython"}
    environment = (
        os.environ
        | {name: str(home / place) for name, place in places.items()}
        | {"ORT_DISABLE_TELEMETRY": "1"}
    )
    flags = [
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--ip=127.0.0.1",
        f"--port={port}",
        f"--IdentityProvider.token={token}",
        f"--ServerApp.base_url={base_url}",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [*launcher, *flags, *extra], cwd=folder, env=environment, stdout=log, stderr=log
        )
    url = f"http://127.0.0.1:{port}{base_url}"
    try:
        _wait_for(f"{url}api/status?token={token}", process, home / "log")
        yield Lab(folder, url, token, process)
    finally:
        process.terminate()
        process.wait(30)


def _wait_for(url, process, log):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        try:
            opener.open(url).close()
            return
        except OSError:
            if process.poll() is not None:
                break
            time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
