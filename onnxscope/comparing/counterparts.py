"""For `compare`: which value of the second run stands for one of the first."""

from dataclasses import replace
from typing import Any

from onnxscope.comparing.comparison import Comparison, Difference, Files, measured
from onnxscope.comparing.files.inquiry import Inquiry
from onnxscope.comparing.files.reference import tolerance_for
from onnxscope.comparing.measure import Allowance
from onnxscope.comparing.quantization.pieces import roundings_of
from onnxscope.comparing.quantization.ranking import ranking_for
from onnxscope.comparing.records import Departure
from onnxscope.engine.record import DEFAULT_MEMORY
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace


class InOneModel:
    """In two runs of one graph, a node stands for itself."""

    are_related = True

    def __init__(self, theirs: Trace) -> None:
        self._theirs = theirs
        self._steps = {(name, step.path): step for step in theirs.steps for name in step.spec.outputs if name}

    def step_for(self, step: Step) -> Step | None:
        return self._steps.get((next(filter(None, step.spec.outputs), ""), step.path))

    def value_for(self, value: Value) -> Value | None:
        step = value.step and self.step_for(value.step)
        return next((other for other in step.outputs if other.name == value.name), None) if step else None

    def is_laid_out_otherwise(self, value: Value) -> bool:
        return False

    def read(self, ours: Trace, value: Value, other: Value) -> tuple[Any, Any]:
        return ours.read(value), self._theirs.read(other)

    def completed(self, made: Comparison, entries: dict[Value, Difference]) -> Comparison:
        return made


class InTwoFiles:
    def __init__(self, ours: Trace, theirs: Trace, who: str, allowance: Allowance) -> None:
        self._ours, self._theirs = ours, theirs
        self._inquiry = Inquiry(ours, theirs, who, tolerance_for(ours, theirs), DEFAULT_MEMORY)
        self._links = links = self._inquiry.links
        differing = [
            value
            for value, other in links.outputs.items()
            if value.step
            and measured(value.step, value.name, ours.read(value), theirs.read(other), allowance).kind
            != "same"
        ]
        self._is_quantized = ranking_for(ours, theirs) is not None  # the ranking then says where it differs
        self._departure = self._inquiry.run([] if self._is_quantized else differing)

    @property
    def are_related(self) -> bool:
        """Any two files have inputs and outputs, which are paired if only by their order."""
        links, names = self._links, {value.name for value in self._theirs.results if value}
        inner = (value for value in links.found if value.step and value not in links.outputs)
        has_failed = bool(self._ours.failures or self._theirs.failures)
        return (
            has_failed
            or any(inner)
            or any(v.name in names or v.shape == o.shape for v, o in links.outputs.items())
        )

    def step_for(self, step: Step) -> Step | None:
        return self._inquiry.behind.step_for(step)

    def value_for(self, value: Value) -> Value | None:
        """A quantizer drops a Relu or a Clip, and gives its name to a value that only the rounding clips."""
        link, step = self._links.found.get(value), value.step
        other = link.other if link else None
        if step and step.op in ("Relu", "Clip") and other and other.step and other.step.op != step.op:
            for rounding in roundings_of(other.step.spec.graph, other.name):
                clipped = self._theirs.named.get(rounding.after, [])
                return next((each for each in clipped if each.frame is other.frame), other)
        return other

    def is_laid_out_otherwise(self, value: Value) -> bool:
        link = self._links.found[value]
        return value not in self._links.outputs and link.error < float("inf") and link.other.is_tensor

    def read(self, ours: Trace, value: Value, other: Value) -> tuple[Any, Any]:
        """Both, of which the links have most at hand."""
        link, array = self._links.found[value], self._links.read(value)
        return array, self._inquiry.laid_out(value, link.match) if link.other is other else self._theirs.read(
            other
        )

    def completed(self, made: Comparison, entries: dict[Value, Difference]) -> Comparison:
        outputs = {v.name: entries[v].kind == "same" for v in self._links.outputs if v in entries}
        files = Files(outputs, *self._inquiry.share)
        departure = self._departure or self._aside(made, entries)
        entry = entries.get(departure.pair.value) if departure else None
        if departure and entry and (run_alike(self._ours, self._theirs) or not departure.is_rounding):
            text = entry.message or f"{entry.value} {departure.pair.text}"
            origin = replace(
                entry, step=departure.step, message=text, kind=entry.kind if entry.message else "value"
            )
            files = replace(files, origin=origin, reasons=tuple(each.text for each in departure.reasons))
            if not (made.grave or departure.is_rounding):  # later nodes only pass its error on, or magnify it
                values = [replace(origin if e is entry else e, rewritten=e is entry) for e in made.values]
                made = replace(made, values=values)
        return replace(made, files=files)

    def _aside(self, made: Comparison, entries: dict[Value, Difference]) -> Departure | None:
        """What differs at the first difference, where that was not seen to reach an output."""
        first = next((value for value, entry in entries.items() if entry is made.first), None)
        if first is None or self._is_quantized or self._links.is_sound(first):
            return None
        return self._inquiry.at(first)


def run_alike(ours: Trace, theirs: Trace) -> bool:
    first, second = ((t.backend.runtime, t.backend.python, t.backend.providers) for t in (ours, theirs))
    return first == second
