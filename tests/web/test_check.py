"""`check` and `debug` in a browser, with the CPU as the second opinion."""

import json

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.comparing import obstacles
from onnxscope.model.load import load
from onnxscope.runtime.adapters.messages import of_onnxruntime_web
from tests.support.models import floats, model
from tests.support.web import OLD, bundle, patched

pytestmark = pytest.mark.xdist_group("web")
X = {"x": floats(4)}
IMAGE = {"x": np.arange(16, dtype="f").reshape(1, 1, 4, 4)}
CONV = """g (float[1,1,h,w] x) => (float[1,1,a,b] y) <float[1,1,3,3] k = {1,1,1,1,1,1,1,1,1}> {
    [first] p = Relu(x)
    [conv] c = Conv<auto_pad = "SAME_UPPER", strides = [2,2], kernel_shape = [3,3]>(p, k)
    [last] y = Neg(c) }"""
CONVOLVED = np.array([[[[45, 39], [66, 50]]]], "f")  # the sums of the windows, padded at the end
CHAIN = """g (float[4] x) => (float[4] y) {
    [first] a = Relu(x) [neg] b = Neg(a) [abs] c = Abs(b) [last] y = Add(c, x) }"""
# The real runtime, whose results of a lone Neg, or of a whole model, then pass through some JavaScript.
SPOILING = """
const create = ort.InferenceSession.create.bind(ort.InferenceSession);
ort.InferenceSession.create = async (model, options) => {
  const session = await create(model, options), run = session.run.bind(session);
  const whole = session.inputNames[0] === "x", level = options.graphOptimizationLevel;
  const neg = !whole && new TextDecoder().decode(model).includes("Neg");
  session.run = async (...given) => {
    const made = await run(...given), results = Object.values(made).map((tensor) => tensor.data);
    %s;
    return made;
  };
  return session;
};"""


def faults(report):
    return [(f.rule, f.origin and f.origin.node) for f in report.findings if f.severity != "note"]


def spoiled(folder, script):
    return {"runtime": "web", "web": patched(folder, SPOILING % script, "ort.min.js")}


def old_gpu():
    return {"runtime": "webgpu", "web": bundle(version=OLD)}


def wasm():
    return {"runtime": "web", "web": bundle("ort.min.js")}


def test_a_kernel_with_other_numbers_is_the_runtimes_fault():
    with onnxscope.debug(model(CONV), IMAGE, tries=False, **old_gpu()) as debugger:
        report = debugger.report
        assert (report.verdict, faults(report)) == ("suspect", [("wrong-numbers", "conv")])
        assert debugger.current.node == "conv"
        text = str(report)
        for said in (
            "on WebGPU",
            "SAME_UPPER",
            "from 0 to 15",
            "the runtime is at fault",
            "1.23.2",
            "adapter",
        ):
            assert said in text
        pairs = {pair.value.name: pair for pair in report.evidence.shown_agreement.pairs}
        assert {name: pair.agrees for name, pair in pairs.items()} == {"p": True, "c": False, "y": True}
        np.testing.assert_array_equal(pairs["c"].theirs, CONVOLVED)


@pytest.mark.parametrize(("factor", "others"), [(-1, []), (3, [("wrong-numbers", None)])])
def test_a_reference_does_not_turn_the_blame_on_the_file(factor, others):
    report = onnxscope.check(
        model(CONV), IMAGE, reference={"y": factor * CONVOLVED}, tries=False, **old_gpu()
    )
    assert sorted(faults(report), key=str) == [("wrong-numbers", "conv"), *others]
    assert ("on the CPU it differs from the reference too" in str(report)) == bool(others)


def test_a_kernel_that_raises_gets_no_advice_on_inputs():
    pool = """g (float[1,1,h,w] x) => (float[1,1,a,b] y) {
        [pool] y = MaxPool<ceil_mode = 1, strides = [3,3], kernel_shape = [3,3]>(x) }"""
    report = onnxscope.check(model(pool), IMAGE, runtime="webgpu", web=bundle())
    assert (report.verdict, faults(report)) == ("fails", [("browser-only", "pool")])
    assert "the CPU runs it" in report.findings[0].message
    assert report.working_inputs is None


def test_a_fault_that_the_cpu_has_too_keeps_its_rule_even_if_webgpu_is_silent():
    gather = model("g (float[4] x, int64[1] i) => (float[1] y) { [pick] y = Gather(x, i) }")
    feeds = X | {"i": np.array([7])}
    assert faults(onnxscope.check(gather, feeds, **wasm()))[0][0] == "index-out-of-range"
    silent = onnxscope.check(gather, feeds, runtime="webgpu", web=bundle())
    assert faults(silent) == [("unchecked-operand", "pick")]


def test_a_healthy_report_names_what_was_not_tested_on_the_gpu():
    text = "g (float[4] x) => (float[4] y) { [neg] a = Neg(x) [soft] y = Softsign(a) }"
    report = onnxscope.check(model(text), X, runtime="webgpu", web=bundle())
    assert report.verdict == "healthy"
    assert "not tested on WebGPU: 1 node fell back from WebGPU to WASM: Softsign soft" in report.remarks
    assert report.to_dict()["browser"]["places"]["tested"] == [{"op": "Neg", "node": "neg"}]


def test_what_follows_from_a_wrong_kernel_is_no_finding_of_its_own(tmp_path):
    text = """g (float[4] x) => (float[4] y, float[4] z) <float[8] table = {0,1,2,3,4,5,6,7}> {
        [neg] a = Neg(x) b = Abs(a) i = Cast<to = 7>(b) [pick] y = Gather(table, i) z = Acosh(b) }"""
    options = spoiled(tmp_path, "if (neg) results[0].set([99, 0])")
    report = onnxscope.check(model(text), X, tries=False, **options)
    assert faults(report) == [("wrong-numbers", "neg")]
    assert "Gather pick then fails, and does not on the CPU" in str(report)


def test_a_hang_is_a_failure_of_that_step(tmp_path):
    options = spoiled(tmp_path, "while (neg);")
    report = onnxscope.check(model(CHAIN), X, limits=onnxscope.Limits(seconds=3), tries=False, **options)
    assert faults(report) == [("browser-only", "neg")]
    assert "does not end in the browser" in report.findings[0].message


def test_a_lost_device_is_a_failure_of_that_step(tmp_path):
    losing = """const patch = Object.getOwnPropertyDescriptor(GPUDevice.prototype, "lost");
    const gone = new Promise((resolve) => { self.lose = resolve; });
    Object.defineProperty(GPUDevice.prototype, "lost", { ...patch, get: () => gone });"""
    script = 'if (neg) { lose({ reason: "unknown", message: "reset" }); await new Promise(() => {}); }'
    web = patched(tmp_path, losing + SPOILING % script)
    report = onnxscope.check(model(CHAIN), X, runtime="webgpu", web=web, tries=False)
    assert faults(report) == [("browser-only", "neg")]
    assert "The GPU device was lost: reset" in report.findings[0].message


@pytest.mark.parametrize(
    ("levels", "rule", "said"),
    [
        ('level === "all"', "optimizer-fault", 'graphOptimizationLevel: "extended"'),
        ("true", "browser-only", "no node differs from the CPU"),
    ],
)
def test_a_fault_of_the_whole_run_alone_is_narrowed_down(tmp_path, levels, rule, said):
    script = f"if (whole && {levels}) for (const name of ['c', 'y']) made[name]?.data.fill(50)"
    report = onnxscope.check(model(CHAIN), X, **spoiled(tmp_path, script))
    assert faults(report) == [(rule, "abs")]
    assert said in str(report)


def test_a_new_opset_is_one_finding_with_its_cure():
    newer = model(CHAIN)
    newer.opset_import[0].version = 28
    (finding,) = onnxscope.check(newer, X, **wasm()).findings
    assert (finding.rule, finding.fix.outcome) == ("opset-too-new", "cures")
    assert "opset 26 or lower, or upgrade onnxruntime-web" in finding.help


@pytest.mark.parametrize(
    ("to", "name", "rule", "said"),
    [
        (11, "ort.webgpu.min.js", "no-kernel", "float32 in place of float64"),
        (10, "ort.webgpu.min.js", "page-limit", "shader-f16"),
        (10, "ort.all.min.js", "page-limit", "shader-f16"),
    ],
)
def test_a_type_without_a_kernel(to, name, rule, said):
    text = (
        f"g (float[4] x) => (float[4] y) {{ [up] a = Cast<to = {to}>(x) b = Mul(a, a) y = Cast<to = 1>(b) }}"
    )
    report = onnxscope.check(model(text), X, runtime="webgpu", web=bundle(name), tries=False)
    if to == 10 and "swiftshader" not in report.evidence.runtime:
        pytest.skip("a real adapter may have shader-f16")
    assert faults(report) == [(rule, "up")]
    assert said in report.findings[0].help


def test_an_output_that_a_page_cannot_read():
    zipping = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 1]>
        g (float[1,2] x) => (seq(map(int64, float)) y) {
            p = Softmax(x) y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(p) }""")
    (finding,) = onnxscope.check(zipping, {"x": floats(1, 2)}, **wasm()).findings
    assert finding.message.startswith("A page cannot pass the output y")
    assert finding.help.startswith("make p, which ZipMap reads, the output")


def with_data(folder, name):
    weighted = model("g (float[400] x) => (float[400] y) { y = Mul(x, w) }")
    weighted.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(400, "f"), "w"))
    onnx.save(weighted, folder / "m.onnx", save_as_external_data=True, location=name)
    return folder / "m.onnx"


def test_external_data_gets_the_option_that_a_page_needs(tmp_path):
    name = "it's #1 é.data"
    report = onnxscope.check(with_data(tmp_path, name), **wasm())
    (note,) = report.findings
    assert (report.verdict, note.rule) == ("healthy", "page-limit")
    assert f'[{{ path: {json.dumps(name)}, data: "it%27s%20%231%20%C3%A9.data" }}]' in note.help


@pytest.mark.parametrize("said", ["std::bad_alloc", "Integer overflow"])  # for 3 of 1.5 GB, and for 5 GB
def test_only_a_heavy_model_is_called_too_large(tmp_path, monkeypatch, said):
    loaded = load(with_data(tmp_path, "w.data"), onnxscope.Limits())
    failure = of_onnxruntime_web(said, "compile")
    assert not failure.is_inconclusive
    assert obstacles.of_model(loaded, failure, "it") is None
    monkeypatch.setattr(obstacles, "_HEAVY", 1600)
    assert "WebAssembly has 4 GB at most" in obstacles.of_model(loaded, failure, "it").remedy


def test_a_sweep_shows_at_which_sizes_a_kernel_is_wrong():
    """An odd size needs as much padding before as behind."""
    swept = onnxscope.sweep(model(CONV), IMAGE, {"h,w": [4, 5]}, tries=False, **old_gpu())
    assert [(run.verdict, run.origin) for run in swept.runs] == [("suspect", "conv"), ("healthy", None)]


def test_compare_gives_the_same_remedies(tmp_path):
    remarks = onnxscope.compare(with_data(tmp_path, "w.data"), **wasm()).remarks
    assert any('externalData: [{ path: "w.data", data: "w.data" }]' in remark for remark in remarks)
    narrow = model("g (float[4] x) => (bfloat16[4] y) { y = Cast<to = 16>(x) }")
    assert "A page cannot pass the output y, which is bfloat16" in str(onnxscope.compare(narrow, **wasm()))
