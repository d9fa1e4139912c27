"""The upload form, given what a browser would send."""

import datetime
import tempfile

import onnx
import pytest

import onnxscope
from onnxscope import pitfalls

TRACKER = pitfalls.load("empty-crop")
MODEL, INPUTS = TRACKER.model.read_bytes(), TRACKER.model.with_name("inputs.npz").read_bytes()


@pytest.fixture
def form(tmp_path, monkeypatch):
    (tmp_path / "uploads").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "uploads"))
    made = onnxscope.upload()
    yield made
    if made.debugger:
        made.debugger.close()


def choose(form, button, files):
    [picker] = [child for child in form.children[0].children if child.description == button]
    when = datetime.datetime.now(datetime.UTC)
    picker.value = [
        {"name": name, "type": "", "size": len(data), "content": memoryview(data), "last_modified": when}
        for name, data in files.items()
    ]


def test_inputs_chosen_first_wait_for_the_model(form):
    choose(form, "Inputs", {"feeds.npz": INPUTS})
    assert form.debugger is None
    choose(form, "Model", {"tracker.onnx": MODEL})
    assert form.debugger.report.findings[0].origin.node == TRACKER.origin
    assert form.children[-1] is form.debugger.widget


def test_inputs_replace_the_generated_ones_and_the_old_files_go(form, tmp_path):
    choose(form, "Model", {"tracker.onnx": MODEL})
    assert form.debugger.trace["pos"].tolist() != [-2, -3]
    choose(form, "Inputs", {"feeds.npz": INPUTS})
    assert form.debugger.trace["pos"].tolist() == [-2, -3]
    assert len(list(tmp_path.rglob("tracker.onnx"))) == 1


def test_external_data_is_chosen_with_the_model(form, tmp_path):
    path = tmp_path / "tracker.onnx"
    onnx.save(onnx.load(TRACKER.fixed_model), path, save_as_external_data=True, location="a.data")
    choose(form, "Model", {"a.data": (tmp_path / "a.data").read_bytes(), path.name: path.read_bytes()})
    assert form.debugger.report.verdict == "healthy"


@pytest.mark.parametrize(("button", "name"), [("Model", "<b>.onnx"), ("Inputs", "<b>.npz")])
def test_an_unreadable_file_gets_a_message_with_its_name_and_no_folder(form, tmp_path, button, name):
    choose(form, "Model", {"tracker.onnx": MODEL})
    choose(form, button, {name: b"not what it says"})
    assert form.debugger is None
    assert name.replace("<b>", "&lt;b&gt;") in form.children[-1].value
    assert str(tmp_path) not in form.children[-1].value


def test_a_name_cannot_choose_the_folder(form, tmp_path):
    choose(form, "Model", {"../../tracker.onnx": MODEL})
    [written] = tmp_path.rglob("tracker.onnx")
    assert written.parent.name == "model"
