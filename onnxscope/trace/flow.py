"""Which step made a value, and which steps read it."""

from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace


def producer(value: Value) -> Step | None:
    """None for a feed or a weight. An input of a body was made by whatever was passed to it."""
    while value.step is None and value.sources and value.role != "counter":
        value = value.sources[0]
    return value.step


def consumers(trace: Trace, value: Value) -> list[Step]:
    """The steps that read this very value, also from inside a body, in the order in which they ran."""
    return [step for step in trace.steps[max(value.at, 0) :] if value in step.operands]
