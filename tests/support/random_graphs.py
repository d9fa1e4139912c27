"""Random graphs that are valid by construction: each node is chosen to suit its operand's shape."""

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper


def _ints(*numbers):
    return np.array(numbers, np.int64)


def _options(shape, random):
    """Operators that take this shape: name, further operands, attributes and the resulting shape."""
    rank, axis = len(shape), int(random.integers(len(shape)))
    size, order = shape[axis], random.permutation(rank).tolist()
    start, end, step = (
        *random.integers(-size - 2, size + 3, 2).tolist(),
        int(random.choice([1, 1, 2, 3, -1, -2])),
    )
    start = (
        max(start, -size) if step < 0 else start
    )  # ONNX and NumPy differ on a backward start before the axis
    pads, repeats = random.integers(0, 3, 2 * rank), random.integers(1, 3, rank)
    weights = random.normal(size=(shape[-1], 5)).astype(np.float32)

    def with_axis(length):
        return (*shape[:axis], length, *shape[axis + 1 :])

    yield str(random.choice(["Relu", "Tanh", "Sigmoid", "Erf", "Softmax"])), [], {}, shape
    yield (
        str(random.choice(["Add", "Mul", "Max"])),
        [random.normal(size=shape[axis:]).astype(np.float32)],
        {},
        shape,
    )
    yield "MatMul", [weights], {}, (*shape[:-1], 5)
    yield "Transpose", [], {"perm": order}, tuple(shape[at] for at in order)
    yield "ReduceMean", [_ints(axis)], {}, with_axis(1)
    yield "Gather", [random.integers(-size, size, 3)], {"axis": axis}, with_axis(3)
    yield "Pad", [pads], {}, tuple((pads[:rank] + pads[rank:] + shape).tolist())
    yield "Tile", [repeats], {}, tuple((repeats * shape).tolist())
    yield "Reshape", [_ints(0, -1, 1)], {}, (shape[0], int(np.prod(shape[1:])), 1)
    if length := len(range(size)[start:end:step]):
        yield "Slice", [_ints(start), _ints(end), _ints(axis), _ints(step)], {}, with_axis(length)
    if rank == 3 and shape[2] >= 3:
        stride = int(random.integers(1, 3))
        kernel = random.normal(size=(4, shape[1], 3)).astype(np.float32)
        yield "Conv", [kernel], {"strides": [stride]}, (shape[0], 4, (shape[2] - 3) // stride + 1)


def random_graph(seed, nodes=14):
    """A model whose every value is an output, and its feeds."""
    random = np.random.default_rng(seed)
    shapes = {"x": tuple(random.integers(1, 12, 3).tolist())}
    graph = helper.make_graph(
        [], "g", [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["a", "b", "c"])], []
    )
    for at in range(nodes):
        source = str(random.choice([name for name, shape in shapes.items() if np.prod(shape) < 20_000][-3:]))
        options = list(_options(shapes[source], random))
        op, operands, attributes, shapes[f"v{at}"] = options[random.integers(len(options))]
        names = [f"w{at}_{slot}" for slot in range(len(operands))]
        twins = [name for name, shape in shapes.items() if shape == shapes[source] and name != f"v{at}"]
        if op in ("Add", "Mul") and twins[0] != source:
            names, operands = twins[:1], []
        graph.initializer.extend(map(numpy_helper.from_array, operands, names))
        graph.node.append(helper.make_node(op, [source, *names], [f"v{at}"], f"n{at}", **attributes))
        graph.output.append(ValueInfoProto(name=f"v{at}"))
    feeds = {"x": random.normal(size=shapes["x"]).astype(np.float32)}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), feeds
