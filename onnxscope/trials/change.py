"""One thing to try, and what its run has shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onnxscope.base.tensors import Shape
from onnxscope.diagnosis.report import Report
from onnxscope.engine.record import Recorder
from onnxscope.inputs.resizing import FeedValues
from onnxscope.model.edit import Edit
from onnxscope.model.graph import Model
from onnxscope.trace.content import Outcome

# How closely a run is looked at, from the cheapest on. The first three are plain runs, of which come back the
# outputs' shapes, their summaries, or the outputs themselves. A report takes stepping and a diagnosis too.
Look = Literal["shapes", "outcome", "outputs", "report"]


@dataclass(frozen=True, eq=False)
class Change:
    """What differs from the run that is examined."""

    edits: Sequence[Edit] = ()
    feeds: FeedValues | None = None
    level: str = "default"  # of the runtime's optimizations
    model: Model | None = None  # what the edits apply to, if not the examined model
    text: str = ""  # as an instruction
    disabled: tuple[str, ...] = ()  # passes of the runtime's optimizer


@dataclass(frozen=True, eq=False)
class Observation:
    """Only the runner makes one. It holds as much as was looked at."""

    change: Change
    outcome: Outcome
    outputs: dict[str, Any] = field(default_factory=dict)  # by name; empty if the run fails
    stepped: tuple[Recorder, Report] | None = None

    @property
    def runs(self) -> bool:
        return not self.outcome.failed

    @property
    def shapes(self) -> list[Shape]:
        return [output.shape for output in self.outcome.outputs]

    @property
    def report(self) -> Report:
        assert self.stepped
        return self.stepped[1]
