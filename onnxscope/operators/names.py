"""The name by which a user knows a value."""

from onnxscope.model import passing
from onnxscope.trace.steps import Value


def known_name(value: Value) -> str:
    """The name of the input, weight or result whose elements a value holds in another arrangement."""
    while True:
        if value.role == "alias":
            value = value.sources[0]
        elif value.step and value.role == "result" and value.step.spec.kind in passing.REARRANGING:
            value = value.step.inputs[0]
        else:
            return value.name
