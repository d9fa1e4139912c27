"""The progress bar of a long wait in a notebook."""

import pytest
from playwright.sync_api import expect

from tests.support import lab as jupyter

pytestmark = pytest.mark.xdist_group("browser")


def test_a_long_recording_shows_a_bar_that_goes_when_it_is_interrupted(notebook):
    output = notebook.run(
        "trace = onnxscope.record(*endless(), limits=onnxscope.Limits(steps=10**9))", wait=False
    )
    try:
        expect(output.get_by_role("progressbar")).to_be_visible()
        expect(output).to_contain_text("steps")
        expect(output).to_contain_text("Loop Y is still going after")
        assert output.locator(".jupyter-widgets").count() == 0  # one would make nbclient stall
    finally:
        jupyter.command(notebook.page, "notebook:interrupt-kernel")
    expect(output).to_contain_text("Interrupted: the trace ends after")
    expect(output.get_by_role("progressbar")).to_have_count(0)
    assert notebook.python("print(trace.complete); trace.close(); del trace") == "False"
