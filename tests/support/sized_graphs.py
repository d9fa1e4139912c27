"""Random graphs with free dimensions, which fit together at some sizes and not at others.

Only the last value is an output, so that ONNX Runtime's optimizer is free to rewrite them.
"""

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper


class Builder:
    """Each step takes a value with three axes, and gives one."""

    def __init__(self, seed):
        self.random, self.nodes, self.weights, self.values = np.random.default_rng(seed), [], [], ["x"]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def node(self, op, *operands, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{slot}" for slot in range(outputs)]
        inputs = [given if isinstance(given, str) else self.weight(given) for given in operands]
        self.nodes.append(helper.make_node(op, inputs, names, names[0].upper(), **attributes))
        return names[self.between(0, outputs - 1)]

    def weight(self, given):
        array = np.asarray(given)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def size(self, value, axis):
        """One axis as a scalar, often with some arithmetic."""
        size = self.node("Gather", self.node("Shape", value), axis)
        op = self.pick(None, None, None, "Add", "Sub", "Mul", "Div", "Mod", "Min", "Scale")
        if op == "Scale":
            scaled = self.node("Mul", self.node("Cast", size, to=TensorProto.FLOAT), self.pick(0.5, 0.7, 1.3))
            return self.node("Cast", self.node(self.pick("Floor", "Ceil"), scaled), to=TensorProto.INT64)
        return self.node(op, size, self.between(2, 5)) if op else size

    def listed(self, *entries):
        parts = [self.node("Unsqueeze", e, [0]) if isinstance(e, str) else [e] for e in entries]
        return self.node("Concat", *parts, axis=0)

    def other(self):
        return self.pick(*self.values)

    def window(self, width, is_pooling=False):
        attributes = {"strides": [self.between(1, 3)], "dilations": [self.pick(1, 1, 2)]}
        if self.random.random() < 0.25:
            return attributes | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        return attributes | {"pads": [self.between(0, width - is_pooling) for _ in range(2)]}


def conv(b, x):
    width = b.between(1, 4)
    return b.node("Conv", x, np.ones((2, 2, width)), **b.window(width))


def conv_transpose(b, x):
    width = b.between(1, 4)
    return b.node("ConvTranspose", x, np.ones((2, 2, width)), **b.window(width))


def pool(b, x):
    width, op = b.between(1, 4), b.pick("MaxPool", "AveragePool", "LpPool")
    return b.node(op, x, kernel_shape=[width], ceil_mode=b.between(0, 1), **b.window(width, is_pooling=True))


def sliced(b, x):
    start = b.pick(b.between(-6, 6), 0, -(2**63) + 1, 2**63 - 1, b.size(b.other(), 2))
    end = b.pick(b.between(-6, 12), 2**63 - 1, 2**63 - 1, -(2**63) + 1, b.size(b.other(), 2))
    return b.node(
        "Slice", x, b.listed(start), b.listed(end), [b.pick(2, 2, -1, 0)], [b.pick(1, 1, 1, 2, 3, -1, -2)]
    )


def pad(b, x):
    pads = b.listed(0, 0, b.between(-2, 3), 0, 0, b.pick(b.between(-2, 3), b.size(x, 2)))
    return b.node("Pad", x, pads, mode=b.pick("constant", "constant", "reflect", "edge", "wrap"))


def reshape(b, x):
    first = b.pick(0, -1, b.node("Gather", b.node("Shape", x), 0), b.size(b.other(), 0))
    last = b.pick(0, b.between(1, 6), b.size(b.other(), 2), *[-1, -1] * (first != -1))
    return b.node(
        "Reshape", x, b.listed(first, 2, last), allowzero=int(0 not in (first, last) and b.pick(0, 1))
    )


def broadcast(b, x):
    other = b.pick(b.other(), b.other(), np.ones((1, b.between(1, 8))))
    return b.node(b.pick("Add", "Mul", "Max", "Div", "PRelu"), x, other)


def expand(b, x):
    return b.node("Expand", x, b.listed(b.pick(1, b.size(b.other(), 0)), 1, b.pick(1, b.size(b.other(), 2))))


def matmul(b, x):
    scores = b.node("MatMul", b.node("Transpose", x, perm=[0, 2, 1]), b.other())
    return b.node("MatMul", b.other(), scores)


def gemm(b, x):
    width = b.between(1, 6)
    flat = b.node(
        "Gemm", b.node("Flatten", x), np.ones((2 * width, 6)), np.ones(b.pick((6,), (1, 6), (3, 1)))
    )
    return b.node("Reshape", flat, [-1, 2, 3])


def gather(b, x):
    return b.node("Gather", x, [b.between(-4, 4) for _ in range(2)], axis=b.pick(0, 2))


def positions(b, x):
    places = b.node("Range", b.pick(0, 0, 1, -2), b.size(b.other(), 2), b.pick(1, 1, 2))
    places = b.node("Add", places, b.between(-3, 2)) if b.pick(0, 1) else places
    return b.node("Gather", b.pick(x, np.ones((1, 2, 9))), places, axis=2)


def filled(b, x):
    return b.node("Add", x, b.node("ConstantOfShape", b.listed(b.size(b.other(), 2))))


def concat(b, x):
    return b.node("Concat", x, b.other(), axis=b.pick(0, 2))


def split(b, x):
    parts = b.between(2, 3)
    return b.node("Split", x, axis=2, num_outputs=parts, outputs=parts)


def resize(b, x):
    if b.pick(0, 1):
        return b.node("Resize", x, "", [1, 1, b.pick(2.0, 0.5, 0.7, 1.3)])
    return b.node("Resize", x, "", "", b.listed(b.size(x, 0), 2, b.size(b.other(), 2)))


def reduce(b, x):
    return b.node(b.pick("ReduceMean", "ReduceMax", "ReduceSum"), x, [b.pick(0, 2)])


def top_k(b, x):
    b.node("TopK", x, b.listed(b.pick(3, b.size(b.other(), 2))), outputs=2)
    return b.nodes[-1].output[0]


def tile(b, x):
    return b.node("Tile", x, b.listed(1, 1, b.pick(2, b.size("x", 0))))


def body(b, step, x, inputs=(), before=()):
    """A subgraph of one step. It reads the weights of the main graph."""
    outer = len(b.nodes)
    names = [b.node("Identity", name) for name in (*before, step(b, x))]
    nodes, b.nodes[outer:] = b.nodes[outer:], [NodeProto()] * (len(b.nodes) - outer)  # so names stay unique
    outputs = [ValueInfoProto(name=name) for name in names]
    return helper.make_graph(nodes, f"body{outer}", list(inputs), outputs)


def branch(b, x):
    size = b.size(x, b.pick(2, 2, 0))
    truth = b.node(b.pick("Less", "Equal", "Greater"), size, b.pick(1, 3, 8, 12, 2500))
    yes, no = (body(b, b.pick(sliced, pad, broadcast, concat, reshape, conv), x) for _ in range(2))
    return b.node("If", truth, then_branch=yes, else_branch=no)


def loop(b, x):
    trips = b.pick(b.between(1, 3), b.size(x, 0), b.node("Min", b.size(x, 2), b.between(3, 9)))
    count, going, carried = (f"{name}{len(b.nodes)}" for name in ("count", "going", "carried"))
    inputs = [
        helper.make_tensor_value_info(count, TensorProto.INT64, []),
        helper.make_tensor_value_info(going, TensorProto.BOOL, []),
        helper.make_tensor_value_info(carried, TensorProto.FLOAT, [None] * 3),
    ]
    step = b.pick(sliced, broadcast, conv, lambda b, old: b.node("Concat", old, x, axis=2))
    return b.node("Loop", trips, True, x, body=body(b, step, carried, inputs, [going]))


def reads(node):
    inner = (other for attribute in node.attribute for other in attribute.g.node)
    return set(node.input).union(*map(reads, inner))


STEPS = [conv, conv_transpose, pool, sliced, pad, reshape, broadcast, expand, matmul, gemm, gather]
STEPS += [positions, filled, concat, split, resize, reduce, top_k, tile]


def sized_graph(seed, steps):
    """A model of these steps, or of that many random ones, and feeds that it may refuse."""
    b = Builder(seed)
    for step in [b.pick(*STEPS) for _ in range(steps)] if isinstance(steps, int) else steps:
        b.values.append(step(b, b.values[-1]))
    needed, nodes = {b.values[-1]}, []
    for node in reversed(b.nodes):
        if needed & set(node.output):
            needed |= reads(node)
            nodes.insert(0, node)
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 2, "length"])
    weights = [weight for weight in b.weights if weight.name in needed]
    graph = helper.make_graph(nodes, "g", [given], [ValueInfoProto(name=b.values[-1])], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)
    return model, {"x": np.ones((b.between(1, 3), 2, b.between(4, 16)), np.float32)}
