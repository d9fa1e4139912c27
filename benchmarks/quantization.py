"""How much of what can be gained does `Comparison.worst(5)` find? `python -m benchmarks.quantization`.

Every figure comes from quantizing again with `nodes_to_exclude`, and a plain run of the result.
"""

import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

import onnxscope
from benchmarks.models import minilm

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
import onnxruntime
from onnxruntime import quantization

Feeds = dict[str, Any]
MOST = 5


@dataclass(frozen=True)
class Case:
    path: Path
    feeds: list[Feeds]  # the figures are given for each
    quantize: Callable[[Path, list[str]], None]  # to a path, without these nodes
    layers: tuple[str, ...]  # the operators that the brute force leaves out


def minilm_dynamic(folder: Path) -> Case:
    cached, feeds = minilm()
    path = shutil.copy(cached, folder / "minilm.onnx")  # the quantizer writes a file beside it
    words = np.random.default_rng(1).integers(1000, 30000, (1, 32))
    other = {"input_ids": words, "attention_mask": np.ones_like(words), "token_type_ids": 0 * words}

    def quantize(target: Path, excluded: list[str]) -> None:
        kind = quantization.QuantType.QInt8
        quantization.quantize_dynamic(path, target, weight_type=kind, nodes_to_exclude=excluded)

    return Case(Path(path), [feeds, other], quantize, ("MatMul", "Gather"))


def resnet_qdq(folder: Path) -> Case:
    path = folder / "resnet18.onnx"
    onnx.save(resnet18(), path)

    def quantize(target: Path, excluded: list[str]) -> None:
        images = Calibration([{"image": image(seed)} for seed in range(10, 14)])
        quantization.quantize_static(path, target, images, nodes_to_exclude=excluded)

    return Case(path, [{"image": image(0)}, {"image": image(1)}], quantize, ("Conv", "Gemm", "Add"))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feeds]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feeds | None:
        return next(self._feeds, None)


def image(seed: int, side: int = 128) -> Any:
    """Noise whose amplitude falls with the frequency, as that of a photograph does."""
    noise = np.fft.rfft2(np.random.default_rng(seed).normal(size=(1, 3, side, side)))
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    picture = np.fft.irfft2(noise / np.maximum(frequency, 1 / side))
    return (picture / picture.std()).astype(np.float32)


def read_safetensors(path: str) -> dict[str, Any]:
    """The float32 tensors of a file."""
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], np.float32).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if entry.get("dtype") == "F32"
    }


class ResNetBuilder:
    """Each node is named as its result is. Batch normalizations are folded in, as an exporter does it."""

    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights
        self.graph = onnx.GraphProto(name="resnet18")

    def node(self, op: str, name: str, *operands: Any, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else f"{name}.{at}" for at, given in enumerate(operands)]
        for given, operand in zip(operands, names, strict=True):
            if not isinstance(given, str):
                self.graph.initializer.append(numpy_helper.from_array(given, operand))
        self.graph.node.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def conv(self, x: str, name: str, norm: str, stride: int) -> str:
        weights = self.weights
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{name}.weight"] * scale[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return self.node("Conv", name, x, kernel, bias, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4)

    def block(self, x: str, name: str) -> str:
        stride = 2 if f"{name}.downsample.0.weight" in self.weights else 1
        y = self.node("Relu", f"{name}.relu1", self.conv(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = self.conv(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride == 2:
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", f"{name}.relu2", self.node("Add", f"{name}.add", x, y))


def resnet18() -> onnx.ModelProto:
    weights = read_safetensors(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    net = ResNetBuilder(weights)
    x = net.node("Relu", "relu", net.conv("image", "conv1", "bn1", 2))
    x = net.node("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for name in (f"layer{layer}.{block}" for layer in range(1, 5) for block in range(2)):
        x = net.block(x, name)
    x = net.node("Flatten", "flatten", net.node("GlobalAveragePool", "mean", x))
    net.node("Gemm", "logits", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    net.graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, "h", "w"]))
    net.graph.output.append(helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000]))
    return helper.make_model(net.graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def outputs(path: Path, feeds: list[Feeds]) -> list[Any]:
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return [session.run(None, each)[0].astype(np.float64) for each in feeds]


def signal_to_noise(case: Case, target: Path, excluded: list[str]) -> list[float]:
    """For each of the case's feeds, in dB."""
    case.quantize(target, excluded)
    pairs = zip(outputs(case.path, case.feeds), outputs(target, case.feeds), strict=True)
    return [float(10 * np.log10((exact**2).sum() / ((exact - got) ** 2).sum())) for exact, got in pairs]


def candidates(case: Case) -> list[str]:
    """The layers with a weight, and those that a static quantizer takes without one."""
    graph = onnx.load(case.path).graph
    weights = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    layers = (node for node in graph.node if node.op_type in case.layers)
    return [node.name for node in layers if node.op_type == "Add" or weights.intersection(node.input)]


def greedy(snr: Callable[[frozenset[str]], float], pool: set[str]) -> frozenset[str]:
    """Each time, add the layer that gains most beside those already chosen."""
    chosen: frozenset[str] = frozenset()
    for _ in range(MOST):
        chosen = max((chosen | {layer} for layer in sorted(pool - chosen)), key=snr)
    return chosen


def report(name: str, case: Case, folder: Path) -> None:
    quantized, layers = folder / "quantized.onnx", candidates(case)
    case.quantize(quantized, [])
    measured = cache(lambda excluded: signal_to_noise(case, folder / "scratch.onnx", sorted(excluded)))
    for at, feeds in enumerate(case.feeds):

        def snr(excluded: Iterable[str], at: int = at) -> float:
            return measured(frozenset(excluded))[at]

        with onnxscope.record(case.path, feeds) as exact, onnxscope.record(quantized, feeds) as rounded:
            comparison = onnxscope.compare(exact, rounded)
            started = time.monotonic()
            named, said = comparison.nodes_to_exclude(MOST), comparison.gain(MOST)
            seconds = time.monotonic() - started
        before, singly = snr([]), sorted(layers, key=lambda layer: -snr([layer]))
        print(f"{name}, feeds {at + 1}, {len(layers)} layers: {before:.1f} dB as quantized")
        print(f"  worst({MOST}): {snr(named):.1f} dB, {named}\n  onnxscope said {said}, in {seconds:.1f} s")
        searches = {"singly": singly[:MOST], "greedily": greedy(snr, {*singly[: 2 * MOST], *named})}
        for how, found in searches.items():
            share = (snr(named) - before) / (snr(found) - before)
            print(
                f"  {how}: {snr(found):.1f} dB, of whose gain that is {share:.0%}, {sorted(found)}",
                flush=True,
            )


CASES = {"minilm": minilm_dynamic, "resnet": resnet_qdq}

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # the quantizer's advice, once for each layer
    for chosen in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as temporary:
            report(chosen, CASES[chosen](Path(temporary)), Path(temporary))
