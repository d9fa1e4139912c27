"""Faults in quantized models: from onnxruntime.quantization, or by hand in the style of other quantizers."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from case import EXPORT_AGAIN, TRACING, Built, Case, Feeds, number
from onnxruntime.quantization import CalibrationDataReader, quantize_dynamic, quantize_static
from tools import normal, parse, trace, uniform
from torch import nn


class Samples(CalibrationDataReader):
    def __init__(self, samples: list[Feeds]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self.samples, None)


def quantize(tool: Callable[..., None], model: onnx.ModelProto, *args: Any, **kwargs: Any) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        tool(source, target, *args, **kwargs)
        return onnx.load(target)


def small_integers(*shape: int) -> np.ndarray:
    return (normal(*shape) * 30).clip(-127, 127).astype(np.int8)


def classifier(opset: int, per_channel: bool) -> onnx.ModelProto:
    """A small image classifier, calibrated on pixels from 0 to 1."""
    samples = [{"image": uniform(1, 3, 12, 12, seed=seed)} for seed in range(16)]
    module = nn.Sequential(nn.Conv2d(3, 6, 3, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(150, 5))
    model = trace(module, samples[0], {}, "logits", opset)
    return quantize(quantize_static, model, Samples(samples), per_channel=per_channel)


def raw_pixels() -> Built:
    good = uniform(1, 3, 12, 12, seed=3)
    return Built(classifier(17, per_channel=False), {"image": np.round(good * 255)}, {"image": good})


def old_opset() -> Built:
    model = classifier(13, per_channel=True)
    # Older quantizers wrote these same nodes and left the model's opset as it was.
    next(entry for entry in model.opset_import if not entry.domain).version = 11
    return Built(model, {"image": uniform(1, 3, 12, 12)})


def mel_bins() -> Built:
    module = nn.Sequential(nn.Linear(80, 24), nn.ReLU(), nn.Linear(24, 10))
    good = {"fbank": normal(1, 7, 80)}
    model = trace(module, good, {"fbank": {0: "batch", 1: "frames", 2: "bins"}}, "logits")
    return Built(quantize(quantize_dynamic, model), {"fbank": normal(1, 80, 7)}, good)


def scale_axis() -> Built:
    text = """head (float[batch, 20] embedding) => (float[batch, 12] logits) {
        ["fc1/weight_dq"] w1 = DequantizeLinear <axis = 1> (fc1_weight, fc1_scale, fc1_zero_point)
        ["fc1/MatMul"] hidden = MatMul(embedding, w1)
        ["fc1/Relu"] active = Relu(hidden)
        ["fc2/weight_dq"] w2 = DequantizeLinear <axis = 0> (fc2_weight, fc2_scale, fc2_zero_point)
        ["fc2/MatMul"] logits = MatMul(active, w2)
    }"""
    weights = {}
    for layer, shape in {"fc1": (20, 28), "fc2": (28, 12)}.items():
        weights[f"{layer}_weight"] = small_integers(*shape)
        weights[f"{layer}_scale"] = 0.01 + uniform(shape[1]) / 100
        weights[f"{layer}_zero_point"] = np.zeros(shape[1], np.int8)
    return Built(parse(text, weights), {"embedding": normal(3, 20)})


def output_per_channel() -> Built:
    text = """stem (float[1, 3, 10, 10] image) => (float[1, 6, 8, 8] features) {
        ["quantize"] x = QuantizeLinear(image, image_scale, image_zero_point)
        ["stem/Conv_quant"] y = QLinearConv(
            x, image_scale, image_zero_point, kernel, kernel_scale, kernel_zero_point,
            stem_out_scale, stem_out_zero_point)
        ["dequantize"] features = DequantizeLinear <axis = 1> (y, stem_out_scale, stem_out_zero_point)
    }"""
    weights = {
        "image_scale": np.array(1 / 255, np.float32),
        "image_zero_point": np.array(0, np.uint8),
        "kernel": small_integers(6, 3, 3, 3),
        "kernel_scale": 0.01 + uniform(6) / 100,
        "kernel_zero_point": np.zeros(6, np.int8),
        "stem_out_scale": 0.05 + uniform(6, seed=1) / 50,
        "stem_out_zero_point": np.arange(120, 126, dtype=np.uint8),
    }
    return Built(parse(text, weights), {"image": uniform(1, 3, 10, 10)})


CASES = [
    Case(
        name="raw-pixels-saturate-quantizer",
        build=raw_pixels,
        title="Pixels up to 255 are fed to a model that was calibrated on 0 to 1",
        exporter="torch-script + quantize_static",
        kind="other",
        runtime="ok",
        origin="image_QuantizeLinear",
        other_origins=(None,),
        inputs=("image",),
        explanation="The first QuantizeLinear covers 0 to 1 and image reaches 255, so every pixel is clipped "
        "and the logits are those of a white picture. Divide the image by 255.",
        says=("image", r"\b25[45]\b", r"(?i)saturat|clip|clamp|outside|beyond"),
        never_says=(r"(?i)rounds? to (0|zero)", r"(?i)exclude"),
    ),
    Case(
        name="per-channel-qdq-at-opset-11",
        build=old_opset,
        title="Per-channel quantization is written into a model of opset 11",
        exporter="torch-script + quantize_static, with the opset set back",
        kind="load-error",
        runtime="load-error",
        failing="0.bias_DequantizeLinear",
        origin="0.bias_DequantizeLinear",
        other_origins=(
            "0.weight_DequantizeLinear",
            "3.bias_DequantizeLinear",
            "3.weight_DequantizeLinear",
            None,
        ),
        explanation="DequantizeLinear has an axis only from opset 13, and the model imports 11. Raise the "
        "opset to 13 before quantizing, or quantize per tensor.",
        says=("axis", number(11), number(13)),
        never_says=(r"(?i)(upgrade|newer|update) (ONNX Runtime|onnxruntime)", r"(?i)custom op"),
    ),
    Case(
        name="dynamic-quant-features-transposed",
        build=mel_bins,
        title="Features come as bins by frames to a dynamically quantized model that wants frames by bins",
        exporter="torch-script + quantize_dynamic",
        kind="shape-mismatch",
        runtime="run-error",
        failing="/0/MatMul_quant",
        other_origins=("/0/MatMul_quant",),
        inputs=("fbank",),
        explanation="fbank is [1,80,7] and the first weight has 80 rows, so the last axis must be 80. Swap "
        "the last two axes of fbank. Quantization is not at fault: the float model has the same need.",
        says=("fbank", number(80), number(7), r"(?i)transpos|swap|last axis|axis 2|shape\[(2|-1)\]"),
        never_says=(TRACING, EXPORT_AGAIN, r"(?i)quantize (it |the model )?again|calibrat"),
    ),
    Case(
        name="dequantize-axis-after-transpose",
        build=scale_axis,
        title="A weight was transposed for MatMul and its scales kept their old axis",
        source="https://github.com/microsoft/onnxruntime/issues/12800",
        exporter="onnx.parser",
        kind="shape-mismatch",
        runtime="run-error",
        failing="fc2/weight_dq",
        origin="fc2/weight_dq",
        explanation="fc2_weight is [28,12] and fc2_scale has 12 values, one for each column, but the node "
        "says axis=0, which is 28 long. Set axis=1, as in fc1. No feed can work.",
        says=("fc2_scale", number(12), number(28), r"(?i)axis\W{0,3}(to |of )?-?1\b"),
        never_says=(TRACING, r"embedding\.shape"),
    ),
    Case(
        name="qlinearconv-output-per-channel",
        build=output_per_channel,
        title="A quantizer gave an activation one zero point for each channel",
        source="https://github.com/microsoft/onnxruntime/issues/24518",
        exporter="onnx.parser",
        kind="shape-mismatch",
        runtime="run-error",
        failing="stem/Conv_quant",
        origin="stem/Conv_quant",
        explanation="stem_out_scale and stem_out_zero_point have 6 values, and QLinearConv takes one of each "
        "for its result. The kernel's 6 scales are allowed. Quantize activations per tensor. In the report "
        "the QLinearConv is made by the runtime's optimizer.",
        says=("stem_out_(zero_point|scale)", number(6), r"(?i)scalar|per.tensor|single|one value"),
        never_says=(TRACING, r"image\.shape", r"(?i)\bpack"),
    ),
]
