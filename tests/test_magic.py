"""%onnxscope, in a real kernel."""

import nbformat
from nbclient import NotebookClient

from tests.support.models import case


def is_blank(output):
    """What a progress bar leaves behind. It appears only when the machine is slow."""
    return output.get("data") == {"text/plain": ""}


def execute(*cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, allow_errors=True, kernel_name="python3").execute()
    return [[output for output in cell.outputs if not is_blank(output)] for cell in notebook.cells]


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
    said = {output.name: output.text for output in outputs[4]}
    assert said["stdout"] == "/Slice_1 [-3  2]\n" and "the run that failed before it" in said["stderr"]
    assert "The call asked for 'nope'" in outputs[9][0].evalue
    assert "An IOBinding does not give its inputs back" in outputs[11][0].evalue
    assert "application/vnd.jupyter.widget-view+json" in outputs[5][-1].data
    assert outputs[7][0].text == "no-kernel\n"
