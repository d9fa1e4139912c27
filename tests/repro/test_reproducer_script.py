"""What a reproducer says of itself is what its own run.py does on plain ONNX Runtime."""

import subprocess
import sys

import numpy as np
import onnx

import onnxscope
from onnxscope import pitfalls
from onnxscope.repro import reproducer
from onnxscope.runtime.session import InSession, SessionSettings
from tests.support.models import case, floats, model


def saved(folder, *arguments, **options):
    """The reproducer, and all that its script prints."""
    with onnxscope.debug(*arguments, tries=False, **options) as debugger:
        made = debugger.save_repro(folder)
    done = subprocess.run([sys.executable, folder / "run.py"], capture_output=True, text=True, check=False)
    return made, done.stdout + done.stderr


def test_an_overflow_that_the_cpu_escapes_is_made_to_show(tmp_path):
    pitfall = pitfalls.load("float16-overflow")
    made, printed = saved(tmp_path, pitfall.model, pitfall.inputs)
    bands = np.load(tmp_path / "inputs.npz")["/filters/Conv_output_0"].astype(float)
    assert f"'/Pow_output_0' has 0 NaN and {(bands**2 >= 65520).sum()} Inf" in printed
    assert made.verified and "Pow /Pow, which was made an output" in str(made)


def test_it_is_not_verified_while_the_script_prints_finite_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(reproducer, "showing_origin", lambda *_: None)
    pitfall = pitfalls.load("float16-overflow")
    made, printed = saved(tmp_path, pitfall.model, pitfall.inputs)
    assert "Inf" not in printed and not made.verified
    assert "run.py finishes, and prints finite numbers" in str(made)


def test_a_fault_that_needs_the_whole_model_gets_it_and_says_so(tmp_path):
    path, inputs = case("one-dim-name-for-two-lengths")
    made, printed = saved(tmp_path, path, inputs)
    assert "attempting to re-use buffer" in printed
    assert made.verified and "the whole model with all its weights" in str(made)
    assert made.nodes == len(onnx.load(path).graph.node)


def test_a_silent_fault_is_called_silent(tmp_path):
    made, printed = saved(tmp_path, *case("raw-pixels-saturate-quantizer"))
    assert "Traceback" not in printed and "It is a silent one" in str(made)


def test_the_fault_of_another_runtime_is_not_claimed_for_the_script(tmp_path):
    graph = model("g (float[?] x, float[?] z) => (float[?] y) { y = com.microsoft.BiasGelu(x, z) }")
    graph.opset_import.add(domain="com.microsoft", version=1)
    made, printed = saved(tmp_path, graph, [floats(2), floats(2)], runtime="reference")
    assert "Traceback" not in printed and not made.verified
    assert "--runtime reference. On ONNX Runtime, run.py finishes" in str(made)


def test_the_options_of_a_session_reach_the_script_or_are_named(tmp_path):
    graph = model("g (float[n] x) => (float[?, ?] y) <int64[2] s = {2, 2}> { y = Reshape(x, s) }")
    settings = SessionSettings(
        fields={"graph_optimization_level": "ORT_DISABLE_ALL", "intra_op_num_threads": 1},
        entries={"session.disable_prepacking": "1", "note": "'\"\n$fields"},
        dropped=("user_compute_stream",),
        shapes={"x": [3]},
    )
    made, printed = saved(tmp_path, InSession(graph, settings), [floats(3)])
    assert made.verified and "cannot be reshaped" in printed
    assert "user_compute_stream" in str(made) and "n=3" in str(made)
    script = (tmp_path / "run.py").read_text().partition("session, outputs = ")[0]
    script += "session = onnxruntime.InferenceSession(str(here / 'model.onnx'), options)\n"
    script += "print(session.get_session_options().graph_optimization_level.name)\n"
    script += "print(options.intra_op_num_threads, options.get_session_config_entry('note'))"
    (tmp_path / "run.py").write_text(script)
    printed = subprocess.check_output([sys.executable, tmp_path / "run.py"], text=True)
    assert printed.endswith("ORT_DISABLE_ALL\n1 '\"\n$fields\n")


def test_a_reproducers_folder_is_checked_on_its_own_inputs(tmp_path):
    crop = onnxscope.pitfalls.load("empty-crop")
    with onnxscope.debug(crop.model, crop.inputs, tries=False) as debugger:
        debugger.save_repro(tmp_path / "bug")
    report = onnxscope.check(tmp_path / "bug", tries=False)
    assert not report.evidence.trace.feeds.generated
    assert report.findings[0].rule == "empty-slice"
