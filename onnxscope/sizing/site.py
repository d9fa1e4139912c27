"""What a symbolic rule sees of a node, and the tables that rules are entered in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscope.model.graph import Node
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.ledger import DATA_DECIDES, CannotTellError, Ledger
from onnxscope.sizing.symbolic import Dims, Symbolic


@dataclass(slots=True)
class Site:
    node: Node
    operands: Sequence[Symbolic | None]  # by position, with None for one that is left out
    ledger: Ledger

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attribute(name, default)

    def has(self, slot: int) -> bool:
        return slot < len(self.operands) and self.operands[slot] is not None

    def operand(self, slot: int) -> Symbolic:
        found = self.operands[slot] if slot < len(self.operands) else None
        if found is None:
            raise CannotTellError(f"its operand {slot} is missing")
        return found

    @property
    def given(self) -> list[Symbolic]:
        return [operand for operand in self.operands if operand]

    def dims(self, slot: int) -> Dims:
        dims = self.operand(slot).dims
        if dims is None:
            raise CannotTellError("the shape of an operand is not known")
        return dims

    def numbers(self, slot: int, attribute: str = "") -> list[Size]:
        """The elements of an operand, or the attribute that held them in older opsets."""
        if (given := self.attribute(attribute) if attribute else None) is not None:
            return given if isinstance(given, list) else [given]
        numbers = self.operand(slot).numbers() if self.has(slot) else []
        if numbers is None:
            raise CannotTellError(DATA_DECIDES)
        return numbers

    def integers(self, slot: int, attribute: str = "") -> list[int]:
        return [self.ledger.pin(number) for number in self.numbers(slot, attribute)]

    def axis(self, axis: int, rank: int) -> int:
        """An axis counted from the front."""
        self.ledger.require(rank, ">=", axis + 1 if axis >= 0 else -axis)
        return axis % max(rank, 1)


# One shape for all results, or a list with one for each.
ShapeRule = Callable[[Site], Dims | list[Dims]]
# It fills in the `items` or the `bounds` of results that have their shapes.
NumberRule = Callable[[Site, list[Symbolic]], None]
# It makes whole results, for sequences.
WholeRule = Callable[[Site], Symbolic]

SHAPES: dict[str, ShapeRule] = {}
ITEMS: dict[str, NumberRule] = {}
BOUNDS: dict[str, NumberRule] = {}
WHOLE: dict[str, WholeRule] = {}
