"""What the search needs to know of a fault: what decides it, and which knobs turn that."""

import operator
from functools import cached_property

import numpy as np

from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues
from onnxscope.operators.requirements import Conflict
from onnxscope.operators.terms import Ref
from onnxscope.trials.knobs import Knob, Knobs, decoder_knobs

_MOST_KNOBS = 8


class Fault:
    """A finding, and the numbers in the feeds that it depends on."""

    def __init__(self, report: Report, finding: Finding) -> None:
        self.evidence, self.finding = report.evidence, finding
        self.provenance, self.trace = report.evidence.provenance, report.evidence.trace
        self.step = finding.symptom.step if finding.symptom else None
        self.feeds: FeedValues = self.trace.feeds.values
        self.all_knobs = Knobs(self.trace.model, self.feeds, squares=finding.rule != "odd-size")
        self.decoder_knobs = decoder_knobs(self.trace.model, self.feeds)

    @cached_property
    def conflict(self) -> Conflict | None:
        return next(iter(self.evidence.conflicts(self.step)), None) if self.step else None

    @cached_property
    def deciding(self) -> list[Ref]:
        """The axes, elements and data of the feeds that the fault depends on."""
        step, refs = self.step, list(self.finding.roots)
        has_sides = self.conflict is not None and self.conflict.kind != "rank"
        if step and step.failure and (has_sides or not refs):
            refs += self.evidence.involved(step)
        return self.provenance.feeds_behind(refs)

    @cached_property
    def depends_on_data(self) -> bool:
        """Whether the fault goes through the data, so that a size which works here may not always."""
        return self._counted is None and any(self._is_data(ref) for ref in self.deciding)

    @property
    def needs_one_size(self) -> bool:
        """Whether a size must equal a constant, and not only stay within a bound."""
        conflict = self.conflict
        if not (
            conflict and conflict.right and conflict.holds is operator.eq and conflict.kind == "mismatch"
        ):
            return False
        sides = [self.provenance.feeds_behind(side.sources) for side in (conflict.left, conflict.right)]
        is_fixed = any(all(map(self.provenance.is_fixed, feeds)) for feeds in sides)
        return is_fixed and self.finding.rule != "clamped-slice"

    @cached_property
    def _counted(self) -> Ref | None:
        """The axis of a feed along which the indices count up, as positions do."""
        conflict = self.conflict
        if not (conflict and conflict.kind == "index" and conflict.left.ref):
            return None
        indices = conflict.left.ref.value
        for at in reversed(range(len(indices.shape))):
            length = self.provenance.root(Ref("axis", indices, at))
            if length.value.role == "input" and length.kind == "axis" and indices.shape[at] > 2:
                rows = np.moveaxis(self.provenance.read(indices), at, 0).reshape(indices.shape[at], -1)
                if (np.diff(rows.max(axis=1)) == 1).all():
                    return length
        return None

    def _is_data(self, ref: Ref) -> bool:
        """A mask of 0 and 1 is not: what it says is a length."""
        array = self.feeds.get(ref.value.name)
        if ref.kind == "axis" or not isinstance(array, np.ndarray):
            return False
        if array.dtype.kind in "iub":
            return ref.kind == "data" and not np.isin(array, (0, 1)).all()
        return ref.kind == "data" or array.dtype.kind == "O"

    def is_float(self, name: str) -> bool:
        array = self.feeds.get(name)
        return isinstance(array, np.ndarray) and array.dtype.kind == "f"

    @cached_property
    def knobs(self) -> list[Knob]:
        """The likeliest first: each deciding number's simplest knob before any number's second."""
        order = sorted(self.deciding, key=lambda ref: (ref.kind == "axis", ref.kind == "axis" and not ref.at))
        order = [self._counted] if self._counted else order
        choices = [knobs for ref in order[:64] if (knobs := self.all_knobs.turning(ref))]
        if not choices:
            names = {ref.value.name for ref in self.deciding} or set(self.finding.inputs)
            axes = [axis for axis in reversed(self.all_knobs.free) if axis.feed in names]
            choices = [list(self.all_knobs.sizing(axis)) for axis in axes]
        ranked = [knob for rank in range(7) for knobs in choices for knob in knobs[rank : rank + 1]]
        return [*self.decoder_knobs, *dict.fromkeys(ranked)][:_MOST_KNOBS]
