"""Weights go from file to file, or to the worker, without passing through the caller's memory whole."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxscope
from onnxscope.model import save, weights
from onnxscope.model.load import load
from tests.support.models import floats, model, session

ROWS, WIDTH = 10_000, 1000  # 40 MB


@contextmanager
def at_most_half_of_the_table():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < ROWS * WIDTH * 4 / 2
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def table():
    return np.random.default_rng(0).random((ROWS, WIDTH), np.float32)


def saved(folder, text, table, external=True):
    proto = model(text)
    proto.graph.initializer.append(numpy_helper.from_array(table, "table"))
    onnx.save(proto, folder / "m.onnx", save_as_external_data=external, location="m.data")
    return folder / "m.onnx"


@pytest.mark.parametrize("external", [True, False])
def test_an_edited_model_is_run_and_saved(tmp_path, table, external):
    text = "g (int64[n] ids) => (float[?,?] y) { rows = Gather(table, ids) y = LeakyRelu(rows) }"
    debugger = onnxscope.debug(saved(tmp_path, text, table - 1, external), [7, 9], tries=False)
    with debugger, at_most_half_of_the_table():
        debugger.set_attribute("Y", "alpha", 0.5)
        assert debugger.report.verdict == "healthy"
        path = debugger.save_model(tmp_path / "out.onnx")
    (got,) = session(path).run(None, {"ids": np.array([ROWS - 1])})
    np.testing.assert_array_equal(got, (table[-1:] - 1) / 2)


def test_a_reproducer_transposes_a_tied_weight_itself_and_gets_a_data_file_past_2_gb(
    tmp_path, table, monkeypatch
):
    monkeypatch.setattr(save, "_PROTOBUF_HOLDS", 10**6)
    text = "g (float[n,d] x) => (float[?,?] y) { head = Transpose(table) y = MatMul(x, head) }"
    debugger = onnxscope.debug(saved(tmp_path, text, table), floats(2, 3), tries=False)
    with debugger, at_most_half_of_the_table():
        reproducer = debugger.save_repro(tmp_path / "bug")
    assert reproducer.verified
    assert "send model.onnx.data with it" in str(reproducer)
    assert list(np.load(tmp_path / "bug/inputs.npz")) == ["x"]
    graph = onnx.load(tmp_path / "bug/model.onnx").graph
    assert [node.op_type for node in graph.node] == ["Transpose", "MatMul"]
    np.testing.assert_array_equal(numpy_helper.to_array(graph.initializer[0]), table)


def test_a_weight_is_summarized_in_chunks(tmp_path, table):
    odd = table.copy()
    odd[[0, 5000, -1], 3] = np.nan, -4, np.inf
    path = saved(tmp_path, "g (int64[n] ids) => (float[?,?] y) { y = Gather(table, ids) }", odd)
    with onnxscope.record(path, [1]) as trace, at_most_half_of_the_table():
        summary = trace.summary(trace.find("table"))
    assert summary == (-4, odd[np.isfinite(odd)].max(), 1, 1, 0)


@pytest.mark.parametrize("seed", range(10))
def test_the_pieces_are_the_bytes_that_protobuf_writes(tmp_path, seed, monkeypatch):
    """Sizes fall on both sides of those at which a length takes one byte more."""
    monkeypatch.setattr(weights, "_CHUNK", 4096)
    random = np.random.default_rng(seed)

    def tensor(name):
        size = int(random.choice([100, 2**12, 2**14])) + int(random.integers(-40, 40))
        return numpy_helper.from_array(random.integers(0, 256, size, np.uint8), name)

    def graph(depth):
        nodes = [helper.make_node("Constant", [], [f"c{depth}"], value=tensor(""))]
        if depth:
            nodes.append(helper.make_node("Odd", [], [f"o{depth}"], body=graph(depth - 1), ratio=0.5))
        output = helper.make_empty_tensor_value_info(f"c{depth}")
        return helper.make_graph(nodes, "g", [], [output], [tensor(f"w{depth}{at}") for at in range(3)])

    written = helper.make_model(graph(3)).SerializeToString()
    loaded = load(written, onnxscope.Limits())
    assert save.referenced(loaded.proto)
    assert save.to_bytes(loaded.proto, loaded.weights) == written
    save.save(loaded.proto, loaded, tmp_path / "m.onnx", overwrite=False)
    assert (tmp_path / "m.onnx").read_bytes() == written
