"""Saving on Windows, where a file that is open or mapped cannot be replaced."""

import mmap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope
from onnxscope import OnnxscopeError
from onnxscope.base.files import writing, writing_together
from onnxscope.model import load
from tests.support.models import case, floats, model, session

SIZE = 2000


@pytest.fixture(autouse=True)
def in_fresh_folder(monkeypatch, tmp_path):
    (tmp_path / "größe 模型").mkdir()
    monkeypatch.chdir(tmp_path / "größe 模型")


def on_disk():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def export(**options):
    graph = model("g (float[?] x) => (float[?] y) <float k = {1}> { t = Mul(x, w) y = Add(t, k) }")
    graph.graph.initializer.append(numpy_helper.from_array(np.full(SIZE, 2, np.float32), "w"))
    onnx.save(graph, "model.onnx", **options)


def first_output(path):
    return session(path).run(None, {"x": floats(SIZE)})[0][0]


def test_a_model_is_saved_over_its_own_file_which_was_mapped(monkeypatch):
    monkeypatch.setattr(load, "_READ_WHOLE", 0)
    export()
    with onnxscope.debug("model.onnx", floats(SIZE)) as debugger:
        debugger.set_value("k", np.float32(40))
        debugger.save_model("model.onnx", overwrite=True)
    assert list(on_disk()) == ["model.onnx"]
    assert first_output("model.onnx") == 42


def test_a_model_with_external_data_is_saved_twice_under_one_name():
    export(save_as_external_data=True, location="weights.bin")
    with onnxscope.debug("model.onnx", floats(SIZE)) as debugger:
        debugger.save_model(r"out\fixed.onnx")
        debugger.set_value("k", np.float32(40))
        debugger.save_model(Path("out/fixed.onnx").absolute(), overwrite=True)
    assert sorted(path.name for path in Path("out").iterdir()) == ["fixed.onnx", "fixed.onnx.data"]
    assert first_output("out/fixed.onnx") == 42


def test_a_save_under_a_live_session_tells_where_the_old_weights_stay():
    export(save_as_external_data=True, location="weights.bin")
    with onnxscope.debug("model.onnx", floats(SIZE)) as debugger:
        debugger.save_model("fixed.onnx")
        live = session("fixed.onnx")
        debugger.set_value("k", np.float32(40))
        with pytest.warns(UserWarning, match=r"The old fixed\.onnx\.data could not be deleted") as caught:
            debugger.save_model("fixed.onnx", overwrite=True)
    (left,) = Path().glob("*.old")
    assert left.name in str(caught[0].message)
    assert (live.run(None, {"x": floats(SIZE)})[0][0], first_output("fixed.onnx")) == (3, 42)


def test_a_save_over_a_file_that_is_mapped_says_why_and_changes_nothing():
    paths = [Path("fixed.onnx"), Path("fixed.onnx.data")]
    for path in paths:
        path.write_bytes(b"old")

    def save():
        with writing_together(paths, overwrite=True) as files:
            for file in files:
                file.write(b"new")

    with paths[1].open("rb") as held:
        mapped = mmap.mmap(held.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped, pytest.raises(OnnxscopeError, match=r"let fixed\.onnx\.data be replaced.* open or mapped"):
        save()
    assert on_disk() == {"fixed.onnx": b"old", "fixed.onnx.data": b"old"}
    save()
    assert on_disk() == {"fixed.onnx": b"new", "fixed.onnx.data": b"new"}


def test_a_save_waits_for_a_program_that_holds_the_file_for_a_moment(monkeypatch):
    path = Path("report.html")
    path.write_bytes(b"old")
    with path.open("rb") as held:
        monkeypatch.setattr("time.sleep", lambda _: held.close())
        with writing(path, overwrite=True) as file:
            file.write(b"new")
    assert on_disk() == {"report.html": b"new"}


def test_a_crash_is_told_in_words_and_saved_as_a_page_and_a_reproducer():
    with onnxscope.debug(*case("crash-gru-empty-sequence"), tries=False) as debugger:
        assert debugger.report.findings[0].origin.node == "/Slice"
        assert "dies: The process was killed by an abort (0xC0000409)." in str(debugger.report)
        debugger.to_html("report.html")
        made = debugger.save_repro("repro")
    assert "◆ zero is born" in Path("report.html").read_text("utf-8")
    assert made.verified
