"""Random graphs that compute with their sizes, and what an export that freezes those makes of them."""

import numpy as np
import onnx
import onnx.parser

from tests.support.models import session

FEATURES = 6
# Each stage turns a into b, both [batch, length, 6]. B and T are the sizes, and S is either of them.
STAGES = [
    "b = Tanh(a)",
    "b = MatMul(a, w)",
    "b = Mul(a, scale)",
    "n = Mul(B, T) s = Concat<axis=0>(n, six) f = Reshape(a, s) m = MatMul(f, w) "
    "t = Concat<axis=0>(B, T, six) b = Reshape(m, t)",
    "s = Concat<axis=0>(B, minus) f = Reshape(a, s) m = Softmax(f) t = Concat<axis=0>(minus, T, six) "
    "b = Reshape(m, t)",
    "s = Concat<axis=0>(B, T, two, three) f = Reshape(a, s) p = Transpose<perm=[0,1,3,2]>(f) "
    "t = Concat<axis=0>(B, minus, six) b = Reshape(p, t)",
    "s = Concat<axis=0>(B, one, six) e = Expand(row, s) b = Add(a, e)",
    # divisors
    "n = Cast<to=1>(S) b = Div(a, n)",
    "n = Cast<to=1>(S) r = Sqrt(n) b = Div(a, r)",
    "n = Cast<to=1>(S) r = Reciprocal(n) b = Mul(a, r)",
    "k = Add(S, one) n = Cast<to=1>(k) b = Div(a, n)",
    "k = Mul(B, T) n = Cast<to=1>(k) b = Div(a, n)",
    "k = Size(a) n = Cast<to=1>(k) b = Div(a, n)",
    "t = ReduceSum(a, AXIS) n = Cast<to=1>(S) m = Div(t, n) b = Sub(a, m)",
    # indices
    "i = Sub(S, one) g = Gather<axis=AT>(a, i) b = Add(a, g)",
    "i = Div(S, two) g = Gather<axis=AT>(a, i) b = Add(a, g)",
    "g = Gather<axis=AT>(a, zero) b = Add(a, g)",
    # bounds
    "b = Slice(a, zero, S, AXIS)",
    "i = Sub(S, one) l = Slice(a, i, S, AXIS) b = Add(a, l)",
    "l = Slice(a, zero, one, AXIS) b = Mul(a, l)",
    "i = Div(S, two) l = Slice(a, zero, i, AXIS) r = Slice(a, i, S, AXIS) b = Concat<axis=AT>(r, l)",
    # ranges
    "n = Squeeze(S) r = Range(first, n, step) b = Gather<axis=AT>(a, r)",
    "n = Squeeze(S) r = Range(first, n, step) c = Cast<to=1>(r) u = Unsqueeze(c, OTHERS) b = Add(a, u)",
    "n = Squeeze(S) r = Range(first, n, step) c = Cast<to=1>(r) k = Cos(c) u = Unsqueeze(k, OTHERS) "
    "b = Mul(a, u)",
]
ENDS = [
    "b = Identity(a)",
    "s = Concat<axis=0>(B, minus) b = Reshape(a, s)",
    "m = ReduceMax(a, one) s = Concat<axis=0>(one, B, six) b = Reshape(m, s)",
    "m = ReduceMax(a, one) s = Concat<axis=0>(B, one, six) b = Reshape(m, s)",
]
CONSTANTS = (
    "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, int64[1] six = {6}, "
    "int64[1] minus = {-1}, int64 first = {0}, int64 step = {1}, int64[2] last = {1, 2}, "
    "int64[2] outer = {0, 2}, float scale = {0.37}, float[1,1,6] row = {1, -2, 3, 0.5, 7, 4}"
)


def dynamic_graph(random):
    chosen = [STAGES[at] for at in random.choice(len(STAGES), random.integers(1, 4))]
    chosen.insert(
        random.integers(len(chosen) + 1), STAGES[random.integers(3, 6)]
    )  # so that most of them fail
    nodes = []
    for at, stage in enumerate([*chosen, ENDS[random.integers(len(ENDS))]]):
        axis = random.integers(2)
        words = {"S": "BT"[axis], "AXIS": ("zero", "one")[axis], "OTHERS": ("last", "outer")[axis]}
        words |= {"a": f"x{at}", "b": f"x{at + 1}"}
        for node in _parsed(stage.replace("=AT", f"={axis}")).node:
            for names in (node.input, node.output):
                names[:] = [
                    words.get(name) or (f"{name}_{at}" if _is_local(name) else name) for name in names
                ]
            nodes.append(node)
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18]>
        g (float[batch, length, 6] x0) => (float[] x{len(chosen) + 1}) <{CONSTANTS}> {{
        B = Shape<end=1>(x0) T = Shape<start=1, end=2>(x0) }}""")
    model.graph.node.extend(nodes)
    weights = random.normal(0, 0.5, (FEATURES, FEATURES)).astype("f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def _parsed(nodes):
    return onnx.parser.parse_graph(f"g () => () {{ {nodes} }}")


def _is_local(name):
    return len(name) == 1 and name not in "BTw"


def frozen(model, example, static_axes):
    """All that depends on sizes alone becomes a constant, with its value on the example."""
    known = {weight.name for weight in model.graph.initializer}
    folded = []
    for node in model.graph.node:
        if node.op_type in ("Shape", "Size") or known.issuperset(node.input):
            folded += node.output
            known.update(node.output)
    result, probe = onnx.ModelProto(), onnx.ModelProto()
    result.CopyFrom(model)
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in folded)
    output, *values = session(probe).run(None, {"x0": example})
    kept = [node for node in model.graph.node if node.output[0] not in folded]
    weights = [*model.graph.initializer, *map(onnx.numpy_helper.from_array, map(np.asarray, values), folded)]
    read = {name for node in kept for name in node.input}
    del result.graph.node[:], result.graph.initializer[:]
    result.graph.node.extend(kept)
    result.graph.initializer.extend(weight for weight in weights if weight.name in read)
    for axis in static_axes:
        result.graph.input[0].type.tensor_type.shape.dim[axis].dim_value = example.shape[axis]
    declared = onnx.helper.make_tensor_value_info(result.graph.output[0].name, 1, [None] * output.ndim)
    result.graph.output[0].CopyFrom(declared)
    return result


def random_case(seed):
    """The dynamic model, its frozen export, inputs of another size, and further ones along the same axes."""
    random = np.random.default_rng(seed)
    model = dynamic_graph(random)
    exported = [int(random.choice([1, 1, 2, 4])), int(random.choice([3, 4, 5, 6]))]
    changed = [(0,), (0,), (0,), (1,), (0, 1)][random.integers(5)]

    def inputs(axes):
        sizes = [int(random.choice([n for n in range(2, 9) if n != old])) for old in exported]
        shape = [sizes[at] if at in axes else old for at, old in enumerate(exported)]
        return random.normal(size=(*shape, FEATURES)).astype("f")

    export = frozen(model, inputs(()), [(0, 1), (0, 1), (1,), ()][random.integers(4)])
    given = inputs(changed)
    if random.random() < 0.2:
        given[:] = given[0]
    return model, export, given, inputs(changed)
