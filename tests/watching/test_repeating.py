"""A recorded call is repeated as it ran, and a repetition that differs is the finding."""

import contextlib
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope
from onnxscope.api.run import on_the_calls
from onnxscope.watching.spool import Spooled
from tests.support.models import floats, model
from tests.watching.programs import LIMITED

FOLDER = "session.model_external_initializers_file_folder_path"
ONES = {"x": np.ones(300, "f")}


def with_weights(path, value):
    """Log(x + w), with w in w.bin."""
    source = model("g (float[300] x) => (float[300] y) { s = Add(x, w) y = Log(s) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300, value, "f"), "w"))
    path.with_name("w.bin").unlink(missing_ok=True)
    onnx.save(source, path, save_as_external_data=True, location="w.bin")
    return path


def saved(calls, folder):
    *_, said = on_the_calls(0, Spooled(1, ended=[calls[0]._note]), folder, False)
    assert said.startswith("Saved")
    return folder


@pytest.mark.parametrize(
    ("first", "then", "said"),
    [
        ("Log(x)", "Abs(x)", "y had NaN in your call, and has no NaN or Inf here"),
        ("Abs(x)", "Log(x)", "y had no NaN or Inf in your call, and has NaN here"),
        ("Abs(x)", "Concat<axis = 0>(x, x)", "y had the shape [2] in your call, and has [4] here"),
        ("Abs(x)", "Neg(x)", "y had numbers from 1 to 2 in your call, and has from -2 to 1 here"),
        ("Abs(x)", "MatMul(x, three)", "here it does not load"),
    ],
)
def test_a_file_that_was_replaced_before_the_block_is_not_taken_for_the_model(tmp_path, first, then, said):
    def export(node):
        text = f"g (float[2] x) => (float[?] y) <float[3,1] three = {{1, 2, 3}}> {{ y = {node} }}"
        onnx.save(model(text), tmp_path / "m.onnx")

    export(first)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    export(then)
    with onnxscope.watch() as calls:
        session.run(None, {"x": np.float32([-1, 2])})
    finding = calls[0].check().findings[0]
    assert finding.rule == "call-differs" and said in finding.message


def test_a_reproducer_is_not_held_against_the_whole_call(tmp_path):
    source = model("g (float[n] x) => (float[n] y, float[n] z) { y = Log(x) z = Neg(x) }")
    with onnxscope.watch() as calls:
        onnxruntime.InferenceSession(source.SerializeToString()).run(None, {"x": -floats(1)})
    with calls[0].debug() as debugger:
        assert "it shows the same fault" in str(debugger.save_repro(tmp_path / "small"))


def test_random_numbers_are_no_difference():
    noise = model("g (float[1] x) => (float[1] y) { y = RandomNormalLike(x) }")
    with onnxscope.watch() as calls:
        session = onnxruntime.InferenceSession(noise.SerializeToString())
        for _ in range(2):
            session.run(None, {"x": floats(1)})
    assert calls[1].check().verdict == "healthy"


def test_external_weights_that_were_written_since_are_refused(tmp_path):
    path = with_weights(tmp_path / "m.onnx", -5)
    with onnxscope.watch() as calls:
        onnxruntime.InferenceSession(path).run(None, ONES)
    folder = saved(calls, tmp_path / "bug")
    assert onnxscope.check(folder).findings[0].kind == "non-finite"
    assert onnxscope.check(folder, np.full(300, 9, "f")).verdict == "healthy"
    np.full(300, 5, "f").tofile(tmp_path / "w.bin")
    with pytest.raises(onnxscope.OnnxscopeError, match=r"w\.bin has changed"):
        calls[0].check()
    with pytest.raises(onnxscope.OnnxscopeError, match=r"w\.bin has other weights"):
        onnxscope.check(folder)
    os.utime(tmp_path / "w.bin", (1, 1))
    assert calls[0].check().findings[0].rule == "call-differs"


@pytest.mark.parametrize("way", ["folder", "folder and path", "initializer", "external", "in memory"])
def test_weights_from_a_sessions_options_are_followed_and_saved(tmp_path, way):
    path, weights = with_weights(tmp_path / "m.onnx", -5 if "folder" in way else 5), np.full(300, -5, "f")
    value = onnxruntime.OrtValue.ortvalue_from_numpy(weights)
    with onnxscope.watch() as calls:
        options = onnxruntime.SessionOptions()
        if "folder" in way:
            options.add_session_config_entry(FOLDER, str(tmp_path))
        elif way == "initializer":
            options.add_initializer("w", value)
        elif way == "external":
            options.add_external_initializers(["w"], [value])
        elif hasattr(options, "add_external_initializers_from_files_in_memory"):
            options.add_external_initializers_from_files_in_memory(["w.bin"], [weights], [weights.nbytes])
        else:
            pytest.skip("this runtime has no such method")
        given = path if way == "initializer" else path.read_bytes()
        if way == "folder and path":
            (tmp_path / "apart").mkdir()
            given = with_weights(tmp_path / "apart" / "m.onnx", 5)
        if np.isfinite(onnxruntime.InferenceSession(given, options).run(None, ONES)).all():
            assert way == "folder and path"
            pytest.skip("this runtime takes the entry only for bytes")
    folder = saved(calls, tmp_path / "bug")
    (tmp_path / "w.bin").unlink()
    assert [finding.origin.op for finding in onnxscope.check(folder).findings] == ["Log"]


def test_weights_that_cannot_be_had_are_not_blamed_on_a_session_that_loaded(tmp_path):
    options, value = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(floats(300))
    options.add_external_initializers(["w"], [value])
    session = onnxruntime.InferenceSession(with_weights(tmp_path / "m.onnx", 5).read_bytes(), options)
    assert "your session loaded the model" in str(onnxscope.check(session, ONES))


def test_a_call_on_a_plugin_is_explained_on_the_cpu(monkeypatch):
    device = SimpleNamespace(ep_name="OwnExecutionProvider", ep_metadata={"library_path": "own.so"})
    monkeypatch.setattr(onnxruntime, "get_ep_devices", lambda: [device], raising=False)
    session = onnxruntime.InferenceSession(LIMITED.SerializeToString())
    monkeypatch.setattr(session, "get_providers", lambda: [device.ep_name, "CPUExecutionProvider"])
    with onnxscope.watch() as calls, contextlib.suppress(Exception):
        session.run(None, {"position": np.array([6]), "past": floats(1)})
    report = calls[0].check()
    assert report.findings[0].rule == "index-out-of-range" and report.providers == ["CPUExecutionProvider"]
    assert "the session ran on the plugin OwnExecutionProvider" in str(report)


def damaged(stored):
    """Each value in turn, at any depth, replaced by each of some others."""
    for key in list(stored) if isinstance(stored, dict) else range(len(stored)):
        before = stored[key]
        for stored[key] in (None, -1, "\0", [[]], {"": {}}):
            yield
        stored[key] = before
        if isinstance(before, dict | list):
            yield from damaged(before)


def test_a_damaged_manifest_opens_or_gets_a_clear_error(tmp_path):
    from onnxscope.engine.record import backend_for, feeds_for, load_for

    folder = shutil.copytree(Path(__file__).parent / "stored" / "version-1", tmp_path / "call")
    stored, refused = json.loads((folder / "call.json").read_text()), 0
    seen = {"name": "y", "shape": [1], "low": 0, "high": 1, "nan": 0, "posinf": 0, "neginf": 0}
    stored["session"]["gave"], stored["data"] = [seen], {}
    for text in ("[" * 100_000, "", *(json.dumps(stored) for _ in damaged(stored))):
        (folder / "call.json").write_text(text)
        try:
            backend = backend_for(folder, {})
            feeds_for(folder, load_for(folder, backend), None, {}, backend)
        except onnxscope.OnnxscopeError:
            refused += 1
    assert refused > 80
