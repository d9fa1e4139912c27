import json
import os
from importlib.util import find_spec

import numpy as np
import pytest

import onnxscope
from tests.support.models import case, floats, model, require

SCALED = "g (float[?] x) => (float[?] z) <float w = {%s}> { a = Neg(x) b = %s(a, w) z = Abs(b) }"


def recorded(name, inputs="inputs.npz"):
    return onnxscope.record(*case(name, inputs))


def test_equal_runs_have_no_difference():
    assert onnxscope.compare(recorded("crop-window-empty"), recorded("crop-window-empty")).first is None


def test_a_difference_in_shape_comes_before_earlier_ones_in_value():
    comparison = onnxscope.compare(recorded("crop-window-empty"), recorded("crop-window-empty", "good.npz"))
    assert (comparison.first.node, comparison.first.shapes) == ("/Slice_1", ((1, 2, 0, 157), (1, 2, 61, 157)))
    assert comparison.differences[0].kind == "value"
    json.dumps(comparison.to_dict(), allow_nan=False)
    debugger = onnxscope.debug(*case("crop-window-empty"), good=case("crop-window-empty", "good.npz")[1])
    assert debugger.comparison.first.node == "/Slice_1"


def test_two_models_are_matched_with_error_and_signal_to_noise():
    a, b = (onnxscope.record(model(SCALED % spec), floats(100)) for spec in ((1, "Mul"), (1 / 1.01, "Div")))
    comparison = onnxscope.compare(a, b)
    assert (comparison.first.node, comparison.first.error, comparison.first.snr) == (
        "B",
        pytest.approx(1, 1e-3),
        pytest.approx(40, 1e-3),
    )
    assert [entry.node for entry in comparison.worst()] == ["B"]
    assert comparison.plot().data[0].y == pytest.approx((40, 40), 1e-3)
    assert onnxscope.compare(a, b, rtol=0.02).first is None


def test_the_int32_what_if_empties_the_slice():
    comparison = onnxscope.compare(recorded("pad-int64-sentinel"), runtime="int32")
    assert (comparison.first.node, comparison.first.shapes) == ("/Slice", ((4, 2), (0, 2)))
    assert "simulation" in str(comparison)


@pytest.mark.parametrize("runtime", ["reference", "openvino", "tvm"])
def test_other_runtimes_agree_node_by_node_and_can_be_stepped(runtime):
    require(runtime == "reference" or find_spec(runtime), f"needs onnxscope[{runtime}]")
    trace = recorded("depthwise-convtranspose-valid")
    comparison = onnxscope.compare(trace, runtime=runtime)
    assert (comparison.first, comparison.whole_model_fails) == (None, False)
    assert "/up/ConvTranspose" in [entry.node for entry in comparison.values]
    debugger = onnxscope.debug(model(SCALED % (2, "Mul")), floats(100), runtime=runtime)
    assert (debugger.report.verdict, debugger["z"][-1]) == ("healthy", 200)


def test_tvm_refuses_the_pad_only_in_the_whole_model():
    require(find_spec("tvm"), "needs onnxscope[tvm]")
    comparison = onnxscope.compare(recorded("pad-int64-sentinel"), runtime="tvm")
    assert (comparison.first, comparison.whole_model_fails) == (None, True)
    assert "refuses only the whole model: Dynamic pads" in str(comparison)


def test_a_node_that_the_other_runtime_rejects_is_named():
    graph = model(
        "g (float[2] x) => (float[2] z) { a = Neg(x) b = com.microsoft.Gelu(a) z = Abs(b) }",
        domains=', "com.microsoft" : 1',
    )
    comparison = onnxscope.compare(onnxscope.record(graph, floats(2)), runtime="reference")
    assert [(entry.node, entry.kind) for entry in comparison.differences] == [("B", "failure")]


def test_an_old_onnx_runtime_fails_at_the_reduction_and_is_traced_to_the_selection():
    old = os.environ.get("ONNXSCOPE_OLD_PYTHON")
    require(old, "set ONNXSCOPE_OLD_PYTHON to an environment with onnxruntime 1.15.1")
    report = onnxscope.check(*case("no-detections-reducemax"), python=old)
    finding = report.findings[0]
    assert (report.verdict, finding.symptom.node, finding.origin.node) == ("fails", "/ReduceMax", "/NonZero")
    assert report.to_dict()["runtime"] == "ONNX Runtime 1.15.1"
    assert onnxscope.compare(recorded("no-detections-reducemax"), python=old).first.node == "/ReduceMax"


def test_a_python_that_is_not_there_is_refused():
    with pytest.raises(onnxscope.OnnxscopeError, match="neither a Python nor an environment"):
        onnxscope.check(*case("pad-int64-sentinel"), python="no/such/place")


def test_a_sweep_finds_the_shortest_input():
    swept = onnxscope.sweep(*case("clip-shorter-than-conv-stack"), {"feats:1": range(1, 13)})
    assert (swept.smallest, swept.working) == (9, [9, 10, 11, 12])
    assert [run.setting for run in swept.groups["input-too-short at node_conv2d_2"]] == [5, 6, 7, 8]
    assert swept.plot().data[0].x == (9, 10, 11, 12)


def test_a_sweep_finds_the_widths_that_work():
    assert onnxscope.sweep(*case("unet-odd-size-skip-concat"), {"image:3": np.arange(30, 50)}).working == [
        32,
        40,
        48,
    ]


def test_scalars_elements_and_lists_of_feeds_can_be_swept():
    assert onnxscope.sweep(*case("integer-division-by-zero"), {"count": [1, 2, 3]}).working == [2, 3]
    assert onnxscope.sweep(*case("crop-window-empty", "good.npz"), {"pos[0]": [-1, 0, 24, 25]}).working == [
        0,
        24,
    ]
    path, bad = case("crash-gru-empty-sequence")
    swept = onnxscope.sweep(path, [bad, bad.with_name("good.npz"), "missing.npz"])
    assert [run.verdict for run in swept.runs] == ["fails", "healthy", "error"]
    with pytest.raises(onnxscope.OnnxscopeError, match="What can be swept"):
        onnxscope.sweep(path, bad, {"nothing": [1]})


def test_a_crash_loses_no_other_result_on_a_dask_cluster():
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        swept = onnxscope.sweep(
            *case("crash-gru-empty-sequence"), {"tokens:1": [2, 3, 4]}, executor=client.get_executor()
        )
    assert [(run.verdict, run.origin) for run in swept.runs] == [
        ("fails", "/Slice"),
        ("healthy", None),
        ("healthy", None),
    ]


def test_nothing_to_compare_or_to_sweep_is_refused():
    unrelated = (recorded("pad-int64-sentinel"), onnxscope.record(model(SCALED % (1, "Mul"))))
    with pytest.raises(onnxscope.OnnxscopeError, match="no value in common"):
        onnxscope.compare(*unrelated)
    with pytest.raises(onnxscope.OnnxscopeError, match="nothing to sweep"):
        onnxscope.sweep(*case("crop-window-empty"), {"pos[0]": range(5, 1)})


def test_the_reference_evaluator_agrees_on_an_optional():
    graph = model("g (float[2] x) => (float[2] y) { p = Optional(x) y = OptionalGetElement(p) }")
    assert onnxscope.compare(onnxscope.record(graph, floats(2)), runtime="reference").first is None


def test_names_in_one_key_vary_together_and_two_keys_make_a_grid():
    square = model("g (float[h,w] x) => (float[?,?] y) { y = MatMul(x, x) }")
    assert onnxscope.sweep(square, over={"h,w": np.linspace(2, 4, 3)}).working == [2, 3, 4]
    grid = onnxscope.sweep(square, over={"h": [2, 3], "w": [2, 3]})
    healthy = grid.plot().data[0]
    assert (grid.working, healthy.x, healthy.y) == ([(2, 2), (3, 3)], (2, 3), (2, 3))
    with pytest.raises(onnxscope.OnnxscopeError, match=r"not 2\.5"):
        onnxscope.sweep(square, over={"h": [2.5]})


def test_a_sweep_over_files_names_them():
    path, bad = case("crop-window-empty")
    assert f"works: {bad.with_name('good.npz')}" in str(
        onnxscope.sweep(path, [bad, bad.with_name("good.npz")])
    )
