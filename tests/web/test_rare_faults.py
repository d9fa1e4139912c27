"""Slight faults of a whole run, and kernels that stumble on a rare form of their operands."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import floats, model
from tests.support.web import OLD, bundle, patched

pytestmark = pytest.mark.xdist_group("web")
SLIGHTLY_OFF = """const create = ort.InferenceSession.create;
ort.InferenceSession.create = async (model, options) => {
  const session = await create.call(ort.InferenceSession, model, options), run = session.run;
  const text = new TextDecoder().decode(model);
  const hasBoth = text.includes("Sqrt") && text.includes("Exp");
  if (options.graphOptimizationLevel !== "all" || !hasBoth) return session;
  session.run = async (...given) => {
    const results = await run.apply(session, given);
    for (const { data } of Object.values(results)) data.forEach((each, at) => { data[at] = each * 1.01; });
    return results;
  };
  return session;
};"""


def test_a_whole_run_that_is_one_percent_off_is_wrong(tmp_path):
    graph = model("g (float[3] x) => (float[3] y) { a = Sqrt(x) b = Exp(a) y = Neg(b) }")
    options = {"runtime": "web", "web": patched(tmp_path, SLIGHTLY_OFF, "ort.wasm.min.js")}
    fault = onnxscope.compare(graph, inputs=np.float32([1, 2, 3]), **options).whole_fault
    assert (fault.right_level, [each.op for each in fault.nodes]) == ("extended", ["Sqrt", "Exp"])
    report = onnxscope.check(graph, np.float32([1, 2, 3]), **options)
    assert [finding.rule for finding in report.findings] == ["optimizer-fault"]


def test_a_vector_and_an_integer_exponent_are_named_and_mended(tmp_path):
    graph = model("""g (float[2,3,4] x) => (float[2,3] y)
        <float[4] v = {1, 2, 3, 4}, int32[4] e = {1, 2, 3, 2}> { p = Pow(x, e) y = MatMul(p, v) }""")
    options = {"runtime": "webgpu", "web": bundle()}
    power, product = onnxscope.compare(graph, inputs=floats(2, 3, 4), **options).differences
    assert power.message.endswith("expected 'vec4<f32>', got 'vec4<i32>'")
    assert 'Kernel "[MatMul] Y" failed' in product.message
    limits = onnxscope.Limits(try_seconds=600)
    with onnxscope.debug(graph, floats(2, 3, 4), tries=False, limits=limits, **options) as debugger:
        made = debugger.save_repro(tmp_path / "bug")
        trials = [debugger.try_fix(), debugger.try_fix()]
    assert (made.verified, made.nodes) == (True, 1)
    assert [trial.fix.split()[1] for trial in trials] == ["Pow", "MatMul"]
    assert trials[1].report.verdict == "healthy"


def test_an_opset_that_is_too_new_is_one_fault_also_for_an_operator_of_the_runtime():
    text = "g (float[2] x) => (float[2] y) <float[2] s = {1, 2}> { y = SimplifiedLayerNormalization(x, s) }"
    options = {"runtime": "web", "web": bundle("ort.wasm.min.js", OLD), "tries": False}
    report = onnxscope.check(model(text, 24), floats(2), **options)
    assert [finding.rule for finding in report.findings] == ["opset-too-new"]
