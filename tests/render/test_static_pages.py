import re
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope
from onnxscope.render.annotated import with_shapes, without_weights
from onnxscope.widgets.commands import saving
from tests.support.models import CASES, case, floats, model, session
from tests.support.views import loop, text_of

FROZEN = "g (float[n,4] x) => (float[?,?,?] y) <int64[3] to = {1, 2, 2}> { y = Reshape(x, to) }"
FAULTS = [name for name, folder in CASES.items() if folder.parent.name == "reported"]


@pytest.mark.parametrize("name", FAULTS)
def test_every_reported_case_can_be_drawn(name, tmp_path):
    with onnxscope.debug(*case(name)) as dbg:
        page = text_of(dbg.to_html(tmp_path / "report.html").read_text())
        assert all(finding.message in page for finding in dbg.report.findings)
        for view in ("cause", "modules", "all"):
            assert ElementTree.fromstring(dbg.snapshot(view).svg).find(".//*[@data-box]") is not None


def test_a_snapshot_shows_the_cause_and_nothing_else():
    with onnxscope.debug(*case("crop-window-empty")) as dbg:
        root = ElementTree.fromstring(dbg.snapshot()._repr_svg_())
    roles = {node.get("data-node"): node.get("data-role") for node in root.findall(".//*[@data-node]")}
    assert roles == {"/Pad": None, "/Slice_1": "origin current", "/Slice_2": None, "/fine/Conv": "failure"}
    assert "1×2×0×157" in "".join(root.itertext())


def test_only_guilty_zeros_are_loud():
    text = """g (float[4] x) => (float[?] y, float[?] z) <int64[1] three = {3}, int64[1] one = {1}> {
        spare = Slice(x, three, one)
        y = Concat<axis=0>(spare, x)
        gone = Slice(y, three, one)
        z = Relu(gone)
    }"""
    with onnxscope.debug(model(text), {"x": floats(4)}) as dbg:
        root = ElementTree.fromstring(dbg.snapshot("all").svg)

    def loud(name):
        return root.find(f".//*[@data-node='{name}']//*[@class='os-zero']") is not None

    assert [loud(name) for name in ("SPARE", "GONE", "Z")] == [False, True, True]
    assert root.find(".//*[@data-node='SPARE']").get("data-role") == "harmless"


def weighted():
    text = """g (float[1,3] x) => (float[1,1] y)
        <float[3] bias = {0.71717, 0.71717, 0.72727}, int8[3] small = {113, 114, 115},
         float scale = {0.73737}> {
        gain = Constant<value_floats=[0.74747, 0.74747, 0.74747]>()
        copy = Identity(bias)
        wide = DequantizeLinear(small, scale)
        a = Sum(x, copy, wide, gain)
        b = MatMul(a, big)
        c = Slice(b, zero, two, one)
        y = ai.onnx.ml.LinearRegressor<coefficients=[0.75757, 0.75757]>(c)
    }"""
    made = model(text, domains=', "ai.onnx.ml" : 3')
    big = np.random.default_rng(0).uniform(0.76760, 0.76764, (3, 100_000)).astype(np.float32)
    arrays = {"big": big, "zero": np.array([0]), "two": np.array([2]), "one": np.array([1])}
    made.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return made, {"x": floats(1, 3)}


def test_the_page_holds_no_weights_and_loads_nothing(tmp_path):
    with onnxscope.debug(*weighted()) as dbg:
        assert dbg.report.verdict == "healthy"
        page = dbg.to_html(tmp_path / "report.html").read_text()
    assert "float32[3,100000]" in text_of(page)
    assert not re.search(r"0\.7[1-6]7|113, 114", page)
    assert len(page) < 60_000
    assert not re.search(r"\b(src|href)=|url\(|@import", page)


def test_netron_gets_the_shapes_of_the_weights_without_their_data():
    with onnxscope.record(*weighted()) as trace:
        sent = without_weights(with_shapes(trace))
    big = next(t for t in onnx.load_from_string(sent).graph.initializer if t.name == "big")
    assert list(big.dims) == [3, 100_000] and len(sent) < 5_000


def shapes_in(graph):
    return {
        info.name: [d.dim_value if d.HasField("dim_value") else None for d in info.type.tensor_type.shape.dim]
        for info in (*graph.value_info, *graph.output)
    }


def test_a_model_saved_with_shapes_has_them_and_still_runs(tmp_path):
    source, feeds = weighted()
    with onnxscope.debug(source, feeds) as dbg:
        path = dbg.save_model(tmp_path / "shapes.onnx", shapes=True)
        plain = dbg.save_model(tmp_path / "plain.onnx")
    shapes = shapes_in(onnx.load(path).graph)
    assert (shapes["a"], shapes["b"], shapes["c"]) == ([1, 3], [1, 100_000], [1, 2])
    assert not onnx.load(plain).graph.value_info
    np.testing.assert_array_equal(session(path).run(None, feeds), session(source).run(None, feeds))


def test_a_zero_is_saved_as_a_name_because_netron_hides_the_number(tmp_path):
    source, feeds = case("maskrcnn-no-detections")
    with onnxscope.debug(source, feeds) as dbg:
        path = dbg.save_model(tmp_path / "shapes.onnx", shapes=True)
    dims = onnx.load(path).graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["0", 4]
    assert session(path).run(None, dict(np.load(feeds)))[0].shape == (0, 4)


def test_an_axis_that_changes_between_iterations_is_saved_as_unknown(tmp_path):
    with onnxscope.debug(*loop(3)) as dbg:
        graph = onnx.load(dbg.save_model(tmp_path / "shapes.onnx", shapes=True)).graph
    assert shapes_in(graph)["y"] == [4, 2]
    assert shapes_in(graph.node[0].attribute[0].g)["v0"] == [None, 2]


def test_the_page_has_the_repair_and_the_comparison(tmp_path):
    def page():
        return text_of(dbg.to_html(tmp_path / "report.html", overwrite=True).read_text("utf-8"))

    with onnxscope.debug(model(FROZEN), floats(3, 4), good=floats(1, 4)) as dbg:
        assert "against the good inputs" in page() and "it fails here, and runs in the other" in page()
        assert f"Offered: {dbg.report.findings[0].fix.description}" in page()
        repair = dbg.try_fix().applied
        assert f"Applied: {repair.description}" in page()
        assert repair.account() and all(line in page() for _, line in repair.account())
        dbg.undo()
        assert "Applied:" not in page()


def test_the_page_that_the_widget_saves_has_them_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with onnxscope.debug(model(FROZEN), floats(3, 4), good=floats(1, 4)) as dbg:
        repair = dbg.try_fix().applied
        saving.save_html(dbg.widget._state).work()
    [page] = [text_of(path.read_text("utf-8")) for path in tmp_path.glob("*.html")]
    assert f"Applied: {repair.description}" in page and "edited in the debugger" in page
    assert "y is [3,2,2] against [1,2,2]" in page
