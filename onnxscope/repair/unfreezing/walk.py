"""Find the frozen sizes: follow every axis through the run at the export's size."""

from collections.abc import Callable, Hashable, Mapping

from onnxscope.inputs.resizing import Axis, free_axes
from onnxscope.repair.unfreezing.factors import Factor, Reading, Size, Spot, fixed
from onnxscope.repair.unfreezing.flow import Flow
from onnxscope.repair.unfreezing.inference import inferred
from onnxscope.repair.unfreezing.items import follow_numbers
from onnxscope.repair.unfreezing.operators import RULES
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace


def walk(
    trace: Trace, freed: Mapping[Axis, str], picks: Mapping[Hashable, int], count: Callable[[int], None]
) -> Flow:
    """A constant that is tied to a size brings that size to other nodes, so passes go on until none is."""
    tied: dict[Spot, Size] = {}
    while True:
        flow, before = Flow(trace, picks, tied), len(tied)
        _start(flow, freed)
        count(len(trace.steps))
        for step in main_steps(trace):
            _follow(flow, step)
        if len(tied) == before:
            return flow


def main_steps(trace: Trace) -> list[Step]:
    return [step for step in trace.steps if step.frame is trace.root and not step.spec.is_constant]


def _start(flow: Flow, freed: Mapping[Axis, str]) -> None:
    feeds = flow.trace.feeds.values
    free = free_axes(flow.trace.model, feeds)
    for name, feed in feeds.items():
        flow.computed[name], flow.axes[name] = frozenset(), []
        for at, size in enumerate(getattr(feed, "shape", ())):
            axis = Axis(name, at)
            reading = Reading(name, "axis", at, frozenset([freed[axis]] if axis in freed else []))
            flow.axes[name].append((Factor(size, reading),) if axis in freed or axis in free else fixed(size))


def _follow(flow: Flow, step: Step) -> None:
    first = next((result for result in step.results if result), None)
    rule = RULES.get(step.spec.kind)
    axes = rule(flow, step, first) if rule and first and first.is_tensor else None
    for result, sizes in zip(step.results, inferred(flow, step) if axes is None else [axes], strict=True):
        if result:
            flow.axes[result.name] = sizes
    follow_numbers(flow, step)
