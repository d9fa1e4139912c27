"""A job's progress, Stop and the kernel's Interrupt, and downloads under a base URL."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import lab as jupyter

pytestmark = pytest.mark.xdist_group("browser")


def test_a_sweep_stops_and_a_large_file_downloads_meanwhile(notebook):
    notebook.python("from tests.widgets.test_jobs import SLOW, children, model, np; before = children()")
    feeds = "{'n': np.array(1), 'x': np.float32([3, 4]), 'big': np.random.default_rng(0).random(10**6)}"
    graph = "model(SLOW.replace('int64 n,', 'int64 n, double[1000000] big,'))"
    widget = notebook.debug(f"{graph}, {feeds}, limits=onnxscope.Limits(steps=10**9)")
    widget.tab("Try")
    job = widget.root.locator(".os-job", has_text="Checking")
    widget.button("Check").click()
    expect(job).to_contain_text("1 of 13")
    widget.button("The inputs").click()
    with notebook.page.expect_download() as download:
        widget.button("Download model-inputs.npz").click()
    assert download.value.suggested_filename == "model-inputs.npz"
    assert (np.load(download.value.path())["big"] == np.random.default_rng(0).random(10**6)).all()
    job.get_by_role("button", name="Stop").click()
    expect(widget.root).to_contain_text("Stopped: checking 13 inputs.")
    widget.button("Check").click()
    expect(job).to_contain_text("1 of 13 · ")
    jupyter.command(notebook.page, "notebook:interrupt-kernel")
    expect(job).to_have_count(0)
    expect(widget.root).to_contain_text("Stopped: checking 13 inputs.")
    assert notebook.page.locator(".jp-OutputArea-child").count() == 1
    assert notebook.python("dbg.close(); print(children() - before)") == "set()"


def test_the_arrows_and_the_close_up_move_a_slider(notebook):
    notebook.python("from tests.widgets.test_large_sizes import UNET, floats, model")
    widget = notebook.debug("model(UNET), {'image': floats(1, 1, 512, 512)}")
    widget.tab("Sizes")
    field = widget.root.get_by_label("s73, as a number")
    field.fill("500")
    expect(widget.panel).to_contain_text("It would fail")
    for size in ("512", "528"):
        widget.button("The next larger s73 that works").click()
        expect(field).to_have_value(size)
    widget.root.locator(".os-close-up .os-cells").first.click(position={"x": 2, "y": 4})
    expect(field).to_have_value("512")
