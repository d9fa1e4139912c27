"""The upload form, given what a browser would send."""

import errno
import io
import json
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope import pitfalls
from tests.support.models import model

TRACKER = pitfalls.load("empty-crop")
MODEL, INPUTS = TRACKER.model.read_bytes(), TRACKER.model.with_name("inputs.npz").read_bytes()
DIFFERENCE = model("g (float[1] z, float[1] a) => (float[1] y) { y = Sub(z, a) }").SerializeToString()
PIECE = 3000
PHOTO = b"\xff\xd8\xff\xe0 and so on"
LESSON = Path(__file__).parents[2] / "notebooks/09-your-own-model.ipynb"


@pytest.fixture
def form(tmp_path, monkeypatch):
    (tmp_path / "uploads").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "uploads"))
    made = onnxscope.upload()
    yield made
    ask(made, do="clear")


def ask(form, *buffers, transfer=1, **message):
    """Send a message as the browser does, and return whether the answer says to go on."""
    zone, answers = form.children[0], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zone, "send", answers.append)
        zone._handle_custom_msg({"id": 7, "transfer": transfer, **message}, list(map(memoryview, buffers)))
    [answer] = answers
    return answer["ok"]


def begin(form, sizes, transfer=1):
    files = [{"name": name, "size": size} for name, size in sizes.items()]
    return ask(form, do="begin", files=files, transfer=transfer)


def upload(form, files):
    if not begin(form, {name: len(data) for name, data in files.items()}):
        return False
    for index, data in enumerate(files.values()):
        for offset in range(0, len(data), PIECE):
            assert ask(form, data[offset : offset + PIECE], do="piece", file=index, offset=offset)
    return ask(form, do="finish")


def shown(form):
    return form.children[0].held


def roles(form):
    return {name: role for role, name in re.findall(r"<li><span>(.*?)</span><code>(.*?)</code>", shown(form))}


def alert(form):
    return shown(form).partition('role="alert"')[2]


def result(form):
    return form.debugger.trace["y"].tolist()


def npz(**numbers):
    np.savez(data := io.BytesIO(), **{name: np.float32([number]) for name, number in numbers.items()})
    return data.getvalue()


def on_disk(tmp_path):
    return sorted(path.name for path in (tmp_path / "uploads").rglob("*") if path.is_file())


def npy(*numbers):
    np.save(data := io.BytesIO(), np.float32(numbers))
    return data.getvalue()


def test_inputs_chosen_first_wait_for_the_model(form):
    upload(form, {"feeds.npz": INPUTS})
    assert form.debugger is None and "Now add the model" in shown(form)
    upload(form, {"tracker.onnx": MODEL})
    assert form.debugger.report.findings[0].origin.node == TRACKER.origin
    assert form.children[-1] is form.debugger.widget


def test_new_inputs_replace_the_generated_ones_and_then_the_old_ones(form, tmp_path):
    upload(form, {"tracker.onnx": MODEL})
    assert "generated" in shown(form)
    upload(form, {"good.npz": TRACKER.model.with_name("good.npz").read_bytes()})
    assert form.debugger.report.verdict == "healthy"
    upload(form, {"feeds.npz": INPUTS})
    assert form.debugger.trace["pos"].tolist() == [-2, -3]
    assert on_disk(tmp_path) == ["feeds.npz", "good.npz", "tracker.onnx"]
    assert roles(form) == {"tracker.onnx": "model", "feeds.npz": "inputs", "good.npz": "not used"}
    ask(form, do="remove", name="feeds.npz")
    assert form.debugger.report.verdict == "healthy"
    assert on_disk(tmp_path) == ["good.npz", "tracker.onnx"]


@pytest.mark.parametrize("name", ["tracker.onnx", "second.onnx", "second.pb", "no-suffix"])
def test_a_second_model_does_not_get_the_inputs_of_the_first(form, tmp_path, name):
    upload(form, {"tracker.onnx": MODEL, "feeds.npz": INPUTS})
    upload(form, {name: DIFFERENCE})
    assert form.debugger.trace.feeds.generated and list(form.debugger.trace.feeds.given) == ["z", "a"]
    assert on_disk(tmp_path) == sorted({name, "tracker.onnx", "feeds.npz"})


def test_an_earlier_model_can_be_chosen_again_with_its_own_inputs(form):
    upload(form, {"m.onnx": DIFFERENCE, "1.npy": npy(5), "2.npy": npy(3)})
    upload(
        form, {"sum.onnx": model("g (float[1] p, float[1] q) => (y) { y = Add(p, q) }").SerializeToString()}
    )
    assert form.debugger.trace.feeds.generated
    ask(form, do="use", name="m.onnx")
    assert result(form) == [2]
    ask(form, do="remove", name="m.onnx")
    assert roles(form) == {"sum.onnx": "model", "1.npy": "not used", "2.npy": "not used"}
    for name in ("1.npy", "2.npy"):
        ask(form, do="use", name=name)
    assert result(form) == [8]


STRAYS = {
    "photo.jpg": PHOTO,
    "config.json": b'{"hidden_size": 8, "model_type": "bert", "a": 2}',
    "preprocessor.json": b'{"mean": [0.5], "std": [0.5]}',
    "labels.json": b'["cat", "dog"]',
    "notes.txt": b"some words",
    "broken.onnx": b"not what it says",
    "broken.npz": b"not what it says",
    "empty.pb": b"",
}


@pytest.mark.parametrize("inputs", [{}, {"feeds.npz": npz(z=5, a=3)}], ids=["generated", "given"])
def test_a_stray_file_leaves_the_debugger_as_it_is(form, inputs):
    upload(form, {"m.onnx": DIFFERENCE, **inputs})
    working = form.debugger
    for name, data in STRAYS.items():
        upload(form, {name: data})
        assert form.debugger is working and roles(form)[name] == "not used" and name in alert(form)
    for name in STRAYS:
        ask(form, do="remove", name=name)
    assert form.debugger is working and set(roles(form)) == {"m.onnx", *inputs} and not alert(form)


def test_a_whole_folder_gives_its_model_and_its_inputs(form):
    upload(form, {"m.onnx": DIFFERENCE, "tracker.onnx": MODEL, "f.json": b'{"z": [5], "a": [1]}', **STRAYS})
    assert result(form) == [4] and not alert(form)


@pytest.mark.parametrize("names", ["abcde", "12345"], ids=["named", "in order"])
def test_a_fifth_array_joins_the_other_four(form, names):
    text = """g (float[1] a, float[1] b, float[1] c, float[1] d, float[1] e) => (y) {
        y = Concat<axis=0>(a, b, c, d, e)
    }"""
    arrays = {f"{name}.npy": npy(at) for at, name in enumerate(names)}
    third = f"{names[2]}.npy"
    late = {third: arrays.pop(third)}
    upload(form, {"m.onnx": model(text).SerializeToString(), **arrays})
    upload(form, late)
    assert result(form) == [0, 1, 2, 3, 4]


def test_each_input_comes_from_the_latest_file_that_gives_it(form):
    upload(form, {"m.onnx": DIFFERENCE, "feeds.npz": npz(z=5, a=3)})
    for files, difference in [
        ({"a.npy": npy(1)}, 4),
        ({"a.npy": npy(2)}, 3),
        ({"lone.npy": npy(100)}, 3),
        ({"x1.npy": npy(20), "x2.npy": npy(1)}, 19),
    ]:
        upload(form, files)
        assert result(form) == [difference]
    ask(form, do="use", name="feeds.npz")
    assert result(form) == [2]


def test_misspelled_inputs_get_their_diagnosis(form):
    upload(form, {"m.onnx": DIFFERENCE, "feeds.npz": npz(Z=5, A=3)})
    assert form.debugger.report.verdict == "fails"


@pytest.mark.parametrize(
    "mishap",
    [
        lambda form: upload(form, {"mine.onnx": b"cut off"}),
        lambda form: upload(form, {"feeds.npz": INPUTS}),
        lambda form: begin(form, {"mine.onnx": 5 * 10**9}),
        lambda form: begin(form, {"mine.onnx": 5}),
        None,
    ],
    ids=["damaged", "no model yet", "refused", "arriving", "untouched"],
)
def test_the_lesson_puts_its_example_only_into_an_untouched_form(form, tmp_path, mishap):
    cells = ["".join(cell["source"]) for cell in json.loads(LESSON.read_text("utf-8"))["cells"]]
    [cell] = [source for source in cells if "pitfalls.load" in source]
    if mishap:
        mishap(form)
    before = on_disk(tmp_path)
    exec(cell, {"form": form, "onnxscope": onnxscope})
    assert (form.debugger is None) == bool(mishap) and on_disk(tmp_path) == before


def test_arrays_go_to_the_inputs_that_they_are_named_after(form):
    upload(form, {"m.onnx": DIFFERENCE, "a.npy": npy(1), "z.npy": npy(10)})
    assert form.debugger.trace["y"].tolist() == [9]


@pytest.mark.parametrize("where", ["a.data", "weights/a.data", "a.pb"])
@pytest.mark.parametrize("order", ["together", "data first", "data last"])
def test_external_data_finds_its_model(form, tmp_path, where, order):
    path = tmp_path / "tracker.onnx"
    (tmp_path / "weights").mkdir()
    onnx.save(onnx.load(TRACKER.fixed_model), path, save_as_external_data=True, location=where)
    graph, data = {path.name: path.read_bytes()}, {Path(where).name: (tmp_path / where).read_bytes()}
    for files in {"together": [data | graph], "data first": [data, graph], "data last": [graph, data]}[order]:
        upload(form, files)
    assert form.debugger.report.verdict == "healthy" and "external data" in shown(form)


def with_weight(folder, name, weight):
    """The files of a model that gives its weight, which it keeps in weights.bin."""
    made = model("g (float[1] x) => (float[1] y) { y = Identity(w) }")
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([weight]), "w"))
    folder = Path(tempfile.mkdtemp(dir=folder))
    onnx.save(made, folder / name, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_model_never_takes_the_weights_of_another_unasked(form, tmp_path):
    first, second = with_weight(tmp_path, "a.onnx", 1), with_weight(tmp_path, "b.onnx", 2)
    upload(form, first)
    upload(form, second)
    assert result(form) == [2]
    ask(form, do="use", name="a.onnx")
    assert form.debugger.report.verdict != "healthy" and roles(form)["weights.bin"] == "not used"
    assert "It was uploaded for b.onnx" in shown(form)
    upload(form, {"weights.bin": first["weights.bin"]})
    assert result(form) == [1]
    upload(form, {"a.onnx": with_weight(tmp_path, "a.onnx", 3)["a.onnx"]})
    assert form.debugger.report.verdict != "healthy" and "for an earlier a.onnx" in shown(form)
    ask(form, do="use", name="weights.bin")
    assert result(form) == [1] and roles(form)["weights.bin"] == "external data"


@pytest.mark.parametrize("name", ["<b>.onnx", "<b>.npz", "<b>.pt"])
def test_an_unreadable_file_gets_a_message_with_its_name_and_no_folder(form, tmp_path, name):
    upload(form, {"tracker.onnx": MODEL})
    upload(form, {name: b"not what it says"})
    assert name.replace("<b>", "&lt;b&gt;") in shown(form).partition('role="alert"')[2]
    assert str(tmp_path) not in shown(form) and "<b>" not in shown(form)


@pytest.mark.parametrize("name", ["../../tracker.onnx", "..\\..\\tracker.onnx", "C:tracker.onnx"])
def test_a_name_cannot_choose_the_folder(form, tmp_path, name):
    upload(form, {name: MODEL})
    [written] = tmp_path.rglob("*tracker.onnx")
    assert (written.name, written.parent.name) == ("tracker.onnx", "files")


def test_nor_can_a_model_choose_it_for_its_data(form, tmp_path):
    proto = onnx.load(TRACKER.fixed_model)
    weight = proto.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, "../../a.data")
    data = weight.raw_data
    weight.ClearField("raw_data")
    upload(form, {"m.onnx": proto.SerializeToString(), "a.data": data})
    assert [path.parent.name for path in tmp_path.rglob("a.data")] == ["files"]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"big.onnx": 5 * 10**9}, "has 5 GB, which is over the limit of 4 GB"),
        ({"big.onnx": 10**9}, "needs 1 GB, and the kernel&#x27;s disk has only 1 MB free"),
        ({"a.onnx": 1, "..": 1}, "Rename it"),
        ({"a.onnx": 1, "x/w": 1, "y/w": 1}, "Two of the files are called w"),
    ],
)
def test_a_refused_model_leaves_the_one_before(form, tmp_path, monkeypatch, sizes, message):
    upload(form, {"tracker.onnx": MODEL})
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert not begin(form, sizes)
    assert form.debugger.trace.model.name == "tracker.onnx" and on_disk(tmp_path) == ["tracker.onnx"]
    assert message in alert(form) and roles(form) == {"tracker.onnx": "model"}


def test_a_disk_that_fills_up_on_the_way_is_named(form, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    begin(form, {"m.onnx": 4})
    monkeypatch.setattr(Path, "open", full)
    assert not ask(form, b"1234", do="piece", file=0, offset=0)
    assert "disk is full" in shown(form) and on_disk(tmp_path) == []


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"do": "finish"}, "Only a part of m.onnx arrived"),
        ({"do": "piece", "file": 0, "offset": 0}, "out of place"),
        ({"do": "unreadable", "file": 0}, "cannot read m.onnx"),
    ],
)
def test_a_file_that_is_not_whole_is_never_opened(form, tmp_path, last, message):
    begin(form, {"m.onnx": 4})
    ask(form, b"12", do="piece", file=0, offset=0)
    assert not ask(form, b"12", **last)
    assert message in shown(form) and on_disk(tmp_path) == []


def test_a_piece_of_an_earlier_upload_stays_out_of_a_later_one(form):
    begin(form, {"m.onnx": 4}, transfer=1)
    begin(form, {"m.onnx": len(DIFFERENCE)}, transfer=2)
    assert not ask(form, b"1234", do="piece", file=0, offset=0, transfer=1)
    assert ask(form, DIFFERENCE, do="piece", file=0, offset=0, transfer=2)
    assert ask(form, do="finish", transfer=2) and form.debugger.report.verdict == "healthy"


def test_uploads_do_not_end_each_other_and_one_file_can_be_cancelled(form, tmp_path):
    feeds = npz(z=5, a=3)
    begin(form, {"film.mp4": 100, "m.onnx": len(DIFFERENCE)}, transfer=1)
    begin(form, {"feeds.npz": len(feeds)}, transfer=2)
    assert roles(form) == dict.fromkeys(["film.mp4", "m.onnx", "feeds.npz"], "arriving")
    ask(form, do="cancel", name="film.mp4")
    assert not ask(form, b"12", do="piece", file=0, offset=0, transfer=1)
    for transfer, file, data in ((1, 1, DIFFERENCE), (2, 0, feeds)):
        assert ask(form, data, do="piece", file=file, offset=0, transfer=transfer)
        assert ask(form, do="finish", transfer=transfer)
    assert result(form) == [2] and on_disk(tmp_path) == ["feeds.npz", "m.onnx"]


def test_a_path_takes_the_place_of_an_upload_even_if_it_is_wrong(form, tmp_path):
    upload(form, {"m.onnx": DIFFERENCE})
    with pytest.raises(onnxscope.OnnxscopeError, match="There is no file"):
        form.debug(tmp_path / "typo.onnx")
    assert (form.debugger, roles(form), on_disk(tmp_path)) == (None, {"m.onnx": "not used"}, ["m.onnx"])
    form.debug(TRACKER.model, TRACKER.inputs)
    upload(form, {"photo.jpg": PHOTO})
    assert form.debugger.report.findings[0].origin.node == TRACKER.origin
    ask(form, do="use", name="m.onnx")
    assert form.debugger.trace.model.name == "m.onnx"
    ask(form, do="clear")
    assert form.debugger is None and TRACKER.model.exists()
