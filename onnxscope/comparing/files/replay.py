"""Put a value of the other file in place of ours, and run the steps that follow from it."""

import heapq
from collections.abc import Iterator
from dataclasses import replace

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.comparing.files.flow import Flow
from onnxscope.engine.stepper import stepper_of
from onnxscope.runtime.failure import RefusedError
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Step, Value


class Replay:
    def __init__(self, flow: Flow) -> None:
        self._flow, self._trace, self._stepper = flow, flow.trace, stepper_of(flow.trace)
        self._places = {value: at for at, value in enumerate(flow.values)}

    def after(self, value: Value, array: Array) -> Iterator[tuple[Value, Content]]:
        """The value itself, and then in order each tensor that changes with it, as long as it is asked."""
        new = {value: Content.of(array.astype(tensors.dtype_of(value.content.element), copy=False))}
        waiting, lost = [self._places[value]], set[Value]()
        queued = set(waiting)
        while waiting:
            current = self._flow.values[heapq.heappop(waiting)]
            if current not in new and not self._make(current, new, lost):
                lost.add(current)
                continue
            if current.is_tensor:
                yield current, new[current]
            for place in {self._places[each] for each in self._flow.following(current)} - queued:
                queued.add(place)
                heapq.heappush(waiting, place)

    def _make(self, value: Value, new: dict[Value, Content], lost: set[Value]) -> bool:
        """False if it cannot be computed. A body is followed only along the way that the trace took."""
        if value.sources or not value.step:
            is_passed = value.role == "alias" and value.sources[0] in new
            new.update({value: new[value.sources[0]]} if is_passed else {})
        elif lost.isdisjoint(value.step.inputs):
            new.update(self._run(value.step, new))
        return value in new

    def _run(self, step: Step, new: dict[Value, Content]) -> dict[Value, Content]:
        read = (*step.inputs, *step.related)
        given = [replace(each, content=new.get(each, each.content)) for each in read]
        try:
            results, _ = self._stepper.run(self._trace.model, step.spec, given)
        except RefusedError:
            return {}
        return {value: content for value, (_, content) in zip(step.outputs, results, strict=False)}
