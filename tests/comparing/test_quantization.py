"""Each claim about a quantized model is held against ONNX Runtime's own quantizer, run again."""

import base64
import json
import re
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import onnxscope
from onnxscope.comparing.quantization import ranking
from tests.support.models import model, session

MLP = """g (float[8,32] x) => (float[8,32] y) <float lo = {-3}, float hi = {3}> {
    a = MatMul(x, w1) h = Relu(a) b = MatMul(h, w2) c = Clip(b, lo, hi) y = MatMul(c, w3) }"""
EMBEDDER = """g (int64[8] ids) => (float[8,32] y) {
    e = Gather(table, ids) t = Tanh(e) q = Gemm<transB=1>(t, w1, bias) k = MatMul(t, w2) y = Add(q, k) }"""
CONVS = """g (float[1,8,8,8] x) => (float[1,8] y) {
    a = Conv<pads=[1,1,1,1]>(x, k1, b1) r = Relu(a) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
    b = Conv<pads=[1,1,1,1]>(p, k2, b2) s = Relu(b) c = Conv(s, k3) f = Flatten(c) y = Gemm(f, w) }"""


def normal(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) / np.sqrt(shape[-1])).astype(np.float32)


def with_weights(text, **weights):
    made = model(text)
    made.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return made


def mlp(text=MLP):
    """B's one large column spoils its other weights. Its own error is the smallest, until Clip cuts that."""
    w2 = normal(32, 32, seed=2)
    w2[:, 0] = 4
    return with_weights(text, w1=normal(32, 32, seed=1), w2=w2, w3=normal(32, 32)), {"x": normal(8, 32) * 6}


def embedder(outlier):
    weights = {
        "table": normal(20, 32),
        "w1": normal(32, 32, seed=1),
        "w2": normal(32, 32),
        "bias": normal(32),
    }
    weights[outlier][-1, -1] = 8
    return with_weights(EMBEDDER, **weights), {"ids": np.arange(8)}


def convs():
    """B's weights have a channel that is always off, and whose size spoils the others."""
    k1, k2, k3 = (normal(8, 8, 3, 3, seed=seed) / 4 for seed in range(3))
    k2[0] = -12
    weights = {"k1": k1, "k2": k2, "k3": k3, "b1": normal(8), "b2": normal(8, seed=1), "w": normal(32, 8)}
    return with_weights(CONVS, **weights), {"x": normal(1, 8, 8, 8) * 3}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter([feeds])

    def get_next(self):
        return next(self.feeds, None)


def dynamic(source, target, feeds, excluded):
    quantization.quantize_dynamic(
        source, target, weight_type=quantization.QuantType.QUInt8, nodes_to_exclude=excluded
    )


def static(source, target, feeds, excluded, **options):
    types = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
    quantization.quantize_static(
        source, target, Calibration(feeds), nodes_to_exclude=excluded, **types, **options
    )


def four_bits(source, target, feeds, excluded):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, nodes_to_exclude=excluded)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


class Quantized:
    """A float model and its quantized twin, with the quantizer at hand."""

    def __init__(self, folder, source, feeds, quantize=dynamic):
        self.folder, self.feeds, self.quantize = folder, feeds, quantize
        self.path = folder / "float.onnx"
        onnx.save(source, self.path)
        self.traces = [onnxscope.record(path, feeds) for path in (self.path, self.without([]))]
        self.comparison = onnxscope.compare(*self.traces)

    def without(self, excluded):
        target = self.folder / f"quantized{len(list(self.folder.iterdir()))}.onnx"
        self.quantize(self.path, target, self.feeds, excluded)
        return target

    def snr(self, excluded, stepwise=False):
        exact, got = (
            session(path, stepwise).run(None, self.feeds)[0] for path in (self.path, self.without(excluded))
        )
        return 10 * np.log10((exact**2).sum() / ((exact - got) ** 2).sum())


CASES = {
    "an outlier that is clipped": (mlp, dynamic, "B", "B"),
    "an embedding": (partial(embedder, "table"), dynamic, "E", "E"),
    "a Gemm that became a MatMul": (partial(embedder, "w1"), dynamic, "Q", "Q_MatMul"),
    "a shared DynamicQuantizeLinear": (partial(embedder, "w2"), dynamic, "K", "K"),
    "a dynamic Conv": (convs, dynamic, "B", "B"),
    "QDQ with one quantized operator": (mlp, partial(static, op_types_to_quantize=["MatMul"]), "B", "B"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_worst_layer_is_named_and_gains_what_quantizing_again_gains(name, tmp_path):
    build, quantize, node, excluded = CASES[name]
    case = Quantized(tmp_path, *build(), quantize)
    comparison = case.comparison
    assert (comparison.worst()[0].node, comparison.nodes_to_exclude(1)) == (node, [excluded])
    gain, before, after = comparison.gain(1), case.snr([]), case.snr([excluded])
    assert (gain.before, gain.after) == pytest.approx((before, after), abs=0.1)
    assert after > before + 3


@pytest.mark.parametrize(
    "quantize", [partial(static, per_channel=True), static], ids=["per channel", "whole"]
)
def test_a_rounding_goes_only_with_the_layers_on_both_its_sides(quantize, tmp_path):
    case = Quantized(tmp_path, *convs(), quantize)
    assert {entry.node for entry in case.comparison.worst()} == {"A", "B", "C", "Y"}
    for most in (2, 3):
        wanted = case.snr(case.comparison.nodes_to_exclude(most))
        assert case.comparison.gain(most).after == pytest.approx(wanted, abs=0.1)
    folded_relu = next(entry for entry in case.comparison.values if entry.node == "R")
    assert folded_relu.snr > 30


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_gain_that_the_optimizer_takes_back_is_given_both_ways(form, tmp_path):
    case = Quantized(tmp_path, *convs(), partial(static, quant_format=quantization.QuantFormat[form]))
    assert case.comparison.nodes_to_exclude(1) == ["B"]
    gain, wanted = case.comparison.gain(1), (case.snr([]), case.snr(["B"]), case.snr(["B"], stepwise=True))
    assert (gain.before, gain.after, gain.unoptimized) == pytest.approx(wanted, abs=0.1)
    assert gain.unoptimized > gain.before + 10


def test_a_tied_weight_stays_rounded_while_one_of_its_readers_is_quantized(tmp_path):
    text = "g (float[8,32] x) => (float[8,32] y) { a = MatMul(x, w) t = Tanh(a) y = MatMul(t, w) }"
    case = Quantized(tmp_path, with_weights(text, w=normal(32, 32)), {"x": normal(8, 32)}, static)
    wanted = case.snr(case.comparison.nodes_to_exclude(1))
    assert case.comparison.gain(1).after == pytest.approx(wanted, abs=0.1)


def test_layers_inside_a_body_are_said_to_be_left_out(tmp_path):
    text = """g (float[8,32] x, bool c) => (float[8,32] y) { a = MatMul(x, w1) y = If(c) <
        then_branch = t () => (float[8,32] p) { p = MatMul(a, w2) },
        else_branch = e () => (float[8,32] q) { q = Neg(a) }> }"""

    def with_bodies(source, target, feeds, excluded):
        quantization.quantize_dynamic(source, target, extra_options={"EnableSubgraph": True})

    source = with_weights(text, w1=normal(32, 32), w2=normal(32, 32, seed=1))
    comparison = Quantized(
        tmp_path, source, {"x": normal(8, 32), "c": np.array(True)}, with_bodies
    ).comparison
    assert comparison.nodes_to_exclude() == ["A"]
    assert "inside a body or a function were not run alone" in str(comparison)


def test_four_bit_weights_are_ranked_whichever_model_comes_first(tmp_path):
    case = Quantized(tmp_path, *mlp(), four_bits)
    comparison = onnxscope.compare(*reversed(case.traces))
    gains = {name: case.snr([name]) for name in "ABY"}
    assert comparison.nodes_to_exclude(1) == [max(gains, key=gains.get)]
    assert comparison.gain(1).after == pytest.approx(max(gains.values()), abs=0.1)


def test_a_failure_in_a_node_that_only_one_model_has_is_a_difference():
    text = "g (float[3] x) => (float[3] y) <int64[1] two = {2}> { a = Neg(x) %s }"
    bodies = ("y = Abs(a)", "added = Reshape(a, two) y = Abs(added)")
    exact, broken = (onnxscope.record(model(text % body), normal(3)) for body in bodies)
    first = onnxscope.compare(exact, broken).first
    assert (first.node, first.kind, "Reshape ADDED fails" in first.message) == ("Y", "failure", True)
    assert onnxscope.compare(broken, exact).first.node == "ADDED"


def test_a_layer_without_a_name_is_ranked_and_not_offered(tmp_path):
    source, feeds = mlp()
    source.graph.node[2].name = ""
    comparison = Quantized(tmp_path, source, feeds).comparison
    assert (comparison.worst()[0].node, sorted(comparison.nodes_to_exclude())) == ("MatMul#2", ["A", "Y"])
    assert "cannot take 1 layer without a name" in str(comparison)


def test_nothing_runs_until_it_is_asked_for_and_the_time_is_bounded(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("PieceRunner", "PlainRun", "Disturbed"):
            patch.delattr(ranking, name)
        comparison = Quantized(tmp_path, *mlp()).comparison
        assert comparison.first.node == "A"
    monkeypatch.setattr(ranking, "_SECONDS", 0)
    assert [entry.output_snr is None for entry in comparison.worst()] == [False, True, True]
    assert comparison.gain() is None
    assert "was not tried: a run took more than 0 s" in str(comparison)
    assert "2 layers ranked by their own error" in str(comparison)


def test_random_numbers_are_not_passed_off_as_an_effect_of_quantizing(tmp_path):
    noisy = MLP.replace("y = MatMul(c, w3)", "d = MatMul(c, w3) n = RandomNormalLike(d) y = Add(d, n)")
    comparison = Quantized(tmp_path, *mlp(noisy)).comparison
    assert ([entry.output_snr for entry in comparison.worst()], comparison.gain()) == ([None] * 3, None)
    assert "draws random numbers" in str(comparison)


def test_the_ranking_is_in_the_json_and_on_the_graph_and_names_stay_text(tmp_path):
    source, feeds = mlp()
    source.graph.node[2].name = "<script>b"
    case = Quantized(tmp_path, source, feeds)
    written = json.loads(json.dumps(case.comparison.to_dict(), allow_nan=False))
    assert (written["nodes_to_exclude"][0], written["worst"][0]["node"]) == ("<script>b",) * 2
    assert written["gain"]["before"] == pytest.approx(case.snr([]), abs=0.1)
    page = case.comparison._repr_html_()
    drawn = base64.b64decode(re.search(r'base64,([^"]+)', page)[1]).decode()
    assert "<script>" not in page + drawn
    marks = re.findall(r'data-node="([^"]+)" data-role="lossy".*?worst #(\d)', drawn)
    assert len(marks) == 3 and ("&lt;script&gt;b", "1") in marks
