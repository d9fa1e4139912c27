"""Build a decoder with 2.1 GB of random weights in external data, as an exporter with a fault leaves it."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx.parser

VOCABULARY, WIDTH, HIDDEN, HEADS, LAYERS = 151_936, 1024, 3072, 16, 16
TRACED_LENGTH = 7
_BLOCK = 2**22 + 1  # numbers; odd, so that no two rows of a weight are equal

_NORM = """
    {y}_square = Mul({x}, {x})
    {y}_mean = ReduceMean({y}_square, last)
    {y}_safe = Add({y}_mean, epsilon)
    {y}_root = Sqrt({y}_safe)
    {y} = Div({x}, {y}_root)"""
_HEADS = """
    @{part} = MatMul(@normed, @w{part})
    @{part}_split = Reshape(@{part}, split)
    @{part}_heads = Transpose<perm = {order}>(@{part}_split)"""
_LAYER = f"""
    {_NORM.format(x="{x}", y="@normed")}
    {_HEADS.format(part="q", order=[0, 2, 1, 3])}
    {_HEADS.format(part="k", order=[0, 2, 3, 1])}
    {_HEADS.format(part="v", order=[0, 2, 1, 3])}
    @scores = MatMul(@q_heads, @k_heads)
    @scaled = Mul(@scores, scale)
    @masked = Add(@scaled, causal)
    @attention = Softmax(@masked)
    @mixed = MatMul(@attention, @v_heads)
    @gathered = Transpose<perm = [0, 2, 1, 3]>(@mixed)
    @merged = Reshape(@gathered, merge)
    @projected = MatMul(@merged, @wo)
    @attended = Add({{x}}, @projected)
    {_NORM.format(x="@attended", y="@again")}
    @gate = MatMul(@again, @wgate)
    @open = Sigmoid(@gate)
    @swish = Mul(@gate, @open)
    @up = MatMul(@again, @wup)
    @gated = Mul(@swish, @up)
    @down = MatMul(@gated, @wdown)
    @out = Add(@attended, @down)"""
_LAYER_WEIGHTS = {
    **dict.fromkeys(("wq", "wk", "wv", "wo"), (WIDTH, WIDTH)),
    **dict.fromkeys(("wgate", "wup"), (WIDTH, HIDDEN)),
    "wdown": (HIDDEN, WIDTH),
}


def _graph(length: int = 0, epsilon: float = 1e-6, depth: int = LAYERS) -> onnx.ModelProto:
    """`length` stands in the Reshapes that merge the heads, where a 0 leaves it free."""
    states = ["embedded", *(f"layer{at}_out" for at in range(depth))]
    layers = "".join(_LAYER.format(x=states[at]).replace("@", f"layer{at}_") for at in range(depth))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        decoder (int64[1, length] input_ids) => (float[1, length, {VOCABULARY}] logits)
        <int64[1] last = {{-1}}, int64 one = {{1}}, float epsilon = {{{epsilon}}}, float scale = {{0.125}},
         int64[4] split = {{1, -1, {HEADS}, {WIDTH // HEADS}}}, int64[3] merge = {{1, {length}, {WIDTH}}}> {{
            embedded = Gather(embedding, input_ids)
            length = Shape<start = 1>(input_ids)
            square = Concat<axis = 0>(length, length)
            hidden = ConstantOfShape<value = float[1] {{-1e9}}>(square)
            causal = Trilu(hidden, one)
            {layers}
            {_NORM.format(x=states[-1], y="final")}
            logits = MatMul(final, head)
        }}""")
    for node in model.graph.node:
        node.name = f"/{node.output[0].replace('_', '/', 1)}/{node.op_type}"
    return model


def _write_weight(file: BinaryIO, name: str, shape: tuple[int, int], noise: Any) -> onnx.TensorProto:
    """Drawing 500 million numbers would take longer than the benchmark, so one block of them repeats."""
    tensor = onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT, dims=shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    count = shape[0] * shape[1]
    for key, value in {"location": Path(file.name).name, "offset": file.tell(), "length": count * 4}.items():
        tensor.external_data.add(key=key, value=str(value))
    block = np.roll(noise, file.tell() % _BLOCK)
    for start in range(0, count, _BLOCK):
        file.write(block[: count - start].data)
    return tensor


def build(folder: Path) -> None:
    """Write several models that share one file of weights."""
    shapes = {"embedding": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
    shapes |= {f"layer{at}_{name}": shape for at in range(LAYERS) for name, shape in _LAYER_WEIGHTS.items()}
    noise = np.random.default_rng(0).standard_normal(_BLOCK, np.float32) * 0.02
    with (folder / "weights.data").open("wb") as file:
        weights = [_write_weight(file, name, shape, noise) for name, shape in shapes.items()]
    models = {
        "sound": _graph(),
        "frozen": _graph(TRACED_LENGTH),
        "nan": _graph(epsilon=-1.0),
        "sound-short": _graph(depth=LAYERS // 2),  # these two would fit into a single file
        "frozen-short": _graph(TRACED_LENGTH, depth=LAYERS // 2),
    }
    for name, model in models.items():
        read = {operand for node in model.graph.node for operand in node.input}
        model.graph.initializer.extend(weight for weight in weights if weight.name in read)
        onnx.save(model, folder / f"{name}.onnx")
