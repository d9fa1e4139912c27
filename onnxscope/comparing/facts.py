"""What a node was given where another runtime fails or differs: its attributes and its operands."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx import AttributeProto, helper

from onnxscope.base import tensors, words
from onnxscope.base.summary import Summary
from onnxscope.model.graph import text
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_PLAIN = (
    AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS,
    AttributeProto.STRING, AttributeProto.STRINGS,
)  # fmt: skip
_MOST_SHOWN = 8  # attributes, operands, and the numbers of either


class Operand(NamedTuple):
    value: Value
    summary: Summary
    numbers: list[Any] | None  # of a few integers, such as a shape or some axes

    def __str__(self) -> str:
        low, high, nan, *infinite = self.summary
        parts = [f"{self.value.name} {self.value.label}"]
        if self.numbers:
            parts.append(f"= {_written(self.numbers if self.value.shape else self.numbers[0])}")
        elif low is not None and high is not None:
            parts.append(f"all {_written(low)}" if low == high else f"from {words.span(low, high)}")
        if odd := [f"{count:,} {what}" for count, what in ((nan, "NaN"), (sum(infinite), "Inf")) if count]:
            parts.append(f"with {words.listing(odd)}")
        return " ".join(parts)

    def to_dict(self) -> dict[str, Any]:
        value = self.value
        known = {"name": value.name, "type": tensors.type_label(value.type), "shape": list(value.shape)}
        return known | self.summary._asdict()


@dataclass(frozen=True)
class Facts:
    attributes: dict[str, Any]  # as the file writes them, without tensors and graphs
    operands: tuple[Operand, ...]

    @staticmethod
    def of(trace: Trace, step: Step) -> "Facts":
        plain = (each for each in step.spec.proto.attribute if each.type in _PLAIN and not each.ref_attr_name)
        attributes = {text(each.name): _plain(helper.get_attribute_value(each)) for each in plain}
        return Facts(attributes, tuple(_operand(trace, value) for value in step.inputs))

    def lines(self) -> list[str]:
        attributes = [f"{name} = {_written(value)}" for name, value in self.attributes.items()]
        lists = {"attributes": attributes, "operands": list(map(str, self.operands))}
        return [f"{name}: {'; '.join(_cut(items))}" for name, items in lists.items() if items]

    def to_dict(self) -> dict[str, Any]:
        return {"attributes": self.attributes, "operands": [each.to_dict() for each in self.operands]}


def _operand(trace: Trace, value: Value) -> Operand:
    is_few = value.is_tensor and value.content.count <= _MOST_SHOWN and value.dtype.kind in "iu"
    return Operand(value, trace.summary(value), trace.read(value).ravel().tolist() if is_few else None)


def _plain(value: Any) -> Any:
    """As JSON holds it."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(f"{value:.7g}") if value - value == 0 else str(value)
    return text(value) if isinstance(value, bytes) else value


def _written(value: Any) -> str:
    if isinstance(value, list):
        return words.brackets(_cut([_written(item) for item in value]))
    return words.shorten(value, 60) if isinstance(value, str) else words.number(value)


def _cut(items: list[str]) -> list[str]:
    return [*items[:_MOST_SHOWN], f"… {len(items) - _MOST_SHOWN:,} more"] if items[_MOST_SHOWN:] else items
