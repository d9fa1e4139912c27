"""How large each value truly is, read off runs of the model with everything in float32."""

from collections.abc import Iterable

from onnxscope.comparing.measure import MASKED
from onnxscope.diagnosis import numerics
from onnxscope.model.widening import Site
from onnxscope.repair.widening.sites import Sites
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_SMALLEST_NORMAL = 2.0**-14
_KEEPS_STEEPNESS = ("ReduceMean", "ReduceSum", "Add", "Mul", "Div", "Cast")


class Magnitudes:
    """The largest finite size of each value, over all iterations and all the runs."""

    def __init__(self, sites: Sites, traces: Iterable[Trace]) -> None:
        self.whole: dict[Site, float] = {}
        self.unmasked: dict[Site, float] = {}  # a mask's "minus a lot" may as well be -inf, and is left out
        self.tiny: set[Site] = set()  # values that would lose digits in float16, and be scaled up again
        self.steep: set[Site] = set()  # squares and the like, which grow faster than what they are made of
        for trace in traces:
            self._read(sites, trace)

    def sizes(self, with_masks: bool) -> dict[Site, float]:
        return self.whole if with_masks else self.unmasked

    def _read(self, sites: Sites, trace: Trace) -> None:
        masks: dict[Content, float] = {}  # each with its size apart from the mask
        values = (value for values in trace.named.values() for value in values)
        for value in sorted(values, key=lambda value: value.at):
            if not numerics.holds_floats(value):
                continue
            site, size = sites.of(value), _size(trace, value)
            if value.content not in masks and (rest := _beside_mask(trace, value, masks)) is not None:
                masks[value.content] = rest
            self.whole[site] = max(self.whole.get(site, 0), size)
            self.unmasked[site] = max(self.unmasked.get(site, 0), masks.get(value.content, size))
            if 0 < size < _SMALLEST_NORMAL or _is_tiny_inverse(trace, value):
                self.tiny.add(site)
            if (step := value.step) and (_is_steep(trace, step) or self._stays_steep(sites, step)):
                self.steep.add(site)

    def _stays_steep(self, sites: Sites, step: Step) -> bool:
        """A sum of squares is a square, and so is one that a single number scales or shifts."""
        if step.op not in _KEEPS_STEEPNESS:
            return False
        data = step.inputs[:1] if step.op == "Div" else step.inputs
        others = [v for v in step.inputs if numerics.holds_floats(v) and sites.of(v) not in self.steep]
        return any(sites.of(v) in self.steep for v in data) and all(v.content.count == 1 for v in others)


def _is_steep(trace: Trace, step: Step) -> bool:
    if step.op == "Pow":
        return (trace.summary(step.inputs[1]).low or 0) > 1
    return step.op in ("Exp", "ReduceSumSquare") or (step.op == "Mul" and step.inputs[0] is step.inputs[1])


def _size(trace: Trace, value: Value) -> float:
    summary = trace.summary(value)
    return max(abs(summary.low or 0), abs(summary.high or 0))


def _beside_mask(trace: Trace, value: Value, masks: dict[Content, float]) -> float | None:
    """The size of what a mask was laid over. None if the value has no mask in it."""
    summary = trace.summary(value)
    if (summary.low or 0) > MASKED:
        return None
    high = max(summary.high or 0, 0)
    sources = value.sources or (value.step.inputs if value.step else ())
    floats = [source for source in sources if numerics.holds_floats(source)]
    if not floats:
        return None if high else 0
    if not any(source.content in masks for source in floats):
        return None
    return max(high, *(masks.get(source.content, _size(trace, source)) for source in floats))


def _is_tiny_inverse(trace: Trace, value: Value) -> bool:
    """Such as 1 / deviation, of which one row can be tiny while the others are not."""
    step = value.step
    if not step or not 0 < (trace.summary(value).low or 0) < _SMALLEST_NORMAL:
        return False
    if step.op == "Pow":
        return (trace.summary(step.inputs[1]).high or 0) < 0
    return step.op == "Reciprocal" or (step.op == "Div" and step.inputs[0].content.count == 1)
