"""The ways back from a differing output, on each side, as far as the last tensors that agree."""

from collections.abc import Container, Iterable

from onnxscope.base.walks import reached
from onnxscope.comparing.eager.operations import Made, Operation
from onnxscope.comparing.eager.tape import Tape
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Step, Value

_COPYING = {"clone", "contiguous", "float", "half", "reshape", "to", "type", "type_as", "expand", "repeat"}


def unmatched_behind(ends: Iterable[Made], matched: Container[int]) -> list[Made]:
    """PyTorch's tensors that lead to these without passing one that the file has, in running order."""

    def unmatched(tensors: Iterable[Made]) -> list[Made]:
        return [made for made in tensors if made.operation and made.index not in matched]

    found = reached(
        unmatched(ends), lambda made: unmatched(made.operation.operands if made.operation else ())
    )
    return sorted(found, key=lambda made: made.index)


def vouched_for(tensors: list[Made], telling: Container[int]) -> set[int]:
    """The indices of the tensors from which one that agrees was computed."""
    found: set[int] = set()
    for made in reversed(tensors):
        if made.operation and (made.index in telling or made.index in found):
            found.update(operand.index for operand in made.operation.operands)
    return found


def feeds_behind(tape: Tape, ends: Iterable[Made | None]) -> set[str]:
    """The names of the feeds that these tensors were computed from, also by way of Python's numbers."""
    decided = [operand for call in tape.calls for each in call.decisions for operand in each.operands]
    starts = [*filter(None, ends), *decided]
    found = set(reached(starts, lambda made: made.operation.operands if made.operation else ()))
    return {name for name, made in tape.feeds if made in found}


def inputs_behind(ends: Iterable[Value | None]) -> set[str]:
    """The names of the file's inputs whose numbers these values were computed from."""
    return {value.name for value in reached(filter(None, ends), operands_of) if value.role == "input"}


def is_moved(made: Made) -> bool:
    return made.is_view or bool(made.operation and made.operation.name in _COPYING)


def operations_of(tensors: Iterable[Made]) -> list[Operation]:
    return list(dict.fromkeys(made.operation for made in tensors if made.operation))


def values_behind(ends: Iterable[Value], matched: Container[Content]) -> list[Value]:
    """The file's values that lead to these without passing one that PyTorch has, in the order of use."""
    used: dict[Value, int] = {}
    pending = [(value, value.at) for value in ends]
    while pending:
        value, at = pending.pop()
        if value.content in matched or value.role == "input":
            continue
        if value not in used:
            pending += [(operand, value.at) for operand in operands_of(value)]
        used[value] = min(at, used.get(value, at)) if value.is_literal else value.at
    return sorted(used, key=lambda value: (used[value], not value.is_literal))


def operands_of(value: Value) -> tuple[Value, ...]:
    """Those whose numbers it is made from."""
    if value.sources or value.step is None or value.step.op in ("Shape", "Size"):
        return value.sources
    return value.step.inputs


def steps_of(values: Iterable[Value]) -> list[Step]:
    """The steps that compute these, without the arithmetic on sizes if there are others."""
    made = [value for value in values if value.step and not value.is_literal and value.is_tensor]
    made = [value for value in made if value.step and value.step.op != "Identity"] or made
    data = [value for value in made if value.dtype.kind not in "iu" or value.content.count > 8]
    return list(dict.fromkeys(value.step for value in data or made if value.step))
