"""Each spelling means what its node means: on the CPU, with random attributes, and at any free size."""

import numpy as np
import onnx
import pytest

from onnxscope.base.limits import Limits
from onnxscope.model.edit import edited
from onnxscope.model.load import load
from onnxscope.repair.additions import Additions
from onnxscope.repair.respelling.bench import inferred_dims
from onnxscope.repair.respelling.proposal import spellings
from onnxscope.repair.respelling.writer import Operand, Writer
from tests.support.models import model, session


def one_node(op, arrays, dims, opset=19, outputs=("y",), **attributes):
    domain, _, op = op.rpartition("::")
    names = [f"x{at}" for at in range(len(arrays))]
    elements = [onnx.helper.np_dtype_to_tensor_dtype(array.dtype) for array in arrays]
    shapes = [dims, *(array.shape for array in arrays[1:])]
    proto = model("g () => () {}", opset, ', "com.microsoft" : 1')
    proto.graph.node.append(onnx.helper.make_node(op, names, outputs, "N", domain=domain, **attributes))
    proto.graph.input.extend(map(onnx.helper.make_tensor_value_info, names, elements, shapes))
    for name in filter(None, outputs):
        proto.graph.output.add(name=name)
    return proto, list(map(Operand, elements, map(tuple, shapes)))


def held(proto, operands, runs, tolerance=1e-4):
    """The names of the spellings, each of which has given the node's results in every run."""
    loaded, original, names = load(proto, Limits()), session(proto, stepwise=True), []
    for spelling in spellings(Writer(loaded.nodes[0], operands, Additions(loaded))):
        changed = session(edited(loaded, [spelling.edit], Limits()).proto, stepwise=True)
        for arrays in runs:
            feeds = {f"x{at}": array for at, array in enumerate(arrays)}
            about = f"{spelling.how}: {onnx.printer.to_text(proto.graph)} at {arrays[0].shape}"
            for ours, theirs in zip(changed.run(None, feeds), original.run(None, feeds), strict=True):
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=about, strict=True)
        names.append(spelling.how)
    return names


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_windows_hold_at_every_free_size(op):
    rng, seen = np.random.default_rng(0), set()
    for _ in range(60):
        rank, mode = rng.integers(1, 3), rng.choice(["NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"])
        kernel = rng.integers(1, 5, rank)
        attributes = {"strides": rng.integers(1, 4, rank).tolist(), "auto_pad": str(mode)}
        if op == "MaxPool" and "SAME" in mode:  # the CPU refuses a longer stride
            attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
        if mode == "NOTSET":
            attributes["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
            attributes["dilations"] = rng.integers(1, 3, rank).tolist()
        if "Pool" in op:
            attributes |= {
                "kernel_shape": kernel.tolist(),
                "ceil_mode": int(rng.random() < 0.6 and "SAME" not in mode),
            }
        if op == "AveragePool":
            attributes["count_include_pad"] = int(rng.integers(2))
        weights = [rng.standard_normal((2, 2, *kernel), "f")] * ("Conv" in op)
        is_free = rng.random() < 0.6
        sizes = rng.integers(8, 15, (5 if is_free else 1, rank)).tolist()
        runs = [[rng.standard_normal((1, 2, *size), "f") - 1, *weights] for size in sizes]
        dims = [1, 2, *([None] * rank if is_free else sizes[0])]
        seen.update(held(*one_node(op, runs[0], dims, **attributes), runs))
    assert "with explicit pads in place of auto_pad" in seen
    assert ("with a Pad before it in place of auto_pad" in seen) == (op != "ConvTranspose")
    assert ("with explicit pads in place of ceil_mode" in seen) == ("Pool" in op)
    assert any("kernel_shape" in how for how in seen) == ("Conv" in op)


SKIP = "com.microsoft::Skip"
NORMS = [
    ("LayerNormalization", 17, [(6,), (6,)], {"outputs": ("y", "mean", "inverse")}),
    ("LayerNormalization", 18, [(6,)], {"epsilon": 0.1}),
    ("LayerNormalization", 18, [(4, 6)], {"axis": 1}),
    ("RMSNormalization", 23, [(6,)], {}),
    ("SimplifiedLayerNormalization", 17, [(4, 6)], {"axis": -2, "epsilon": 0.01}),
    (f"{SKIP}LayerNormalization", 17, [(1, 4, 6), (6,), (6,), (6,)], {"outputs": ("y", "", "", "sum")}),
    (f"{SKIP}SimplifiedLayerNormalization", 18, [(1, 4, 6), (6,), (6,)], {"epsilon": 0.1}),
    ("InstanceNormalization", 13, [(4,), (4,)], {}),
    ("GroupNormalization", 21, [(4,), (4,)], {"num_groups": 2}),
    ("BatchNormalization", 15, [(4,)] * 4, {"epsilon": 0.1}),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("f", 1e-4), ("e", 1e-2)])
@pytest.mark.parametrize(("op", "opset", "shapes", "attributes"), NORMS)
def test_a_normalization_holds_as_plain_nodes(op, opset, shapes, attributes, dtype, tolerance):
    rng = np.random.default_rng(1)
    others = [rng.uniform(0.5, 2, shape).astype(dtype) for shape in shapes]
    runs = [[rng.normal(1, 2, (batch, 4, 6)).astype(dtype), *others] for batch in (1, 3)]
    assert (
        held(*one_node(op, runs[0], [None, 4, 6], opset, **attributes), runs, tolerance)[0]
        == "as plain nodes"
    )


@pytest.mark.parametrize(
    ("op", "dtype", "count", "attributes", "how"),
    [
        ("HardSwish", "f", 1, {}, "as the nodes by which ONNX defines it"),
        ("Elu", "f", 1, {"alpha": 0.3}, "as the nodes by which ONNX defines it"),
        ("LeakyRelu", "f", 1, {}, "with alpha written out"),
        ("Gelu", "f", 1, {"approximate": "tanh"}, "as the nodes by which ONNX defines it"),
        ("Softmax", "f", 1, {"axis": 0}, "as the nodes by which ONNX defines it"),
        ("Max", "d", 3, {}, "in float32"),
        ("Less", "l", 2, {}, "in int32"),
        ("Mul", "l", 2, {}, "in int32"),
    ],
)
def test_the_schema_gives_further_spellings(op, dtype, count, attributes, how):
    runs = [list(np.random.default_rng(2).normal(0, 4, (count, 3, 5)).astype(dtype))]
    assert how in held(*one_node(op, runs[0], [None, 5], 20, **attributes), runs)


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("shapes", [(4, 4), (4, (4, 1)), ((1, 3, 4), 4), (4, (2, 1, 4, 3)), ((1, 4), 4)])
def test_a_vector_multiplies_as_a_matrix(shapes, opset):
    arrays = [np.random.default_rng(3).standard_normal(shape, "f") for shape in shapes]
    made = one_node("MatMul", arrays, [None] * arrays[0].ndim, opset)
    assert held(*made, [arrays]) == ["with a matrix in place of each vector"]


@pytest.mark.parametrize(
    ("base", "exponent", "fits"), [("f", "i", 1), ("d", "l", 1), ("f", "d", 0), ("i", "f", 0)]
)
def test_an_exponent_is_cast_only_to_a_float_that_holds_it(base, exponent, fits):
    arrays = [np.array([-2, 3, 4], base), np.array([3, 0, 2], exponent)]
    assert sum("exponent" in how for how in held(*one_node("Pow", arrays, [None]), [arrays])) == fits


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("given", [np.float32([2, 1.5]), np.int64([7, 3])])
def test_a_resize_holds_without_axes(given, mode):
    rng = np.random.default_rng(4)
    runs = [[rng.standard_normal((batch, 2, 4, 5), "f"), given] for batch in (1, 3)]
    proto, (image, last) = one_node("Resize", runs[0], [None, 2, 4, 5], axes=[3, 2], mode=mode)
    gap = 1 if given.dtype == np.float32 else 2
    proto.graph.node[0].input[:] = ["x0", *[""] * gap, "x1"]
    assert held(proto, [image, *[None] * gap, last], runs)[0].endswith("for every axis in place of axes")


def test_a_size_is_fixed_only_if_the_inputs_fix_it():
    text = "g (float[1,2,h,8] x) => (float[1,2,8,8] y) <float[1,2,8,8] a> { a = Relu(x) y = Neg(a) }"
    dims = inferred_dims(load(model(text), Limits()))
    assert dims["a"] == dims["y"] == (1, 2, "h", 8)
