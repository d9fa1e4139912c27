"""The command line on Windows: pipes, code pages, exit statuses, and the programs that it starts."""

import json

import numpy as np
import onnx

from tests.support.models import model
from tests.windows.consoles import command, start

INTEGER_FAULTS = (0xC0000094, 0xC0000095)  # Wine takes an overflow for a division by zero

CRASHING = """
import sys
import numpy as np, onnxruntime

print(sys.argv[1:], flush=True)
onnxruntime.InferenceSession("model.onnx").run(None, {"a": np.int32([-(2**31)]), "b": np.int32([-1])})
"""

# It stands in for JupyterLab, which takes Ctrl-C as its own sign to stop.
LAB = """
import json, sys, time
from tests.windows.consoles import press_ctrl_c

try:
    press_ctrl_c()
    time.sleep(100)
except KeyboardInterrupt:
    print(json.dumps(sys.argv[1:]))
    sys.exit(7)
"""


def test_a_pipe_gets_a_name_that_its_code_page_lacks(tmp_path):
    graph = model("g (float[2] x) => (float[2] y) { y = Log(x) }")
    graph.graph.node[0].name = "层≤1"
    onnx.save(graph, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.float32([1, -1]))
    status, printed, errors = command(
        "check", tmp_path / "model.onnx", f"x={tmp_path / 'x.npy'}", "--no-tries"
    )
    assert (status, errors) == (1, "")
    assert "Log 层≤1" in printed or r"Log \u5c42<=1" in printed  # the first with a Chinese code page


def test_a_closed_pipe_is_no_error():
    with start("-m", "onnxscope", "--help") as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_run_explains_a_crash_and_keeps_the_arguments_and_the_status(tmp_path):
    (tmp_path / "app.py").write_text(CRASHING)
    onnx.save(model("g (int32[1] a, int32[1] b) => (int32[1] q) { q = Div(a, b) }"), tmp_path / "model.onnx")
    status, printed, errors = command("run", "-o", "call", "app.py", "*.py", "%PATH%", cwd=tmp_path)
    assert status in INTEGER_FAULTS
    assert printed == "['*.py', '%PATH%']\r\n"
    assert "call 0, of model.onnx, failed: the process died of an integer" in errors
    assert "dies: The process was killed by an integer" in errors
    assert (tmp_path / "call" / "model.onnx").is_file()


def test_demo_stays_with_jupyterlab_and_leaves_ctrl_c_to_it(tmp_path, monkeypatch):
    (tmp_path / "jupyterlab.py").write_text(LAB)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "data"))
    folder = tmp_path / "my größe"
    status, printed, errors = command("demo", "--folder", folder, "--no-browser", path=[tmp_path])
    assert (status, errors) == (7, "")
    assert json.loads(printed.splitlines()[-1]) == [str(folder / "00-tour.ipynb"), "--no-browser"]
