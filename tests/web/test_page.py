"""The way to the browser: what is found, what is served, and what is left behind."""

import http.client
import os
import re
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
import psutil
import pytest

import onnxscope
from onnxscope.runtime.web.site import Site
from onnxscope.runtime.web_setup import Setup
from tests.support.models import floats, model, session
from tests.support.web import bundle, patched

pytestmark = pytest.mark.xdist_group("web")
TWO = "g (float[2] x) => (float[2] y, float[2] z) { y = Sqrt(x) z = Neg(x) }"


def package(folder):
    dist = folder / "node_modules" / "onnxruntime-web" / "dist"
    dist.mkdir(parents=True)
    for name in ("ort.min.js", "ort.webgpu.min.js", "ort-wasm-simd.wasm", "notes.txt"):
        (dist / name).write_text(name)
    return dist


def test_the_nearest_package_gives_the_bundle_that_an_import_would(tmp_path, monkeypatch):
    dist = package(tmp_path)
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    assert Setup.choose("web", None, "link").bundle == dist / "ort.min.js"
    setup = Setup.choose("webgpu", dist.parent, "link")
    assert set(setup.files) == {"ort.webgpu.min.js", "ort-wasm-simd.wasm"}


def test_one_sentence_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(onnxscope.OnnxscopeError, match="run `npm install onnxruntime-web`"):
        onnxscope.check(model(TWO), runtime="web")
    package(tmp_path)
    monkeypatch.setattr("shutil.which", lambda _: None)
    with pytest.raises(onnxscope.OnnxscopeError, match="install Chrome, Chromium or Edge"):
        onnxscope.check(model(TWO), runtime="web")
    with pytest.raises(onnxscope.OnnxscopeError, match="Only the runtimes web and webgpu"):
        onnxscope.check(model(TWO), web=tmp_path)


def test_only_offered_files_are_served_and_only_under_the_secret(tmp_path):
    dist, site = package(tmp_path), Site()
    folder, withdraw = site.offer(Setup(dist / "ort.min.js", "link").files)
    address = urlsplit(site.address)

    def get(path, **headers):
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("GET", path, headers=headers)
        return connection.getresponse()

    served = f"{address.path}{folder}/ort.min.js"
    assert (address.hostname, get(served).read()) == ("127.0.0.1", b"ort.min.js")
    assert "connect-src 'self'" in get(address.path).headers["Content-Security-Policy"]
    others = ["/", f"/{folder}/ort.min.js", f"{address.path}{folder}/notes.txt", f"{address.path}../site.py"]
    assert [get(path).status for path in others] == [404] * 4
    assert get(served, Host="example.com").status == 404
    ticket = urlsplit(site.ticket()).path
    assert [get(ticket).status, get(ticket).status] == [302, 404]
    withdraw()
    assert get(served).status == 404


@pytest.mark.parametrize("name", ["ort.wasm.min.js", "ort.bundle.min.mjs"])
def test_every_type_crosses_and_sequences_run_beside_the_page(name):
    text = """g (float[2,40] x, string[2] s) => (float16[2,40] h, int64[2,40] i, bool[2,40] b, string[4] t,
        float[2,40] q, float[0,40] e, float m) <int64[1] zero = {0}, int64 first = {0}> {
        h = Cast<to=10>(x) i = Cast<to=7>(h) b = Cast<to=9>(i) t = Concat<axis=0>(s, s)
        list = SequenceConstruct(x, x) q = SequenceAt(list, first) e = Slice(x, zero, zero)
        m = ReduceMax<keepdims=0>(x) }"""
    feeds = {"x": floats(2, 40) - 1, "s": np.array(["ä", "</script>"], object)}
    with onnxscope.record(model(text), feeds, runtime="web", web=bundle(name)) as trace:
        assert re.fullmatch(rf"onnxruntime-web 1\.31\.1 \({name}, WASM, Chromium \d+\)", trace.runtime)
        for value, wanted in zip(trace.results, session(model(text)).run(None, feeds), strict=True):
            np.testing.assert_array_equal(trace.read(value), wanted, strict=True)
        beside = [node.name for node, use in trace.placed.items() if use.ran != ("WASM",)]
        assert beside == ["LIST", "Q"]


def test_a_bundle_that_cannot_do_it_is_no_fault_of_the_model(tmp_path):
    with pytest.raises(onnxscope.OnnxscopeError, match=r"ort\.wasm\.min\.js has no WebGPU"):
        onnxscope.record(model(TWO), runtime="webgpu", web=bundle("ort.wasm.min.js"))
    (tmp_path / "alone.js").write_bytes(bundle("ort.wasm.min.js").read_bytes())
    with pytest.raises(onnxscope.OnnxscopeError, match="without the ort-wasm files"):
        onnxscope.record(model(TWO), runtime="web", web=tmp_path / "alone.js")


# The first result of Sqrt is 1.
SPOILED = """const run = ort.InferenceSession.prototype.run;
ort.InferenceSession.prototype.run = async function (...given) {
  const made = await run.apply(this, given);
  if (Object.values(made)[0].data[0] === 1) { %s }
  return made;
};"""
LOSING = """let lose;
const get = () => new Promise((resolve) => { lose = resolve; });
Object.defineProperty(GPUDevice.prototype, "lost", { get });
"""


@pytest.mark.parametrize(
    ("runtime", "script", "said"),
    [
        ("web", SPOILED % "for (;;);", "It was stopped after 3 seconds."),
        (
            "webgpu",
            LOSING + SPOILED % "lose({ message: 'reset' }); await new Promise(() => {});",
            "The GPU device was lost: reset",
        ),
    ],
    ids=["a hang", "a lost device"],
)
def test_a_hang_or_a_lost_device_fails_that_step_alone(runtime, script, said, tmp_path):
    limits = onnxscope.Limits(seconds=3 if runtime == "web" else 600)
    options = {"runtime": runtime, "web": patched(tmp_path, script), "limits": limits}
    with onnxscope.record(model(TWO), floats(2), **options) as trace:
        assert [(step.node, step.error) for step in trace.steps] == [("Y", said), ("Z", None)]


RECORDING = """import sys, onnxscope
trace = onnxscope.record(sys.argv[1], [4, 9], runtime="web", web=sys.argv[2], browser=sys.argv[3])
print(trace.read(trace.results[0]), flush=True)
input()"""


def recording(folder, browser):
    onnx.save(model(TWO), folder / "two.onnx")
    (folder / "t").mkdir()
    command = [sys.executable, "-c", RECORDING, folder / "two.onnx", bundle("ort.wasm.min.js"), browser]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"TMPDIR": str(folder / "t")}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, env=environment, **pipes)


def test_nothing_outlives_a_kernel_that_is_killed(tmp_path):
    with recording(tmp_path, "chromium") as kernel:
        assert kernel.stdout.readline() == "[2. 3.]\n"
        started = psutil.Process(kernel.pid).children(recursive=True)
        assert len(started) > 2 and list((tmp_path / "t").iterdir())
        kernel.kill()

    def left():
        running = [each for each in started if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
        return [*running, *(tmp_path / "t").iterdir()]

    deadline = time.monotonic() + 60
    while left() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left()


def test_a_link_opens_in_any_browser_and_the_page_asks_for_nothing_else(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    with recording(tmp_path, "link") as kernel, playwright.sync_playwright() as driver:
        link = re.search(r"http://127\.0\.0\.1:\S+", kernel.stderr.readline())[0]
        page, asked = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.context.on("request", lambda request: asked.append(request.url))
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page.goto(link)
        page.get_by_text("The model runs in this tab").wait_for()
        while not select.select([kernel.stdout], [], [], 0)[0]:
            page.wait_for_timeout(50)
        assert kernel.stdout.readline() == "[2. 3.]\n"
        kernel.communicate("\n")
        page.get_by_text("onnxscope has ended").wait_for()
        assert any(url.endswith(".wasm") for url in asked) and all(url.startswith(link) for url in asked)
