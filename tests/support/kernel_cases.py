"""A sound node for each quantized, fused and classical operator, and the nodes that differ by one slip."""

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Case:
    kind: str
    operands: list
    attributes: dict = field(default_factory=dict)
    others: dict = field(default_factory=dict)  # other values to try for attributes
    fixed: tuple = ()  # operands that stay as they are, because the kernel reads them unchecked
    outputs: int = 1
    change: str = "as it is"


def _near(shape):
    """Shapes with an axis longer, shorter, added or left out."""
    found = [(*shape, 1), (1, *shape), (*shape, 2), shape[1:]]
    for axis, size in enumerate(shape):
        found += [(*shape[:axis], other, *shape[axis + 1 :]) for other in (size + 1, size - 1) if other]
    return [other for other in dict.fromkeys(found) if other != shape]


def variants(case):
    for slot, given in enumerate(case.operands):
        if given is None or slot in case.fixed:
            continue
        for shape in _near(given.shape):
            operands = [*case.operands[:slot], np.resize(given, shape), *case.operands[slot + 1 :]]
            yield replace(case, operands=operands, change=f"operand {slot} {given.shape} as {shape}")
    for name, values in case.others.items():
        for value in values:
            yield replace(case, attributes=case.attributes | {name: value}, change=f"{name} = {value}")


def f(*shape):
    return np.ones(shape, np.float32)


def u(*shape):
    return np.ones(shape, np.uint8)


def i(*shape):
    return np.ones(shape, np.int32)


MS, ML = "com.microsoft::", "ai.onnx.ml::"
ONE = [f(), u()]  # a scale and a zero point for a whole tensor
BITS = {"K": 48, "N": 5, "bits": 4, "block_size": 16}
OTHER_BITS = {"K": [32, 40], "N": [4], "bits": [2, 3, 8], "block_size": [8, 24, 32, 512]}
SWIGLU = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1}
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
TREE = {
    "nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [2, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "n_targets": 1,
    "target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "target_weights": [1.0, 2.0],
}  # fmt: skip
CASES = [
    Case(MS + "MatMulNBits", [f(2, 48), u(5, 3, 8), f(5, 3), u(5, 2), None, f(5)], BITS, OTHER_BITS),
    Case(MS + "MatMulNBits", [f(2, 3, 48), u(5, 3, 8), f(15), f(15), i(48)], BITS),
    Case(MS + "MatMulBnb4", [f(2, 32), u(64), f(8)], {"K": 32, "N": 4, "block_size": 16, "quant_type": 1}),
    Case(
        MS + "GatherBlockQuantized",
        [u(6, 24), i(2, 3), f(6, 3), u(6, 2)],
        {"block_size": 16},
        {"bits": [2, 3, 8], "block_size": [8, 24, 32], "gather_axis": [1, 2], "quantize_axis": [0, -1]},
    ),
    Case("QuantizeLinear", [f(2, 3), *ONE], {}, {"block_size": [2], "axis": [5]}),
    Case("QuantizeLinear", [f(2, 3, 4), f(3), u(3)], {}, {"axis": [0, -2, 3], "block_size": [2]}),
    Case("DequantizeLinear", [u(2, 5), f(2, 3), u(2, 3)], {"block_size": 2}, {"block_size": [0, 3]}),
    Case(MS + "DequantizeLinear", [u(2, 3), f(2), u(2)], {"axis": 0}, {"axis": [1]}),
    Case("QLinearMatMul", [u(2, 3), *ONE, u(3, 4), f(4), u(4), *ONE]),
    Case("MatMulInteger", [u(2, 2, 3), u(2, 3, 4), u(), u(2, 1, 4)]),
    Case(MS + "DynamicQuantizeMatMul", [f(2, 3), u(3, 4), f(4), u(4), f(4)]),
    Case(MS + "MatMulIntegerToFloat", [u(2, 3), u(3, 4), f(), f(4), u(), u(4), f(4)]),
    Case(MS + "QGemm", [u(2, 3), *ONE, u(4, 3), f(4), u(4), i(4), *ONE], {"transB": 1}, {"transB": [0]}),
    Case("QLinearConv", [u(1, 2, 5, 5), *ONE, u(4, 2, 3, 3), f(4), u(4), *ONE, i(4)], {}, {"group": [2]}),
    Case(MS + "QLinearConv", [u(1, 5, 6, 2), *ONE, u(4, 2, 3, 3), *ONE, *ONE], {"channels_last": 1}),
    Case("ConvInteger", [u(1, 2, 5, 5), u(4, 2, 3, 3), u()]),
    Case("Conv", [f(1, 4, 5), f(4, 2, 3), f(4)], {"group": 2}),
    Case(MS + "QLinearAdd", [u(2, 3), *ONE, u(3), *ONE, *ONE]),
    Case(MS + "QLinearMul", [u(2, 1), *ONE, u(2, 3), *ONE, *ONE]),
    Case(MS + "QLinearWhere", [u(2, 3) > 0, u(3), *ONE, u(2, 1), *ONE, *ONE], fixed=(2, 3, 5, 6, 7, 8)),
    Case(MS + "QLinearSigmoid", [u(2, 3), *ONE, *ONE]),
    Case(MS + "QLinearLeakyRelu", [u(2, 3), *ONE, *ONE]),
    Case(MS + "QLinearAveragePool", [u(1, 7, 6, 5), *ONE, *ONE], WINDOW, {"channels_last": [1]}),
    Case(MS + "QLinearGlobalAveragePool", [u(1, 4, 3), *ONE, *ONE], {}, {"channels_last": [1]}),
    Case(MS + "QLinearConcat", [*ONE, u(2, 3), *ONE, u(2, 4), *ONE], {"axis": 1}, fixed=(0, 1, 3, 4, 6, 7)),
    Case(MS + "BiasGelu", [f(2, 3), f(3)]),
    Case(MS + "FastGelu", [f(2, 2, 3), f(3)]),
    Case(MS + "SkipLayerNormalization", [f(2, 3, 4), f(2, 3, 4), f(4), f(4), f(4)]),
    Case(MS + "SkipSimplifiedLayerNormalization", [f(3, 4), f(3, 4), f(4), f(4)]),
    Case(
        MS + "EmbedLayerNormalization",
        [i(2, 3), i(2, 3), f(2, 4), f(3, 4), f(2, 4), f(4), f(4), i(2, 3)],
        outputs=2,
    ),
    Case(MS + "FusedMatMul", [f(2, 3, 4), f(2, 5, 4)], {"transB": 1}, {"transA": [1], "transB": [0]}),
    Case(MS + "FusedMatMul", [f(3, 2, 4), f(2, 4, 5)], {"transBatchA": 1}, {"transBatchB": [1]}),
    Case(MS + "FusedGemm", [f(2, 3), f(3, 4), f(4)], {"activation": "Relu"}, {"transA": [1]}),
    Case(MS + "FusedConv", [f(1, 2, 5, 5), f(4, 2, 3, 3), f(4), f(1, 4, 3, 3)], {"activation": "Relu"}),
    Case(MS + "MoE", [f(2, 3, 8), f(6, 4), f(4, 12, 8), f(4, 12), f(4, 8, 6), f(4, 8)], SWIGLU, {"k": [5]}),
    Case(MS + "MoE", [f(3, 8), f(3, 4), f(4, 6, 8), None, f(4, 8, 6)], {"k": 1}),
    Case(MS + "MoE", [f(3, 8), f(3, 4), f(4, 8, 6), None, f(4, 6, 8)], {"k": 1}, fixed=(0, 2, 4)),
    Case(
        MS + "QMoE",
        [f(3, 32), f(3, 4), u(4, 96, 16), f(4, 96), f(4, 96), u(4, 32, 24), f(4, 32), f(4, 32)],
        SWIGLU,
        {"k": [5], "expert_weight_bits": [5, 8]},
    ),
    Case(
        MS + "QMoE",
        [f(3, 32), f(3, 4), u(4, 96, 16), f(4, 96, 2), None, u(4, 32, 24), f(4, 32, 3)],
        SWIGLU | {"block_size": 16},
        {"block_size": [32]},
    ),
    Case(
        MS + "DynamicQuantizeLSTM",
        [f(5, 2, 3), u(1, 3, 16), u(1, 4, 16), None, None, f(1, 2, 4), f(1, 2, 4), None, *[f(1), u(1)] * 2],
        {"hidden_size": 4},
        fixed=(1, 2, 8, 9, 10, 11),
        outputs=3,
    ),
    Case(
        "GRU",
        [f(5, 2, 3), f(1, 12, 3), f(1, 12, 4), None, None, f(1, 2, 4)],
        {"hidden_size": 4},
        fixed=(1, 2),
    ),
    Case(
        MS + "QEmbedLayerNormalization",
        [i(2, 3), i(2, 3), u(2, 4), u(3, 4), u(2, 4), u(4), u(4), i(2, 3), *[f()] * 5, *[u()] * 5],
        fixed=tuple(range(8, 18)),
        outputs=2,
    ),
    Case(MS + "QLinearSoftmax", [u(2, 3), *ONE, *ONE], {"opset": 13}, {"axis": [0, 2]}, fixed=(1, 2, 3, 4)),
    Case(MS + "TransposeMatMul", [f(3, 2), f(3, 4)], {"transA": 1}),
    Case(MS + "MatMulInteger16", [np.ones((2, 3), np.int16), np.ones((3, 4), np.int16)]),
    Case(MS + "GatherND", [f(2, 3), i(4, 1)], fixed=(1,)),
    Case(MS + "GridSample", [f(2, 3, 4, 4), f(2, 5, 6, 2)], fixed=(0, 1)),
    Case(MS + "Range", [f(), f() * 5], fixed=(0, 1)),
    Case(MS + "MurmurHash3", [i(2, 3)], {"positive": 1}),
    Case(MS + "Trilu", [f(2, 3)], fixed=(0,)),
    Case(MS + "GatedAdd", [f(2, 3), f(2, 3), f(2, 1)], fixed=(0, 1, 2)),
    Case(MS + "GatedRMSNorm", [f(2, 4), f(4), f(2, 4)], fixed=(0, 1, 2)),
    Case(MS + "BranchwiseRMSNorm", [f(2, 2, 4)], {"num_branches": 2}, fixed=(0,)),
    Case(MS + "ScaledSiLU", [f(2, 3)]),
    Case(
        MS + "Tokenizer",
        [np.array(["a b", "c d e"], object)],
        {"mark": 0, "mincharnum": 1, "pad_value": "#", "separators": [" "]},
        fixed=(0,),
    ),
    Case(MS + "CDist", [f(2, 3), f(4, 3)], {"metric": "euclidean"}),
    Case(MS + "ExpandDims", [f(2, 3), i()], fixed=(1,)),
    Case(MS + "UnfoldTensor", [f(2, 5)], {"size": 5, "step": 2}, {"size": [2], "dim": [0]}),
    Case(MS + "CropAndResize", [f(2, 3, 4, 4), f(2, 4), i(2), i(2)], fixed=(0,)),
    Case(MS + "NhwcMaxPool", [u(1, 7, 6, 2)], WINDOW),
    Case(MS + "NGramRepeatBlock", [np.ones((2, 3), np.int64), f(2, 5)], {"ngram_size": 2}),
    Case(ML + "Scaler", [f(2, 3)], {"scale": [1.0] * 3, "offset": [0.0] * 3}),
    Case(ML + "Normalizer", [f(2, 3)], {"norm": "L1"}),
    Case(ML + "LinearRegressor", [f(2, 3)], {"coefficients": [1.0] * 6, "targets": 2}),
    Case(
        ML + "LinearClassifier",
        [f(2, 3)],
        {"coefficients": [1.0] * 6, "intercepts": [0.0] * 2, "classlabels_ints": [0, 1]},
        outputs=2,
    ),
    Case(
        ML + "SVMRegressor",
        [f(2, 3)],
        {"coefficients": [1.0] * 2, "n_supports": 2, "support_vectors": [1.0] * 6, "rho": [0.0]}
        | {"kernel_params": [1.0] * 3},
    ),
    Case(ML + "TreeEnsembleRegressor", [f(2, 3)], TREE),
    Case(ML + "ZipMap", [f(2, 3)], {"classlabels_int64s": [0, 1, 2]}),
    Case(ML + "OneHotEncoder", [f(2, 1)], {"cats_int64s": [0, 1], "zeros": 0}, {"cats_int64s": [[2]]}),
    Case(ML + "ArrayFeatureExtractor", [f(2, 2), np.ones(3, np.int64)]),
]
