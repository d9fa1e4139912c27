"""Real faults of onnxruntime-web are repaired, and shown by a page, in Chromium."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import floats, model, session
from tests.support.web import NEW, OLD, bundle, patched

pytestmark = pytest.mark.xdist_group("web")
IMAGE = np.random.default_rng(0).standard_normal((1, 2, 8, 8), "f")
POOL = "MaxPool<ceil_mode=1, strides=[3,3], kernel_shape=[3,3]>"


def network(nodes, dims="1,2,8,8", **weights):
    made = model(f"g (float[{dims}] x) => (float[1,2,p,q] y) {{ a = Relu(x) {nodes} }}")
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), k) for k, v in weights.items())
    return made


def on_gpu(name="ort.all.min.js", version=NEW):
    return {"runtime": "webgpu", "web": bundle(name, version), "limits": onnxscope.Limits(try_seconds=600)}


def assert_same_on_cpu(path, original, image):
    (ours,), (theirs,) = (session(each).run(None, {"x": image}) for each in (path, original))
    np.testing.assert_allclose(ours, theirs, atol=1e-3, strict=True)


def test_a_wrong_conv_gets_a_page_and_pads_that_hold_at_every_size(tmp_path):
    weights = np.random.default_rng(1).normal(size=(2, 2, 3, 3))
    conv = network(
        'y = Conv<auto_pad="SAME_UPPER", strides=[2,2], kernel_shape=[3,3]>(a, w)', "1,2,h,k", w=weights
    )
    conv.graph.node[1].name = "</script><b>conv"
    conv.graph.node[1].doc_string = str(tmp_path)
    with onnxscope.debug(conv, IMAGE, **on_gpu(version=OLD)) as debugger:
        assert debugger.report.findings[0].fix.verified
        made = debugger.save_repro(tmp_path / "bug")
        assert "with a Pad before it" in debugger.try_fix().fix and debugger.report.verdict == "healthy"
        debugger.save_model(tmp_path / "fixed.onnx")
    for image in (IMAGE, IMAGE[:, :, :7, :4].copy()):
        assert_same_on_cpu(tmp_path / "fixed.onnx", conv, image)
    assert (made.verified, made.nodes) == (True, 1)
    held = b"".join(path.read_bytes() for path in made.folder.iterdir())
    assert len(held) < 30_000 and str(tmp_path).encode() not in held and b"/dist/ort" not in held
    assert json.loads((made.folder / "package.json").read_text())["dependencies"] == {"onnxruntime-web": OLD}
    assert onnxscope.check(made.folder).verdict == "healthy"
    assert_shown_without_onnxscope(made.folder, tmp_path)


def assert_shown_without_onnxscope(folder, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    (folder / "node_modules").mkdir()
    (folder / "node_modules/onnxruntime-web").symlink_to(bundle(version=OLD).resolve().parents[1])
    flags = ["--enable-unsafe-webgpu", "--enable-features=Vulkan", "--use-webgpu-adapter=swiftshader"]
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, playwright.sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, asked = f"http://127.0.0.1:{server.server_port}/", []
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*flags, "--use-vulkan=swiftshader"]
        )
        page = browser.new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(address)
        verdict = page.wait_for_selector("#verdict[data-seen]", timeout=120_000).inner_text()
        place, expected, got = page.locator("tr").nth(1).inner_text().split("\t")
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        server.shutdown()
    (wanted,) = session(folder / "model.onnx").run(None, dict(np.load(folder / "inputs.npz")))
    assert verdict.startswith("The outputs differ") and all(url.startswith(address) for url in asked)
    assert float(expected) == pytest.approx(wanted[tuple(json.loads(place))], 1e-5) != float(got)


def test_every_pool_that_raises_is_mended_also_behind_the_first(tmp_path):
    pools = network(f"b = {POOL}(a) c = MaxPool<kernel_shape=[1,1]>(b) y = {POOL}(c)")
    with onnxscope.debug(pools, IMAGE, tries=False, **on_gpu()) as debugger:
        made, trial = debugger.save_repro(tmp_path / "bug"), debugger.try_fix()
    assert (made.verified, made.nodes) == (True, 1) and "ceil" in (made.folder / "README.md").read_text()
    assert [line.partition(":")[0] for line in trial.applied.changes] == ["MaxPool B", "MaxPool Y"]
    assert trial.applied.verified and trial.report.verdict == "healthy"


def test_a_layer_norm_far_from_zero_is_written_as_plain_nodes(tmp_path):
    norm = network("f = Add(a, far) y = LayerNormalization(f, row)", far=300, row=np.arange(1, 9) / 8)
    result = onnxscope.fix(norm, IMAGE, **on_gpu("ort.webgpu.min.js"))
    assert result.verified and result.lines()[-1].endswith("in the browser and on the CPU.")
    assert_same_on_cpu(result.save(tmp_path / "fixed.onnx"), norm, IMAGE)


def test_a_model_that_does_not_load_gets_a_page_of_one_node_and_a_lower_opset(tmp_path):
    new = model("g (float[2] x) => (float[2] y) { a = Neg(x) y = Cos(a) }", 24)
    options = {"runtime": "web", "web": bundle("ort.wasm.min.js", OLD), "tries": False}
    with onnxscope.debug(new, floats(2), **options) as debugger:
        made, trial = debugger.save_repro(tmp_path / "bug"), debugger.try_fix()
    assert (trial.fix, trial.report.verdict) == ("stamp the model with opset 23", "healthy")
    assert (made.verified, made.nodes) == (True, 1)
    assert "fails to load" in (made.folder / "README.md").read_text()


def test_two_kinds_of_fault_are_mended_in_turn_and_verified_together():
    weights = np.random.default_rng(1).normal(size=(2, 2, 3, 3))
    both = network(f'b = {POOL}(a) y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(b, w)', w=weights)
    result = onnxscope.fix(both, IMAGE, **on_gpu(version=OLD))
    assert [trial.fix.split()[1] for trial in result.trials] == ["MaxPool", "Conv"]
    assert result.verified and result.trusted


NO_MISH = """const create = ort.InferenceSession.create;
ort.InferenceSession.create = async (model, options) => {
  if (new TextDecoder().decode(model).includes("Mish")) throw new Error("no Mish");
  return create.call(ort.InferenceSession, model, options);
};"""


def test_a_spelling_that_falls_back_to_wasm_says_so(tmp_path):
    one = model("g (float[2] x) => (float[2] y) { y = Mish(x) }")
    result = onnxscope.fix(one, floats(2), runtime="webgpu", web=patched(tmp_path, NO_MISH))
    assert result.to_dict()["caveats"] == ["it agrees with Softplus left to WASM, and not on the GPU"]


WRONG_OUTSIDE_PAGES = """const run = ort.InferenceSession.prototype.run;
ort.InferenceSession.prototype.run = async function (...given) {
  const made = await run.apply(this, given);
  if (!globalThis.document) Object.values(made)[0].data[0] += 1;
  return made;
};"""


def test_nothing_is_claimed_that_the_browser_has_not_shown(tmp_path):
    options = {"runtime": "web", "web": patched(tmp_path, WRONG_OUTSIDE_PAGES, "ort.wasm.min.js")}
    one = model("g (float[2] x) => (float[2] y) { y = Softplus(x) }")
    with onnxscope.debug(one, floats(2), tries=False, **options) as debugger:
        made = debugger.save_repro(tmp_path / "bug")
        with pytest.raises(onnxscope.OnnxscopeError, match="no other spelling of Softplus Y was seen"):
            debugger.try_fix()
    assert not made.verified and "gives the CPU's outputs" in str(made)
