"""How the values of one trace follow from each other, across the borders of bodies too."""

from collections.abc import Iterable, Sequence

from onnxscope.base import tensors
from onnxscope.base.walks import reached
from onnxscope.model import passing
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

MOVING = passing.REARRANGING | passing.CASTING
_CONDITIONS = {"If": 1, "Loop": 2}  # how many of its first operands decide what runs


class Flow:
    """*Data* follows from the numbers of a feed. All else, one file may compute where another stores it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        given = (value for named in trace.named.values() for value in named if not value.step)
        made = (value for step in trace.steps for value in step.outputs)
        self.values = sorted((*given, *made), key=lambda value: (value.at, value.step is not None))
        self.data: set[Value] = set()
        self._readers: dict[Value, list[Step]] = {}
        self._next: dict[Value, list[Value]] = {}
        for value in self.values:
            for operand in operands(value):
                self._next.setdefault(operand, []).append(value)
            if self._is_data(value):
                self.data.add(value)
        for step in trace.steps:
            for operand in dict.fromkeys(map(plain, step.inputs)):
                self._readers.setdefault(operand, []).append(step)

    def _is_data(self, value: Value) -> bool:
        step = value.step
        if value.role == "counter" or (step and step.op in ("Shape", "Size")):
            return False
        is_source = value.role == "input" or bool(step and step.spec.is_random)
        return is_source or any(operand in self.data for operand in operands(value))

    def readers(self, value: Value) -> list[Step]:
        """Also those that read it under another name or in another float type."""
        return self._readers.get(plain(value), [])

    def following(self, value: Value) -> list[Value]:
        return self._next.get(value, [])

    def before(self, value: Value) -> list[Value]:
        return [operand for operand in operands(value) if operand in self.data]

    def uses(self, value: Value) -> set[str]:
        """The operators that compute with its numbers, however they are laid out by then."""
        moved = reached([value], lambda each: filter(is_moved, self.following(each)))
        results = (result for each in moved for result in self.following(each) if result in self.data)
        return {result.step.op for result in results if result.step and not is_moved(result)}


def operands(value: Value) -> Sequence[Value]:
    step = value.step
    if step is None:
        return value.sources
    if value.sources:
        conditions = step.operands[: _CONDITIONS.get(step.op, 0)]
        return (*value.sources, *filter(None, conditions), *step.related)
    return (*step.inputs, *step.related) if step.related else step.inputs


def is_copy(value: Value) -> bool:
    """Whether it is its first operand under another name, or in another float type."""
    step = value.step
    if value.sources or step is None:
        return value.role == "alias" and not (step and step.op in _CONDITIONS)
    if step.op in passing.CASTING:
        return has_floats(value) and has_floats(step.inputs[0])
    return step.op == "Identity" or (step.op == "Dropout" and not (step.spec.is_random or value.slot))


def is_moved(value: Value) -> bool:
    """Whether it has the numbers of its first operand."""
    return value.role == "alias" or is_copy(value) or bool(value.step and value.step.op in MOVING)


def plain(value: Value) -> Value:
    while is_copy(value):
        value = operands(value)[0]
    return value


def unmoved(value: Value) -> Value:
    while is_moved(value):
        value = operands(value)[0]
    return value


def has_floats(value: Value) -> bool:
    return value.is_tensor and tensors.is_float(value.content.element)


def has_numbers(value: Value) -> bool:
    return value.is_tensor and (has_floats(value) or value.dtype.kind in "iub")


def iterations(value: Value | Step) -> list[int]:
    return [frame.iteration for frame in value.frame.chain if frame.iteration is not None]


def steps_of(values: Iterable[Value]) -> list[Step]:
    """The nodes that computed them, in order. The step of an If or a Loop only hands results on."""
    found = {value.step for value in values if value.step and not value.sources}
    return sorted(found, key=lambda step: step.index)
