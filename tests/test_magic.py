"""%onnxscope, in a real kernel."""

import nbformat
import onnx
from nbclient import NotebookClient

from tests.support.models import case, model


def is_blank(output):
    """What a progress bar leaves behind. It appears only when the machine is slow."""
    return output.get("data") == {"text/plain": ""}


def execute(*cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, allow_errors=True, kernel_name="python3").execute()
    return [[output for output in cell.outputs if not is_blank(output)] for cell in notebook.cells]


def said_in(outputs):
    return {
        name: "".join(output.text for output in outputs if output.get("name") == name)
        for name in ("stdout", "stderr")
    }


def test_it_opens_on_the_very_model_and_feeds_that_raised():
    path, inputs = map(str, case("crop-window-empty"))
    unloadable = str(case("no-kernel-for-double-conv")[0])
    outputs = execute(
        "import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'\nimport numpy, onnxruntime, onnxscope",
        "%onnxscope",
        f"def predict(feeds): return onnxruntime.InferenceSession({path!r}).run(None, feeds)\n"
        f"predict({{**numpy.load({inputs!r}), 'pos': numpy.array([-3, 2])}})",
        "a_typo",
        "dbg = %onnxscope\nprint(dbg.current.node, dbg['pos'])",
        "%onnxscope",
        f"onnxruntime.InferenceSession({unloadable!r})",
        "dbg = %onnxscope\nprint(dbg.report.findings[0].rule)",
        f"session = onnxruntime.InferenceSession({path!r})\n"
        f"session.run(['nope'], {{**numpy.load({inputs!r})}})",
        "%onnxscope",
        "session.run_with_iobinding(session.io_binding())",
        "%onnxscope",
    )
    assert outputs[1][0].traceback == [f"OnnxscopeError: {outputs[1][0].evalue}"]
    assert "No InferenceSession has raised yet" in outputs[1][0].evalue
    said = said_in(outputs[4])
    assert said["stdout"] == "/Slice_1 [-3  2]\n" and "the run that failed before it" in said["stderr"]
    assert "The call asked for 'nope'" in outputs[9][0].evalue
    assert "An IOBinding does not give its inputs back" in outputs[11][0].evalue
    assert "application/vnd.jupyter.widget-view+json" in outputs[5][-1].data
    assert said_in(outputs[7])["stdout"].endswith("(line 1 of In[7]): model.onnx.\nno-kernel\n")


def test_it_names_its_call_and_survives_a_late_import_a_caught_error_and_a_new_export(tmp_path):
    for name, shape in (("first", "2, 2"), ("second", "5, 1"), ("mended", "-1, 1")):
        text = f"g (float[?] x) => (float[?, ?] y) <int64[2] s = {{{shape}}}> {{ y = Reshape(x, s) }}"
        onnx.save(model(text), tmp_path / f"{name}.onnx")
    show = "dbg = %onnxscope\nprint(dbg.trace['s'], dbg.trace['x'])"
    outputs = execute(
        f"import os, shutil; os.environ['ORT_DISABLE_TELEMETRY'] = '1'; os.chdir({str(tmp_path)!r})\n"
        "import numpy, onnxruntime\nfeeds = {'x': numpy.ones(3, 'float32')}\n"
        "first = onnxruntime.InferenceSession('first.onnx')",
        "first.run(None, feeds)",
        "%onnxscope",
        "%load_ext onnxscope",
        show,
        "second = onnxruntime.InferenceSession('second.onnx')\n"
        "try: second.run(None, feeds)\nexcept Exception: pass",
        show,
        "second.run(None, feeds)",
        "shutil.copy('mended.onnx', 'second.onnx'); feeds['x'][:] = 7",
        show,
        "second.run(None, feeds)",
        show,
    )
    late, caught, exported = (said_in(outputs[at]) for at in (4, 6, 9))
    assert late["stdout"] == caught["stdout"] == "[2 2] [1. 1. 1.]\n"
    assert "first.onnx as it is now" in late["stderr"]
    assert caught["stderr"].startswith("Opening `first.run(None, feeds)` (line 1 of In[2]): first.onnx.")
    assert "An error that was caught cannot be seen" in caught["stderr"]
    assert (
        exported["stdout"] == "[5 1] [1. 1. 1.]\n" and "as it was when the call raised" in exported["stderr"]
    )
    assert "second.onnx has changed since the session read it" in outputs[11][0].evalue
