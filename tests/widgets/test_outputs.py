"""What the debugger leaves where there is no widget: in a terminal, in a snapshot and in a saved output."""

import subprocess
import sys

import pytest

import onnxscope
from tests.support.models import floats, model
from tests.support.views import HOSTILE, hostile, text_of

PROGRAM = """
import onnxscope
pitfall = onnxscope.pitfalls.load("empty-crop")
dbg = onnxscope.debug(pitfall.model, pitfall.inputs)
report = dbg.report
print(dbg)
dbg
"""


def test_outside_a_notebook_the_debugger_prints_as_text(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    command = [sys.executable, "-m", "IPython", "--colors=nocolor", "-c", PROGRAM]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.startswith("<Debugger on model.onnx: fails, at Slice")
    assert printed.count("error[empty-slice]") == 1
    assert "<svg" not in printed and "onnxscope-place" not in printed


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda dbg: dbg.set_attribute("act", "alpha", 0.5), "The model was"),
        (lambda dbg: dbg.set_value("x", floats(2) + 1), "The inputs were"),
    ],
)
def test_a_picture_after_an_edit_says_so(tmp_path, edit, said):
    made = model("g (float[2] x) => (y) { y = LeakyRelu(x) }")
    made.graph.node[0].name = "act"

    def pictures():
        page = dbg.to_html(tmp_path / "report.html", overwrite=True).read_text("utf-8")
        saved = dbg._repr_mimebundle_()
        kinds = ("text/plain", "text/html", "image/svg+xml")
        return [repr(dbg.snapshot()), text_of(dbg.snapshot().svg), page, *(saved[kind] for kind in kinds)]

    with onnxscope.debug(made, floats(2)) as dbg:
        edit(dbg)
        assert all(said in text and "edited in the debugger" in text for text in pictures())
        dbg.undo()
        assert not any("edited in the debugger" in text for text in pictures())


def test_a_saved_output_keeps_a_models_text_as_text():
    with onnxscope.debug(*hostile()) as dbg:
        assert dbg.report.verdict == "fails"
        saved = dbg._repr_mimebundle_()["text/html"]
    assert HOSTILE[:10] in text_of(saved) and HOSTILE[:10] not in saved and "<script" not in saved
