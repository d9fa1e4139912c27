"""Other spellings of nodes whose operands have a rare form, which a browser's kernel may not expect."""

from onnx import TensorProto

from onnxscope.base import tensors
from onnxscope.repair.respelling.writer import Spell, Writer

_AXES_AS_OPERAND = 13  # the opset from which Squeeze and Unsqueeze take them so


def _along(writer: Writer, op: str, value: str, axes: list[int], result: str = "") -> str:
    if writer.opset < _AXES_AS_OPERAND:
        return writer.add(op, value, result=result, axes=axes)
    return writer.add(op, value, writer.constant(axes), result=result)


def vectors_as_matrices(writer: Writer) -> str:
    """A vector on the left is a row, and one on the right a column."""
    left, right = (len(writer.operand(slot).dims) for slot in (0, 1))
    if 1 not in (left, right):
        return ""
    row = _along(writer, "Unsqueeze", writer.input(0), [0]) if left == 1 else writer.input(0)
    column = _along(writer, "Unsqueeze", writer.input(1), [1]) if right == 1 else writer.input(1)
    rank = max(left, right, 2)
    added = [axis for axis, own in ((rank - 2, left), (rank - 1, right)) if own == 1]
    _along(writer, "Squeeze", writer.again([row, column], [writer.name("product")]), added, writer.output(0))
    return "with a matrix in place of each vector"


def exponent_like_the_base(writer: Writer) -> str:
    base, exponent = (writer.operand(slot).element for slot in (0, 1))
    if base not in (TensorProto.FLOAT, TensorProto.DOUBLE) or exponent in (base, TensorProto.DOUBLE):
        return ""
    writer.again([writer.input(0), writer.add("Cast", writer.input(1), to=base)])
    return f"with its exponent in {tensors.dtype_of(base).name}"


def every_axis(writer: Writer) -> str:
    """The axes that a Resize leaves out get the scale 1, or the size that they have."""
    node, rank = writer.node, len(writer.operand(0).dims)
    axes = [axis % rank for axis in node.attribute("axes") or ()]
    is_stretched = node.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    if (
        not (axes and is_stretched)
        or node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    ):
        return ""
    slot = 3 if writer.input(3) else 2
    kept = (
        writer.add("Shape", writer.input(0)) if slot == 3 else writer.constant([1] * rank, TensorProto.FLOAT)
    )
    picks = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]
    full = writer.add(
        "Gather", writer.add("Concat", kept, writer.input(slot), axis=0), writer.constant(picks)
    )
    writer.again([writer.input(0), *[""] * (slot - 1), full], axes=None)
    return f"with {'sizes' if slot == 3 else 'scales'} for every axis in place of axes"


SPELLINGS: dict[str, tuple[Spell, ...]] = {
    "MatMul": (vectors_as_matrices,),
    "Pow": (exponent_like_the_base,),
    "Resize": (every_axis,),
}
