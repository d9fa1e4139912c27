"""Normalizations as plain nodes. They subtract the mean before they square, which keeps the digits.

A square is a Mul, because the runtime's optimizer would fuse the usual Pow into the same kernel again.
"""

from collections.abc import Sequence

from onnx import TensorProto

from onnxscope.repair.respelling.writer import Spell, Writer

_HOW = "as plain nodes"
_SCALE_FOR_EACH_CHANNEL = 21  # before this opset, GroupNormalization has one for each group


class _Norm:
    """It computes in float32 at least, as the kernels do."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._own = writer, writer.operand(0).element
        self.element = self._own if self._own == TensorProto.DOUBLE else TensorProto.FLOAT
        self.rank = len(writer.operand(0).dims)

    def input(self, slot: int) -> str:
        name = self._writer.input(slot)
        if name and self._writer.operand(slot).element != self.element:
            return self._writer.add("Cast", name, to=self.element)
        return name

    def centred(self, value: str, axes: Sequence[int]) -> tuple[str, str]:
        mean = self._writer.mean(value, axes)
        return self._writer.add("Sub", value, mean), mean

    def spread(self, value: str, axes: Sequence[int], epsilon: float = 1e-5) -> str:
        return self.root(self._writer.mean(self._writer.add("Mul", value, value), axes), epsilon)

    def root(self, variance: str, epsilon: float = 1e-5) -> str:
        writer = self._writer
        small = writer.constant(writer.node.attribute("epsilon", epsilon), self.element)
        return writer.add("Sqrt", writer.add("Add", variance, small))

    def standard(self, value: str, axes: Sequence[int]) -> str:
        centred, _ = self.centred(value, axes)
        return self._writer.add("Div", centred, self.spread(centred, axes))

    def along_channels(self, slot: int, rank: int = 0) -> str:
        shape = self._writer.constant([-1] + [1] * ((rank or self.rank) - 2))
        return self._writer.add("Reshape", self.input(slot), shape)

    def scaled(self, value: str, scale: str, bias: str) -> str:
        value = self._writer.add("Mul", value, scale)
        return self._writer.add("Add", value, bias) if bias else value

    def give(self, value: str, slot: int = 0, element: int = 0) -> str:
        if result := self._writer.output(slot):
            if (element := element or self._own) == self.element:
                self._writer.add("Identity", value, result=result)
            else:
                self._writer.add("Cast", value, result=result, to=element)
        return _HOW


def _last_axes(writer: Writer, rank: int) -> range:
    return range(writer.node.attribute("axis", -1) % rank - rank, 0)


def layer(writer: Writer) -> str:
    norm = _Norm(writer)
    axes, stash = _last_axes(writer, norm.rank), writer.node.attribute("stash_type", TensorProto.FLOAT)
    centred, mean = norm.centred(norm.input(0), axes)
    spread = norm.spread(centred, axes)
    norm.give(mean, 1, stash)
    if writer.output(2):
        norm.give(writer.add("Reciprocal", spread), 2, stash)
    return norm.give(norm.scaled(writer.add("Div", centred, spread), norm.input(1), norm.input(2)))


def root_mean_square(writer: Writer) -> str:
    norm = _Norm(writer)
    value = norm.input(0)
    spread = norm.spread(value, _last_axes(writer, norm.rank))
    if writer.output(1):
        norm.give(writer.add("Reciprocal", spread), 1, TensorProto.FLOAT)
    scaled = norm.scaled(writer.add("Div", value, spread), norm.input(1), "")
    return norm.give(scaled, 0, writer.operand(1).element)


def skip(writer: Writer) -> str:
    if writer.output(1) or writer.output(2):  # they are for training, and kernels leave them unset
        return ""
    norm, is_simplified = _Norm(writer), "Simplified" in writer.node.op
    total = writer.add("Add", norm.input(0), norm.input(1))
    if bias := norm.input(3 if is_simplified else 4):
        total = writer.add("Add", total, bias)
    norm.give(total, 3)
    value = total if is_simplified else norm.centred(total, [-1])[0]
    value = writer.add("Div", value, norm.spread(value, [-1], 1e-12))
    return norm.give(norm.scaled(value, norm.input(2), "" if is_simplified else norm.input(3)))


def instance(writer: Writer) -> str:
    norm = _Norm(writer)
    value = norm.standard(norm.input(0), range(2, norm.rank))
    return norm.give(norm.scaled(value, norm.along_channels(1), norm.along_channels(2)))


def group(writer: Writer) -> str:
    norm, add = _Norm(writer), writer.add
    groups = add("Reshape", norm.input(0), writer.constant([0, writer.node.attribute("num_groups", 1), -1]))
    value, shape = norm.standard(groups, [2]), add("Shape", writer.input(0))
    if writer.node.opset < _SCALE_FOR_EACH_CHANNEL:
        scaled = norm.scaled(value, norm.along_channels(1, 3), norm.along_channels(2, 3))
        return norm.give(add("Reshape", scaled, shape))
    return norm.give(
        norm.scaled(add("Reshape", value, shape), norm.along_channels(1), norm.along_channels(2))
    )


def batch(writer: Writer) -> str:
    if (
        any(writer.outputs[1:])
        or writer.node.attribute("training_mode")
        or not writer.node.attribute("spatial", 1)
    ):
        return ""
    norm = _Norm(writer)
    scale, bias, mean, variance = map(norm.along_channels, range(1, 5))
    value = writer.add("Div", writer.add("Sub", norm.input(0), mean), norm.root(variance))
    return norm.give(norm.scaled(value, scale, bias))


SPELLINGS: dict[str, tuple[Spell, ...]] = {
    "LayerNormalization": (layer,),
    "RMSNormalization": (root_mean_square,),
    "SimplifiedLayerNormalization": (root_mean_square,),
    "com.microsoft::SkipLayerNormalization": (skip,),
    "com.microsoft::SkipSimplifiedLayerNormalization": (skip,),
    "InstanceNormalization": (instance,),
    "GroupNormalization": (group,),
    "BatchNormalization": (batch,),
}
