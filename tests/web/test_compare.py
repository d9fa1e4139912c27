"""`compare` against real faults of onnxruntime-web, in Chromium."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import onnxscope
from onnxscope.cli.commands import cli
from onnxscope.runtime.providers import ProviderUse
from onnxscope.runtime.web.adapter import _providers
from tests.support.models import floats, model
from tests.support.web import OLD, bundle, patched

pytestmark = pytest.mark.xdist_group("web")
FAULTY = """g (float[1,1,8,8] x, float[1,1,3,3] w) => (float[1,1,?,?] y, float[1,1,?,?] z, float[1,1,8,8] q)
    <int64 first = {0}> {
    p = MaxPool<ceil_mode = 1, strides = [3, 3], kernel_shape = [3, 3]>(x) n = Neg(p) y = Hardmax(n)
    c = Conv<auto_pad = "SAME_UPPER", strides = [2, 2], kernel_shape = [3, 3]>(x, w) z = Relu(c)
    list = SequenceConstruct(x) q = SequenceAt(list, first) }"""


def names(nodes):
    return [each["node"] for each in nodes]


def test_a_raising_kernel_and_a_wrong_result_are_named_and_no_other_node():
    feeds = {"x": floats(1, 1, 8, 8), "w": floats(1, 1, 3, 3)}
    made = onnxscope.compare(model(FAULTY), inputs=feeds, runtime="webgpu", web=bundle(version=OLD))
    data, text = json.loads(json.dumps(made.to_dict())), str(made)
    assert [(each["node"], each["kind"]) for each in data["differences"]] == [
        ("P", "failure"),
        ("C", "value"),
    ]
    conv = data["differences"][1]
    assert conv["attributes"] == {"auto_pad": "SAME_UPPER", "strides": [2, 2], "kernel_shape": [3, 3]}
    assert [(each["name"], each["low"], each["high"]) for each in conv["operands"]] == [
        ("x", 1, 64),
        ("w", 1, 9),
    ]
    assert "attributes: auto_pad = SAME_UPPER; strides = [2,2]" in text
    assert "operands: x float32[1,1,8,8] from 1 to 64; w float32[1,1,3,3] from 1 to 9" in text
    browser, places = data["browser"], data["browser"]["places"]
    assert (browser["version"], browser["bundle"]) == (OLD, "ort.all.min.js")
    assert browser["browser"] in text and f"adapter {browser['adapter']}" in text
    assert names(places["tested"]) == ["P", "N", "C", "Z"]
    assert (names(places["fell_back"]), names(places["outside"])) == (["Y"], ["LIST", "Q"])
    assert "Y" in names(places["whole"]["fell_back"])
    assert "not tested on WebGPU: 1 node fell back from WebGPU to WASM: Hardmax Y" in text
    assert data["compared"] == 5 and data["whole_fault"] is None


def test_a_shaders_own_sine_and_cancelling_sums_raise_no_alarm():
    text = """g (float[64] x, float[4,512] m) => (float[64] s, float[64] a, float[64] t, float[4,1] r)
        <int64[1] last = {1}> { s = Sin(x) a = Asin(x) t = Tanh(x) r = ReduceSum(m, last) }"""
    rows = np.random.default_rng(0).normal(0, 1000, (4, 512))
    feeds = {
        "x": np.linspace(-1e-4, 1e-4, 64, dtype="f"),
        "m": np.float32(rows - rows.mean(1, keepdims=True)),
    }
    made = onnxscope.compare(model(text), inputs=feeds, runtime="webgpu", web=bundle("ort.webgpu.min.js"))
    assert (made.differences, made.whole_fault, len(made.browser.places.tested)) == ([], None, 4)


def test_a_wrong_rewrite_is_narrowed_to_its_level_and_its_nodes(tmp_path):
    """In integers, (1 / x) * b is 0. The optimizer makes b / x of it."""
    text = """g (int64[3] v) => (int64[3] y) <int64 one = {1}> {
        x = Abs(v) b = Mul(x, x) d = Div(one, x) m = Mul(d, b) y = Neg(m) }"""
    onnx.save(model(text), tmp_path / "m.onnx")
    np.savez(tmp_path / "i.npz", v=np.int64([2, 3, 4]))
    paths = [str(path) for path in (tmp_path / "m.onnx", tmp_path / "i.npz", bundle("ort.wasm.min.js"))]
    arguments = ["compare", *paths[:2], "--runtime", "web", "--web", paths[2], "--json"]
    done = CliRunner().invoke(cli, arguments, standalone_mode=False)
    data = json.loads(done.stdout)
    assert (done.return_value, data["differences"], data["whole_model_fails"]) == (1, [], False)
    fault = data["whole_fault"]
    assert (fault["level"], fault["right_level"], names(fault["nodes"])) == ("basic", "disabled", ["D", "M"])
    assert fault["message"] == "y[2] is -4 instead of 0"


def test_an_operand_that_the_page_has_kept_is_the_right_one():
    """More results are made than it keeps, and old ones are read again."""
    nodes = " ".join(f"v{at + 1} = Add(v{at}, v{at // 2})" for at in range(40))
    graph, wanted = model(f"g (int32[4096] v0) => (int32[4096] v40) {{ {nodes} }}"), [np.arange(4096)]
    for at in range(40):
        wanted.append(wanted[at] + wanted[at // 2])
    with onnxscope.record(graph, np.int32(wanted[0]), runtime="web", web=bundle("ort.wasm.min.js")) as trace:
        np.testing.assert_array_equal(trace.read(trace.results[0]), wanted[-1])


REFUSING = """const create = ort.InferenceSession.create;
ort.InferenceSession.create = (given, options) => {
  const text = typeof given === "string" ? "" : new TextDecoder().decode(given);
  if (text.includes("Sqrt") && text.includes("Exp"))
    throw new Error("Can't create a session. ERROR_CODE: 1, ERROR_MESSAGE: not these two");
  return create.call(ort.InferenceSession, given, options);
};"""


def test_a_refusal_at_every_level_is_narrowed_too(tmp_path):
    text = "g (float[2] x) => (float[2] y) { a = Sqrt(x) b = Abs(a) c = Exp(b) y = Neg(c) }"
    web = patched(tmp_path, REFUSING, "ort.wasm.min.js")
    made = onnxscope.compare(model(text), inputs=floats(2), runtime="web", web=web)
    assert (made.differences, made.whole_model_fails, made.whole_fault.right_level) == ([], True, None)
    assert "the fewest nodes that show it: Sqrt A and Exp C" in str(made)


def test_an_opset_that_is_too_new_is_said_once():
    graph = model("g (float[2] x) => (float[2] y) { a = Sqrt(x) b = Abs(a) y = Neg(b) }", opset=24)
    made = onnxscope.compare(graph, inputs=floats(2), runtime="web", web=bundle("ort.wasm.min.js", OLD))
    assert (made.differences, made.whole_model_fails) == ([], True)
    assert "all 3 values agree, but the whole model fails" in str(made)
    assert str(made).count("export with opset 23 or lower") == 1


def test_an_adapter_without_float16_is_said_once():
    graph = model("g (float16[2] x) => (float16[2] y) { a = Sqrt(x) b = Abs(a) y = Neg(b) }")
    made = onnxscope.compare(
        graph, inputs=np.float16([4, 9]), runtime="webgpu", web=bundle("ort.webgpu.min.js")
    )
    lacks = not made.browser.about["has_float16"]
    assert [entry.node for entry in made.differences] == ["A"] * lacks
    assert str(made).count("lacks the feature shader-f16") == str(made).count("2 steps in float16") == lacks


@pytest.mark.parametrize(
    ("log", "ran", "is_exact"),
    [
        (["[V:x] All nodes placed on [JsExecutionProvider]. Number of nodes: 1"], ("WebGPU",), True),
        (["[V:x] All nodes placed on [CPUExecutionProvider]. Number of nodes: 1"], ("WASM",), True),
        (["[V:x] Node placements"], ("WebGPU", "WASM"), False),
    ],
)
def test_only_the_log_says_where_a_node_ran(log, ran, is_exact):
    use = ProviderUse(*_providers(log))
    assert (use.ran, use.is_exact) == (ran, is_exact)
