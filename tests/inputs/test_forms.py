"""Each form of inputs gives the result of the clean one, or an error that names the cause."""

import json
import pickle
import zipfile
from collections import UserDict
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope
from tests.support.models import floats, model, require, session

TWO = model("""g (float[batch,3] x, int64[batch] ids) => (float[batch,3] y, int64[batch] next) {
    y = Neg(x) next = Add(ids, ids) }""")
ONE = model("g (float[?,3] x) => (float[?,3] y) { y = Neg(x) }")
X, IDS = floats(2, 3) / 2, np.array([5, 2**40])
LISTS = {"x": X.tolist(), "ids": IDS.tolist()}


def same_as_clean(inputs, graph=TWO):
    debugger = onnxscope.debug(graph, inputs)
    assert debugger.report.verdict == "healthy"
    for got, wanted in zip(debugger.trace.outputs, (-X, 2 * IDS), strict=False):
        np.testing.assert_array_equal(got, wanted, strict=True)


def ort_value(array):
    session(ONE)
    import onnxruntime

    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


IN_PYTHON = {
    "a list": lambda: [X, IDS],
    "a tuple of lists": lambda: (X.tolist(), IDS.tolist()),
    "nested lists": lambda: LISTS,
    "Fortran order and strides": lambda: {"x": np.asfortranarray(X), "ids": IDS[::-1].copy()[::-1]},
    "long long": lambda: {"x": X, "ids": IDS.astype(np.longlong)},
    "whole floats for integers": lambda: {"x": X, "ids": [5.0, 2.0**40]},
    "OrtValues": lambda: {"x": ort_value(X), "ids": ort_value(IDS)},
    "a mapping, as tokenizers return": lambda: UserDict(LISTS),
}


@pytest.mark.parametrize("form", IN_PYTHON)
def test_in_python(form):
    same_as_clean(IN_PYTHON[form]())


@pytest.mark.parametrize("in_file", [False, True])
def test_a_big_endian_feed_is_at_fault_and_big_endian_expected_outputs_are_not(in_file, tmp_path):
    x, expected = X.astype(">f4"), (-X).astype(">f4")
    np.save(tmp_path / "x.npy", x)
    report = onnxscope.check(ONE, tmp_path / "x.npy" if in_file else x, reference=expected)
    (finding,) = report.findings
    assert (report.verdict, finding.rule, finding.inputs) == ("suspect", "feed-dtype", ("x",))
    assert "big-endian" in finding.message and finding.fix.outcome == "cures"
    np.testing.assert_array_equal(report.evidence.trace.outputs[0], -X)
    assert report.evidence.plain.outputs[0].data == session(ONE).run(None, {"x": x})[0].tobytes()
    assert onnxscope.check(ONE, X, reference=expected).verdict == "healthy"


@pytest.mark.parametrize(
    ("texts", "is_misread"),
    [
        (np.array([b"ab", b"c"], object), True),
        (np.array([b"ab", b"cd", b"e"]), True),
        (np.array(["a\0b", "c"]), True),
        (np.array([b"ab", b"c"], "S4"), False),
        (np.array(["ab", "c"]), False),
    ],
)
def test_the_plain_run_gets_the_texts_that_a_program_would(texts, is_misread):
    same = model("g (string[n] x) => (string[n] y) { y = Identity(x) }")
    report = onnxscope.check(same, texts)
    assert [finding.rule for finding in report.findings] == ["feed-dtype"] * is_misread
    assert report.evidence.plain.outputs[0].data == session(same).run(None, {"x": texts})[0].tolist()


def test_a_float_in_a_list_does_not_round_its_integers():
    same = model("g (int64[2] x) => (int64[2] y) { y = Identity(x) }")
    assert onnxscope.record(same, {"x": [2**60 + 1, 2.0]})["y"].tolist() == [2**60 + 1, 2]


@pytest.mark.parametrize("inputs", [X, [X], X.tolist(), [X.tolist()]])
def test_one_input_needs_no_name(inputs):
    same_as_clean(inputs, ONE)


@pytest.mark.parametrize("scalar", [3, 3.0, np.float32(3), np.array(3, np.float32), [3]])
def test_scalars(scalar):
    assert onnxscope.record(model("g (float x) => (float y) { y = Neg(x) }"), scalar)["y"] == -3


def test_feeds_are_copied_and_never_changed():
    x = floats(200, 3)
    with onnxscope.record(ONE, {"x": x}) as trace:
        x[:] = 0
    assert trace["y"][0, 0] == -1


def test_an_array_of_the_wrong_dtype_is_a_finding():
    report = onnxscope.check(TWO, {"x": X, "ids": IDS.astype(float) + 0.5})
    assert (report.verdict, report.findings[0].rule, report.findings[0].fix) == ("fails", "feed-dtype", None)


def tensors(folder, named=True):
    folder.mkdir(parents=True)
    for at, (name, array) in enumerate({"x": X, "ids": IDS}.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name if named else None), folder / f"input_{at}.pb")
    return folder


def written(name, data):
    Path(name).write_bytes(data)
    return name


def polygraphy():
    try:
        from polygraphy.json import save_json
    except ImportError:
        require(False, "needs polygraphy")
    save_json([{"x": X, "ids": IDS}], "saved.json")
    return "saved.json"


def saved(name, array):
    np.save(name, array)
    return name


TEXT = json.dumps(LISTS, indent=1)
IN_FILES = {
    "named npz": lambda: np.savez("in.npz", ids=IDS, x=X) or Path("in.npz"),
    "positional npz": lambda: np.savez_compressed("in.npz", X, IDS) or "in.npz",
    "npz under another name": lambda: np.savez("in.npz", X, IDS) or Path("in.npz").rename("in put.DAT"),
    "npy files in order": lambda: [saved("a.npy", X), saved("b.npy", IDS)],
    "name=file": lambda: [
        "ids=" + saved("b.npy", IDS),
        "x=" + written("a.json", json.dumps(X.tolist()).encode()),
    ],
    "paths in a dict": lambda: {"x": Path(saved("a.npy", X)), "ids": IDS},
    "pb files": lambda: sorted(tensors(Path("set")).iterdir(), reverse=True),
    "a test_data_set": lambda: tensors(Path("test_data_set_3"), named=False),
    "a folder with a test_data_set": lambda: tensors(Path("m/test_data_set_0")).parent,
    "Polygraphy": polygraphy,
    "JSON": lambda: written("in.json", TEXT.encode()),
    "JSON in order": lambda: written("in.json", json.dumps(list(LISTS.values())).encode()),
    "JSON with a BOM and CRLF": lambda: written("in.txt", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
    "JSON in UTF-16": lambda: written("IN.JSON", TEXT.encode("utf-16")),
    "JSON in UTF-16 without a BOM": lambda: written("in", TEXT.encode("utf-16-be")),
}


@pytest.mark.parametrize("form", IN_FILES)
def test_in_files(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    same_as_clean(IN_FILES[form]())


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def torch_file():
    with zipfile.ZipFile("in.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(Trap()))
    return "in.pt"


REFUSED = {
    "no file": (lambda: "absent.npz", "There is no file absent.npz"),
    "an empty file": (lambda: written("in.npz", b""), "is empty"),
    "a cut-off archive": (
        lambda: np.savez("in.npz", x=X) or written("in.npz", Path("in.npz").read_bytes()[:99]),
        "damaged or cut off",
    ),
    "objects in an archive": (
        lambda: np.savez("in.npz", x=np.array([Trap()])) or "in.npz",
        r"pickled Python objects.*astype\(str\)",
    ),
    "an image": (lambda: written("cat", b"\x89PNG\r\n\x1a\n" + bytes(40)), "is an image.*np.savez"),
    "a table": (lambda: written("in.csv", b"a;b\r\n1;2\r\n"), "pandas.read_csv"),
    "a spreadsheet": (
        lambda: written("in.xlsx", b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml"),
        "read_excel",
    ),
    "cut-off safetensors": (
        lambda: written("in.safetensors", b"\x80" + bytes(7) + b'{"x'),
        "damaged or cut off",
    ),
    "a pickle": (lambda: written("in.npy", pickle.dumps(Trap())), "never loaded"),
    "a PyTorch file": (torch_file, "saved by PyTorch"),
    "broken JSON": (lambda: written("in.json", b'{\n"x": [1,]}'), "line 2.*remove the comma"),
    "a comment": (lambda: written("in.json", b"// feeds\n{}"), "line 1.*remove the comment"),
    "a key twice": (lambda: written("in.json", b'{"x": 1, "x": 2}'), "gives 'x' twice"),
    "several sets": (
        lambda: written("in.json", json.dumps([LISTS, LISTS]).encode()),
        "holds 2 sets of inputs",
    ),
    "one array for two inputs": (
        lambda: X,
        r"1 unnamed value cannot be matched to the model's 2 inputs \(x and ids\)",
    ),
    "ragged rows": (lambda: {"x": [[1], [1, 2]], "ids": IDS}, "rows differ in length"),
    "a fraction for an integer": (lambda: {"x": X, "ids": [1, 2.5]}, "int64, which cannot hold 2.5"),
    "a number too large": (lambda: {"x": X, "ids": [1, 10**30]}, "no tensor can hold"),
    "text for numbers": (lambda: {"x": X, "ids": [1, "2"]}, "given text, such as '2'"),
    "null": (lambda: {"x": None, "ids": IDS}, "holds None"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_refused(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make, message = REFUSED[form]
    with pytest.raises(onnxscope.OnnxscopeError, match=message):
        onnxscope.check(TWO, make())
    assert not Path("unpickled").exists()


def test_inputs_are_generated_from_the_declared_shapes_and_the_report_says_so():
    graph = model("g (float[batch,2,n,5] x, int64[batch,n] m) => (float[?,?,?,?] y) { y = Neg(x) }")
    dims = graph.graph.input[0].type.tensor_type.shape.dim
    dims[1].dim_value, dims[3].dim_param = -1, "?"
    graph.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "n + 1"
    debugger = onnxscope.debug(graph, dims={"batch": 2, "n": 7, "x:3": 3})
    assert (debugger["x"].shape, debugger["m"].shape) == ((2, 64, 7, 3), (2, 8))
    assert "inputs were generated" in str(debugger.report)
    assert debugger.report.to_dict()["inputs_generated"]
    np.testing.assert_equal(onnxscope.record(graph)["x"], onnxscope.record(graph)["x"])
    assert not np.array_equal(onnxscope.record(graph)["x"], onnxscope.record(graph, seed=1)["x"])
    with pytest.raises(onnxscope.OnnxscopeError, match=r"no free dimension 'btach'\. It has batch"):
        onnxscope.record(graph, dims={"btach": 2})
