"""%onnxscope, in a real kernel."""

import nbformat
from nbclient import NotebookClient

from tests.support.models import case


def execute(*cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, allow_errors=True, kernel_name="python3").execute()
    return [cell.outputs for cell in notebook.cells]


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
    )
    assert outputs[1][0].traceback == [f"OnnxscopeError: {outputs[1][0].evalue}"]
    assert "No InferenceSession has raised yet" in outputs[1][0].evalue
    assert outputs[4][0].text == "/Slice_1 [-3  2]\n"
    assert "application/vnd.jupyter.widget-view+json" in outputs[5][0].data
    assert outputs[7][0].text == "no-kernel\n"
