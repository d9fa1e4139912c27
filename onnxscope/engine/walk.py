"""What the interpreter, the control flow and the lookahead share."""

from collections.abc import Callable, Generator
from typing import Protocol, TypeVar

from onnx import TensorProto

from onnxscope.engine.store import Store
from onnxscope.model.graph import Graph
from onnxscope.runtime.process import StoppedError
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Frame, Step, Value

T = TypeVar("T")
Walk = Generator[None, None, T]  # work that can pause at each yield
Scope = dict[str, Value]

_TRUE = {shape: Content("tensor", TensorProto.BOOL, shape, b"\x01") for shape in ((), (1,))}


class Walker(Protocol):
    """What an If, a Loop, a Scan or a call needs of the interpreter."""

    store: Store
    steps: list[Step]

    def run_body(self, frame: Frame, given: list[Value], outer: Scope) -> Walk[list[Value | None]]:
        """Record a run of a body, and return its outputs."""


def retry_after_interrupt(work: Callable[[], T]) -> Walk[T]:
    """Pause if an interrupt stops the worker, and do the work again when the recording goes on."""
    while True:
        try:
            return work()
        except StoppedError:
            yield


def loop_counters(body: Graph, iteration: int) -> tuple[Content, Content]:
    """The first two inputs of a Loop's body: the iteration, and a condition that holds."""
    count, going = ((1,) if len(declared.dims or ()) == 1 else () for declared in body.inputs[:2])
    return Content("tensor", TensorProto.INT64, count, iteration.to_bytes(8, "little")), _TRUE[going]
