"""ONNX's operator tests on WebGPU: is each difference that `compare` reports real?

`python -m benchmarks.browser_operators BUNDLE [OPERATOR ...]`

A plain page, which shares no code with onnxscope, runs each reported case again in a fresh tab. Its outputs
are held against those that ONNX's test expects.
"""

import functools
import http.server
import shutil
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Browser, sync_playwright

import onnxscope
from onnxscope.runtime import pool
from tests.support.operator_cases import feeds_of, operator_cases

COMMON = """Add ArgMax AveragePool BatchNormalization Clip Concat Conv ConvTranspose CumSum DepthToSpace Div
Einsum Equal Erf Expand Flatten Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GridSample
HardSigmoid InstanceNormalization LayerNormalization LeakyRelu MatMul MaxPool Mul Pad Pow Range ReduceMax
ReduceMean ReduceSum Relu Reshape Resize ScatterND Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Tile
Transpose Unsqueeze Where"""
TYPES = ("float32", "int32", "int64", "bool", "uint8")
NEWEST_OPSET = 25  # a case of a newer one would not load, so it is stamped with this one
FLAGS = ["--enable-unsafe-webgpu", "--enable-features=Vulkan", "--use-webgpu-adapter=swiftshader"]
RUN = """async (feeds) => {
  const session = await ort.InferenceSession.create("model.onnx", { executionProviders: ["webgpu"] });
  const tensors = feeds.map(([name, type, data, dims]) => [name, new ort.Tensor(type, data, dims)]);
  const made = await session.run(Object.fromEntries(tensors));
  return session.outputNames.map((name) => [made[name].dims, Array.from(made[name].data, Number)]);
}"""


def cases(operators: list[str]) -> Iterator[Any]:
    for case in operator_cases():
        nodes, values = case.model.graph.node, [value for side in case.data_sets[0] for value in side]
        is_plain = all(getattr(value, "dtype", np.dtype(object)).name in TYPES for value in values)
        if len(nodes) == 1 and nodes[0].op_type in operators and is_plain:
            case.model.opset_import[0].version = min(case.model.opset_import[0].version, NEWEST_OPSET)
            yield case


def reported(case: Any, bundle: Path) -> str:
    with onnxscope.record(case.model, feeds_of(case)) as trace:
        if trace.failures:
            return "fails on the CPU"
        comparison = onnxscope.compare(trace, runtime="webgpu", web=bundle)
    if first := comparison.first:
        return "fails" if first.kind == "failure" else "differs"
    return "agrees on WebGPU" if comparison.providers[1] == ("WebGPU",) else "agrees on WASM"


def seen(case: Any, browser: Browser, address: str, folder: Path) -> str:
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    feeds = [[name, x.dtype.name, x.ravel().tolist(), list(x.shape)] for name, x in feeds_of(case).items()]
    with browser.new_context() as context:
        context.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page = context.new_page()
        page.goto(address)
        try:
            outputs = page.evaluate(RUN, feeds)
        except Exception:
            return "fails"
    for (dims, numbers), wanted in zip(outputs, case.data_sets[0][1], strict=True):
        if tuple(dims) != wanted.shape or not np.allclose(
            numbers, wanted.ravel(), 1e-3, 1e-5, equal_nan=True
        ):
            return "differs"
    return "agrees"


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def plain_site(bundle: Path) -> Iterator[tuple[str, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dist").symlink_to(bundle.parent.resolve())
        Path(folder, "index.html").write_text(f'<script src="dist/{bundle.name}"></script>')
        with http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(Quiet, directory=folder)
        ) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}/", Path(folder)
            server.shutdown()


def main(bundle: Path, operators: list[str]) -> None:
    with pool.reusing():
        results = [(case, reported(case, bundle)) for case in cases(operators)]
    print(len(results), "cases:", dict(Counter(said for _, said in results)), flush=True)
    tally: Counter[str] = Counter()
    with plain_site(bundle) as (address, folder), sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for case, said in (each for each in results if each[1] in ("fails", "differs")):
            really = seen(case, browser, address, folder)
            tally["not real" if really == "agrees" else f"really {really}"] += 1
            print(
                f"{case.name}: onnxscope says that it {said}, and on the plain page it {really}", flush=True
            )
    print(dict(tally))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or COMMON.split())
