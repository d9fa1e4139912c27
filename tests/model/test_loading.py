"""Each form of a model gives the result of the clean one, and what is no model is named for what it is."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import pytest
from onnx import TensorProto, numpy_helper

import onnxscope
from tests.support.models import floats, model, session

WEIGHT = floats(2000)


def weighted():
    graph = model("g (float[1] x) => (float[2000] y) { y = Add(x, w) }")
    graph.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return graph


def saved(name, **how):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(weighted(), name, **({"format": "protobuf"} | how))
    return name


def external(name="m/model.onnx"):
    return saved(name, save_as_external_data=True, location="weights.bin")


def in_hub_cache():
    snapshot, blobs = (
        Path(external("models--a--b/snapshots/123/onnx/model.onnx")).parent,
        Path("models--a--b/blobs"),
    )
    blobs.mkdir()
    for at, file in enumerate(sorted(snapshot.iterdir())):
        file.rename(blobs / f"hash{at}")
        file.symlink_to(f"../../../blobs/hash{at}")
    return snapshot / "model.onnx"


def reencoded(name, encoding):
    Path(name).write_bytes(Path(name).read_text().replace("\n", "\r\n").encode(encoding))
    return name


FORMS = {
    "a ModelProto": weighted,
    "bytes": lambda: weighted().SerializeToString(),
    "an open file": lambda: io.BytesIO(weighted().SerializeToString()),
    "an odd name": lambda: Path(saved("мой каталог/模型 v2.ONNX")),
    "a misleading name": lambda: saved("model.json"),
    "ONNX text": lambda: saved("model.onnxtxt", format="onnxtxt"),
    "protobuf text": lambda: saved("model.txt", format="textproto"),
    "JSON": lambda: saved("model.onnx", format="json"),
    "JSON in UTF-16": lambda: reencoded(saved("model.json", format="json"), "utf-16"),
    "a folder": lambda: Path(saved("m/Model.onnx")).parent,
    "external data": external,
    "Hugging Face's cache": in_hub_cache,
    "a session from a path": lambda: session(external()),
    "a session from bytes": lambda: session(weighted()),
    "onnx_ir": lambda: onnx_ir.from_proto(weighted()),
    "onnx_ir with external data": lambda: onnx_ir.load(Path(external()).absolute()),
}


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("form", FORMS)
def test_form(form):
    debugger = onnxscope.debug(FORMS[form](), [10])
    assert debugger.report.verdict == "healthy", debugger.report
    np.testing.assert_equal(debugger["y"], WEIGHT + 10)
    debugger.set_value("x", [1])
    np.testing.assert_equal(
        session(debugger.save_model("out/saved.onnx")).run(None, {"x": floats(1)}), [WEIGHT + 1]
    )


def test_a_folder_brings_its_test_data():
    (data := Path(saved("m/model.onnx")).parent / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(np.float32([5])), data / "input_0.pb")
    assert onnxscope.record("m")["y"][0] == 6


def zipped(name):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(name, b"x")
    return data.getvalue()


NOT_MODELS = {
    "is empty": b"",
    "is cut off after 5,000 bytes": weighted().SerializeToString()[:5000],
    "is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "is a saved HTML page": b"\n<!DOCTYPE html><html></html>",
    r"\.ort format": b"\x14\0\0\0ORTM" + bytes(40),
    "is a PyTorch checkpoint": zipped("archive/data.pkl"),
    "is a Python pickle": pickle.dumps({}),
    "is a NumPy archive": zipped("x.npy"),
    "is text, but not an ONNX model": b'{"architectures": ["BertModel"]}',
    "is not an ONNX model": bytes(range(255, 0, -1)),
}


@pytest.mark.parametrize("message", NOT_MODELS)
def test_not_a_model(message):
    Path("model.onnx").write_bytes(NOT_MODELS[message])
    with pytest.raises(onnxscope.OnnxscopeError, match=message) as raised:
        onnxscope.check("model.onnx")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("location", ["../secret.bin", "absolute", "link.bin", "sub/../../secret.bin"])
def test_external_data_outside_the_folder_is_never_read(location):
    Path("secret.bin").write_bytes(WEIGHT.tobytes())
    graph = onnx.load(external(), load_external_data=False)
    Path("m/link.bin").symlink_to("../secret.bin")
    graph.graph.initializer[0].external_data[0].value = (
        str(Path("secret.bin").absolute()) if location == "absolute" else location
    )
    Path("m/model.onnx").write_bytes(graph.SerializeToString())
    with pytest.raises(onnxscope.OnnxscopeError, match="outside its folder"):
        onnxscope.check("m/model.onnx", [1])


def test_cut_off_external_data_is_a_finding():
    path = external()
    Path("m/weights.bin").write_bytes(bytes(100))
    report = onnxscope.check(path, [1])
    assert (report.verdict, report.findings[0].rule) == ("fails", "missing-data")
    assert "weights.bin is cut off" in report.findings[0].message


def test_weights_that_changed_on_disk_are_refused_and_not_misread():
    with onnxscope.record(external(), [1]) as trace:
        Path("m/weights.bin").write_bytes(bytes(9000))
    with pytest.raises(onnxscope.OnnxscopeError, match="has changed since it was loaded"):
        trace["y"]


def test_saving_never_replaces_a_file_unasked():
    debugger = onnxscope.debug(path := external(), [1])
    before = {file: file.read_bytes() for file in Path("m").iterdir()}
    debugger.set_value("w", np.zeros(2000, np.float32))
    with pytest.raises(onnxscope.OnnxscopeError, match="exists"):
        debugger.save_model(path)
    assert {file: file.read_bytes() for file in Path("m").iterdir()} == before
    debugger.save_model(path, overwrite=True)
    assert session(path).run(None, {"x": floats(1)})[0].max() == 1


def test_a_model_over_2_gb_is_stepped():
    """Its data is a sparse file: five tensors of 480 MB, of which only the last element is written."""
    size, graph = (
        120 * 10**6,
        model(
            "g (int64 at) => (float y) { "
            + " ".join(f"p{n} = Gather(w{n}, at)" for n in range(5))
            + " y = Sum(p0, p1, p2, p3, p4) }"
        ),
    )
    with Path("big.bin").open("wb") as file:
        for n in range(5):
            tensor = graph.graph.initializer.add(
                name=f"w{n}", data_type=1, dims=[size], data_location=TensorProto.EXTERNAL
            )
            for key, value in {"location": "big.bin", "offset": n * size * 4, "length": size * 4}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.seek((n + 1) * size * 4 - 4)
            file.write(np.float32(n).tobytes())
    Path("big.onnx").write_bytes(graph.SerializeToString())
    debugger = onnxscope.debug("big.onnx", -1)
    assert (debugger.report.verdict, debugger["y"]) == ("healthy", 10)
    debugger.set_value("p0", 5)
    assert (debugger.report.verdict, debugger["y"]) == ("healthy", 15)


def test_saving_again_leaves_one_data_file():
    debugger = onnxscope.debug(external(), [1])
    for _ in range(3):
        debugger.save_model("out/m.onnx", overwrite=True)
    assert sorted(file.name for file in Path("out").iterdir()) == ["m.onnx", "m.onnx.data"]


def test_a_debugger_outlasts_saving_over_its_own_large_file():
    graph = weighted()
    graph.graph.initializer.insert(0, numpy_helper.from_array(np.zeros(5 * 10**6, np.float32), "ballast"))
    onnx.save(graph, "large.onnx")
    debugger = onnxscope.debug("large.onnx", [1])
    debugger.set_value("ballast", [0])
    debugger.save_model("large.onnx", overwrite=True)
    debugger.set_value("x", [5])
    assert (debugger.report.verdict, debugger["y"][0]) == ("healthy", 6)
