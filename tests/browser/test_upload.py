"""The upload form, with files from a real browser."""

import numpy as np
import onnx
from playwright.sync_api import expect

from onnxscope import pitfalls
from tests.support.models import model

DROP = """(zone, bytes) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "<img src=x>.onnx"));
    zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def large_model(folder):
    """28 MB of weights that all differ, so that a piece out of place would show."""
    graph = model("g (int64[?] at) => (int32[?] y) { y = Gather(table, at) }")
    table = np.arange(7_000_000, dtype=np.int32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(graph, folder / "large.onnx")
    np.savez(folder / "feeds.npz", at=[0, 3_500_000, 6_999_999])
    return [folder / "large.onnx", folder / "feeds.npz"]


def test_a_large_model_is_chosen_then_another_is_dropped_and_nothing_stale_remains(notebook, tmp_path):
    form = notebook.run("form = onnxscope.upload()\nform")
    with notebook.page.expect_file_chooser() as chooser:
        form.get_by_role("button", name="Choose files").click()
    large, feeds = large_model(tmp_path)
    notebook.run("import time; time.sleep(1)", cell=1, wait=False)  # so that the model is still on its way
    chooser.value.set_files(large)
    form.locator("input[type=file]").set_input_files(feeds)
    expect(form.locator(".os-held li > :first-child")).to_have_text(["model", "inputs"])
    expect(form.locator("[data-verdict=healthy]")).to_be_visible()
    names = form.locator(".os-held code")
    expect(names).to_have_text(["large.onnx", "feeds.npz"])
    assert notebook.python("print(form.debugger.trace['y'].tolist())") == "[0, 3500000, 6999999]"
    report = notebook.run("form.show_report()", cell=1)
    expect(report).to_contain_text("large.onnx")

    form.locator(".os-zone").evaluate(DROP, list(pitfalls.load("odd-skip").model.read_bytes()))
    expect(names).to_have_text(["<img src=x>.onnx", "large.onnx", "feeds.npz"])
    expect(form.locator(".os-held")).to_contain_text("generated")
    expect(report).to_contain_text("Run this cell again")
    expect(report).not_to_contain_text("large.onnx")
    expect(report.locator("img")).to_have_count(0)
    expect(form.locator("[data-onnxscope]")).to_have_count(1)

    form.get_by_role("button", name="Remove feeds.npz").click()
    expect(names).to_have_text(["<img src=x>.onnx", "large.onnx"])
    form.get_by_role("button", name="Use large.onnx").click()
    expect(names).to_have_text(["large.onnx", "<img src=x>.onnx"])

    form.locator(".os-zone").get_by_role("button", name="Clear").click()
    expect(form.locator("[data-onnxscope]")).to_have_count(0)
    expect(names).to_have_count(0)
    assert notebook.python("print(form.debugger)") == "None"
