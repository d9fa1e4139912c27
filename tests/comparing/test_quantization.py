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
from onnxscope.comparing.quantization import ranking, shipped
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


def test_a_ranking_on_generated_inputs_says_so(tmp_path):
    text = "g (float[8,32] x) => (float[8,32] y) { y = MatMul(x, w) }"
    onnx.save(with_weights(text, w=normal(32, 32)), path := tmp_path / "float.onnx")
    quantization.quantize_dynamic(path, tmp_path / "int8.onnx")
    for inputs in (None, normal(8, 32)):
        said = str(onnxscope.compare(path, tmp_path / "int8.onnx", inputs))
        assert ("the inputs were generated" in said) == (inputs is None)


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


AFTER_GATHER = {
    "a MatMul": "y = MatMul(e, w1)",
    "a Gemm with a bias": "y = Gemm(e, w1, bias)",
    "two MatMuls and a residual": "q = MatMul(e, w1) k = MatMul(e, w2) s = Add(q, k) y = Add(s, e)",
    "a Reshape": "r = Reshape(e, shape) y = MatMul(r, w1)",
}
QUANTIZERS = {
    "dynamic": dynamic,
    "QDQ": static,
    "QOperator": partial(static, quant_format=quantization.QuantFormat.QOperator),
}


@pytest.mark.parametrize("quantizer", QUANTIZERS)
@pytest.mark.parametrize("after", AFTER_GATHER)
def test_a_gather_in_float_no_longer_lends_its_scale(after, quantizer, tmp_path):
    table = normal(20, 32)
    table[-1, -1] = 20
    weights = {"w1": normal(32, 32), "w2": normal(32, 32, seed=1), "bias": normal(32), "table": table}
    text = f"g (int64[8] ids) => (float[8,32] y) {{ e = Gather(table, ids) {AFTER_GATHER[after]} }}"
    used = {name: array for name, array in (weights | {"shape": np.array([8, 32])}).items() if name in text}
    case = Quantized(tmp_path, with_weights(text, **used), {"ids": np.arange(8)}, QUANTIZERS[quantizer])
    assert case.comparison.nodes_to_exclude(1) == ["E"]
    gain = case.comparison.gain(1)
    assert (gain.before, gain.after) == pytest.approx((case.snr([]), case.snr(["E"])), abs=1)
    assert gain.after > gain.before + 15
    assert bool(gain.calibrated) == (quantizer != "dynamic")


@pytest.mark.parametrize("opset", [18, 21])
@pytest.mark.parametrize("types", [("QInt16", "QInt16"), ("QUInt16", "QUInt8")])
def test_sixteen_bits_are_ranked(types, opset, tmp_path):
    def quantize(source, target, feeds, excluded):
        activations, weights = (quantization.QuantType[name] for name in types)
        options = {"activation_type": activations, "weight_type": weights, "nodes_to_exclude": excluded}
        quantization.quantize_static(source, target, Calibration(feeds), **options)

    source, feeds = embedder("w2")
    source.opset_import[0].version = opset
    source.graph.initializer[2].CopyFrom(
        numpy_helper.from_array(np.diag([0] * 31 + [6e3]).astype("f") + normal(32, 32), "w2")
    )
    case = Quantized(tmp_path, source, feeds, quantize)
    names = case.comparison.nodes_to_exclude(2)
    assert case.comparison.gain(2).after == pytest.approx(case.snr(names), abs=1)
    assert case.snr(names) > case.snr([]) + 3


def decoder():
    """V spoils the cache most, and HEAD the scores."""
    text = """g (int64[1,8] ids, float[1,1,n,32] old) => (float[1,8,20] scores, float[1,1,m,32] kept)
        <int64[1] one = {1}, int64[2] two = {1, 2}, float little = {0.01}> {
        x = Gather(table, ids) t = Tanh(x) v = MatMul(t, wv) u = Unsqueeze(v, one)
        kept = Concat<axis=2>(old, u) mean = ReduceMean<keepdims=0>(kept, two) small = Mul(mean, little)
        h = Add(t, small) scores = MatMul(h, head) }"""
    wv, head = normal(32, 32), normal(32, 20) * 8
    wv[0, 0], head[0, 0] = 100, 60
    source = with_weights(text, table=normal(20, 32) * 4, wv=wv, head=head)
    source.graph.node[-1].name = "HEAD"
    return source, {"ids": np.arange(8)[None], "old": np.zeros((1, 1, 2, 32), "f")}


def test_a_decoder_is_judged_on_its_logits_whatever_they_are_called(tmp_path):
    case = Quantized(tmp_path, *decoder())
    worst, gain = case.comparison.worst()[0], case.comparison.gain(1)
    assert (worst.node, gain.output) == ("HEAD", "scores")
    exact, *others = (
        session(path).run(None, case.feeds)[0][0].astype(float)
        for path in (case.path, case.without([]), case.without(["HEAD"]))
    )
    p, *qs = (np.exp(scores) / np.exp(scores).sum(1, keepdims=True) for scores in (exact, *others))
    assert gain.kl == pytest.approx([(p * np.log(p / q)).sum(1).mean() for q in qs], rel=0.01)
    assert list(gain.top1) == [(q.argmax(1) == p.argmax(1)).mean() for q in qs]
    grown = case.without(["HEAD"]).stat().st_size - case.without([]).stat().st_size
    assert worst.megabytes * 1e6 == gain.megabytes * 1e6 == pytest.approx(32 * 20 * 3, abs=8)
    assert grown == pytest.approx(32 * 20 * 3, abs=600)  # a quantized layer has more nodes
    assert f"a KL of {worst.kl:.3g}" in str(case.comparison) and "(+1.92 kB in float)" in str(case.comparison)


def test_the_user_chooses_the_output(tmp_path):
    case = Quantized(tmp_path, *decoder())
    chosen = onnxscope.compare(*case.traces, output="kept")
    assert (chosen.worst()[0].node, chosen.gain().output, chosen.gain().kl) == ("V", "kept", None)
    assert onnxscope.compare(*case.traces, logits=False).worst()[0].kl is None
    with pytest.raises(
        onnxscope.OnnxscopeError, match=r"no float output called 'x'\. They have scores and kept"
    ):
        onnxscope.compare(*case.traces, output="x")
    with pytest.raises(onnxscope.OnnxscopeError, match="only be chosen for a float model against"):
        onnxscope.compare(case.traces[0], case.traces[0], output="kept")


@pytest.mark.parametrize(
    "middle",
    [
        "o, extra = GRU<hidden_size=32>(a, gw, gr) h = Squeeze(o, one)",
        """r = Reshape(a, heads) extra = Transpose<perm=[0,2,1,3]>(r) k = Transpose<perm=[0,2,3,1]>(r)
        s = MatMul(k, extra) m = ReduceMean<keepdims=0>(s) h = Add(x, m)""",
    ],
    ids=["a recurrent state", "the first call's values"],
)
def test_what_only_serves_the_next_call_is_left_out(middle):
    text = f"""g (float[1,8,32] x) => (float y, float extra)
        <int64[1] one = {{1}}, int64[4] heads = {{1,8,4,8}}> {{
        a = MatMul(x, w) {middle} y = Neg(h) }}"""
    source = with_weights(text, w=normal(32, 32), gw=normal(1, 96, 32), gr=normal(1, 96, 32))
    for output in source.graph.output:
        output.type.tensor_type.ClearField("shape")
    with onnxscope.record(source, normal(1, 8, 32)) as trace:
        assert list(shipped._caches(trace.model)) == ["extra"]
