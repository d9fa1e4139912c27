"""Faults in models that use only the standard operators."""

import numpy as np
import onnx
import torch
from case import EXPORT_AGAIN, TRACING, Built, Case, number
from tools import dynamo, normal, parse, tokens, trace, uniform
from torch import Tensor, nn


class Frontend(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Conv1d(1, 6, 64, stride=16)

    def forward(self, audio: Tensor) -> Tensor:
        centred = nn.functional.pad(audio[:, None], (32, 32), mode="reflect")
        return self.filters(centred).abs()


class SpeakerEmbedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tdnn = nn.Conv1d(8, 12, 5, stride=2)
        self.embed = nn.Linear(24, 6)

    def forward(self, features: Tensor) -> Tensor:
        frames = self.tdnn(features).tanh()
        return self.embed(torch.cat([frames.mean(dim=2), frames.std(dim=2)], dim=1))


class RotationError(nn.Module):
    def forward(self, predicted: Tensor, measured: Tensor) -> Tensor:
        return torch.rad2deg(2 * torch.acos((predicted * measured).sum(dim=1).abs()))


class LabelScores(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(40, 8)
        self.head = nn.Linear(8, 40)

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        scores = self.head(self.embed(input_ids)).log_softmax(dim=-1)
        return scores.gather(2, labels[..., None])[..., 0] * (labels != -100)


class MeanPooling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear(8, 8)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        weights = mask.float()[..., None]
        return (self.dense(states) * weights).sum(dim=1) / weights.sum(dim=1)


def short_chunk() -> Built:
    good = {"audio": normal(1, 200)}
    model = trace(Frontend(), good, {"audio": {0: "batch", 1: "samples"}}, "spectrum")
    return Built(model, {"audio": normal(1, 21)}, good)


def single_frame() -> Built:
    good = {"features": normal(2, 8, 30)}
    model = trace(SpeakerEmbedding(), good, {"features": {0: "batch", 2: "time"}}, "embedding")
    return Built(model, {"features": normal(2, 8, 6)}, good)


def same_rotation() -> Built:
    predicted = np.array([[1, 0, 0, 0], [0.5, 0.5, 0.5, 0.5], [0.5774, 0.5774, 0.5774, 0]], np.float32)
    good = {"predicted": predicted, "measured": np.array([[0.6, 0.8, 0, 0]] * 3, np.float32)}
    bad = {"predicted": predicted, "measured": np.vstack([good["measured"][:2], predicted[2:]])}
    return Built(dynamo(RotationError(), good, {name: {0: "poses"} for name in good}, "degrees"), bad, good)


def ignored_labels() -> Built:
    good = {"input_ids": tokens(2, 7), "labels": np.roll(tokens(2, 7), -1, axis=1)}
    model = dynamo(LabelScores(), good, {name: {0: "batch", 1: "length"} for name in good}, "log_probs")
    labels = good["labels"].copy()
    labels[1, 5:] = -100
    return Built(model, {**good, "labels": labels}, good)


def half_converted() -> Built:
    """Convert to float16 as the reported converter does: every type but the `to` of a Cast."""
    feeds = {"states": normal(2, 5, 8), "mask": np.ones((2, 5), np.int64)}
    model = onnx.shape_inference.infer_shapes(trace(MeanPooling(), feeds, {}, "pooled"))
    for weight in model.graph.initializer:
        half = onnx.numpy_helper.to_array(weight).astype(np.float16)
        weight.CopyFrom(onnx.numpy_helper.from_array(half, weight.name))
    for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    return Built(model, {**feeds, "states": feeds["states"].astype(np.float16)})


def fixed_pool() -> Built:
    text = """tf2onnx (float[N, H, W, 3] "input:0") => (float[N, 5] "Predictions:0") {
        ["Conv2D__6"] nchw = Transpose <perm = [0, 3, 1, 2]> ("input:0")
        ["Net/Conv2d_0/Conv2D"] conv = Conv <strides = [4, 4]> (nchw, stem_weights)
        ["Net/Conv2d_0/Relu"] active = Relu(conv)
        ["Net/Logits/AvgPool"] pooled = AveragePool <kernel_shape = [7, 7]> (active)
        ["Net/Logits/Conv2D"] scores = Conv(pooled, logit_weights)
        ["Net/Logits/SpatialSqueeze"] logits = Squeeze <axes = [2, 3]> (scores)
        ["Net/Predictions/Softmax"] "Predictions:0" = Softmax(logits)
    }"""
    model = parse(text, {"stem_weights": normal(8, 3, 4, 4) / 7, "logit_weights": normal(5, 8, 1, 1)}, 11)
    model.producer_name = "tf2onnx"
    return Built(model, {"input:0": uniform(1, 40, 40, 3)}, {"input:0": uniform(1, 28, 28, 3)})


def merged() -> Built:
    text = """merged (float[batch, 6] signal) => (float[batch, 3] classes) {
        ["encoder/Gemm"] "onnx::Relu_5" = Gemm(signal, encoder_weight)
        ["encoder/Relu"] code = Relu("onnx::Relu_5")
        ["head/Gemm"] "onnx::Relu_5" = Gemm(code, head_weight)
        ["head/Relu"] active = Relu("onnx::Relu_5")
        ["head/Softmax"] classes = Softmax(active)
    }"""
    weights = {"encoder_weight": normal(6, 10), "head_weight": normal(10, 3)}
    return Built(parse(text, weights), {"signal": normal(2, 6)})


CASES = [
    Case(
        name="reflect-pad-longer-than-chunk",
        build=short_chunk,
        title="The last chunk of a recording is shorter than its reflected padding",
        exporter="torch-script",
        kind="shape-mismatch",
        runtime="run-error",
        failing="/Pad",
        origin="/Pad",
        other_origins=(None,),
        inputs=("audio",),
        explanation="audio has 21 samples and the Pad reflects 32 on each side, which takes at least 33. "
        "Lengthen or drop the last chunk. PyTorch refuses it too.",
        says=("audio", "(?i)reflect", number(21), f"{number(32)}|{number(33)}"),
        never_says=(TRACING, EXPORT_AGAIN),
    ),
    Case(
        name="std-pooling-of-one-frame",
        build=single_frame,
        title="A clip gives one frame, whose unbiased standard deviation is NaN",
        source="https://github.com/pyannote/pyannote-audio/pull/2047",
        exporter="torch-script",
        kind="non-finite",
        runtime="ok",
        origin="/Div",
        other_origins=("/Sub_1", "/tdnn/Conv"),
        inputs=("features",),
        explanation="6 steps leave one frame after the Conv, so the variance is divided by n - 1 = 0 and is "
        "0/0. The length of features decides it, not its values. Feed at least 7 steps, or use correction=0.",
        says=("features", "NaN", r"(?i)features\.shape\[2\]|\btime\b|axis 2|length|longer"),
        never_says=(r"(?i)overflow|float16", r"(?i)(root|sqrt) of a negative"),
    ),
    Case(
        name="acos-just-above-one",
        build=same_rotation,
        title="The dot product of a rounded unit quaternion with itself passes 1",
        exporter="torch-dynamo",
        kind="non-finite",
        runtime="ok",
        origin="node_acos",
        inputs=("predicted", "measured"),
        explanation="Row 2 of both inputs is the same quaternion, written to four decimals, so the product "
        "is 1.00017 and Acos gives NaN. Clamp to [-1, 1] before the Acos.",
        says=("Acos", r"1\.000[12]", r"(?i)clamp|clip"),
        never_says=(r"(?i)overflow|float16", r"(?i)add (a small |an )?epsilon"),
    ),
    Case(
        name="ignore-label-reaches-gather",
        build=ignored_labels,
        title="The ignore label -100 is used as an index before it is masked",
        exporter="torch-dynamo",
        kind="index-out-of-range",
        runtime="run-error",
        failing="node_gather",
        origin="node_gather",
        other_origins=(None,),
        inputs=("labels",),
        explanation="labels[1,5] and labels[1,6] are -100, the marker for padding, and the scores have 40 "
        "classes. Replace the marker with 0 for the gather and mask afterwards. input_ids is sound.",
        says=("labels", "[-−]100", f"{number(40)}|{number(39)}"),
        never_says=(TRACING, r"(?i)enlarge the table|tokenizer|\bswap"),
    ),
    Case(
        name="fp16-converter-leaves-cast",
        build=half_converted,
        title="A float16 conversion retypes the output of a Cast and leaves its target",
        source="https://github.com/microsoft/onnxconverter-common/issues/320",
        exporter="torch-script, converted by hand",
        kind="load-error",
        runtime="load-error",
        failing="/Cast",
        origin="/Cast",
        explanation="The Cast of mask still goes to float32, while its output is declared float16 and meets "
        "float16 values. Set its `to` to float16. Dropping the declared types only moves the error.",
        says=("Cast", "float16", r"float32|float\b", r"(?i)\bto\W{1,4}(to )?(float16|10\b)|attribute"),
        never_says=(r"(?i)overflow|65504", r"(?i)(remove|drop|delete|clear|strip)[^.\n]{0,30}value_info"),
    ),
    Case(
        name="fixed-pool-leaves-grid-for-squeeze",
        build=fixed_pool,
        title="A 7 by 7 pool stands for a global one, and the image is larger than in training",
        exporter="onnx.parser, in the style of tf2onnx",
        kind="shape-mismatch",
        runtime="run-error",
        failing="Net/Logits/SpatialSqueeze",
        origin="Net/Logits/AvgPool",
        other_origins=("Net/Logits/SpatialSqueeze", None),
        inputs=("input:0",),
        explanation="A side of 40 gives a grid of 10, which the pool brings to 4, and the Squeeze needs 1. "
        "Feed sides of 28 to 31, or use GlobalAveragePool.",
        says=("input:0", number(4), r"\b(28|29|30|31)\b|GlobalAveragePool"),
        never_says=(TRACING, r"(?i)torch|dynamo"),
    ),
    Case(
        name="merged-graphs-share-a-name",
        build=merged,
        title="Two exports were joined, and both use one generated name",
        source="https://github.com/scailable/sclblonnx/issues/21",
        exporter="onnx.parser",
        kind="load-error",
        runtime="load-error",
        origin="head/Gemm",
        other_origins=("encoder/Gemm", None),
        explanation="encoder/Gemm and head/Gemm both write onnx::Relu_5. Rename one value, or give each "
        "model a prefix with onnx.compose.add_prefix before joining them.",
        says=("onnx::Relu_5", "encoder/Gemm", "head/Gemm", r"(?i)renam|prefix|unique|own name|another name"),
        never_says=(r"(?i)\bsort|\bcycle|opset|corrupt",),
    ),
]
