"""What a repair may look at and have run, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.tensors import Array
from onnxscope.comparing.kinds import Reference
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues
from onnxscope.model.edit import Edit


@dataclass(frozen=True)
class References:
    """What the user has given beside the model and its inputs."""

    good: FeedValues | None = None
    expected: dict[str, Array] | None = None  # outputs, by name
    reference: Reference | None = None

    def for_report(self, report: Report) -> "References":
        """With the outputs that the reference has given on that report's feeds."""
        agreement = report.evidence.agreement
        return replace(self, expected=agreement.expected) if agreement and agreement.expected else self


NO_REFERENCES = References()


class Workshop(Protocol):
    """Each method raises OutOfTriesError once no further run may be made."""

    @property
    def report(self) -> Report: ...

    def outputs(self, edits: Sequence[Edit], feeds: FeedValues, optimized: bool = True) -> list[Any] | None:
        """Make a plain run of the edited model. None means that it fails."""

    def examine(self, feeds: FeedValues) -> Report:
        """Step through the model on other feeds, make a plain run, and diagnose."""

    def examined(self, edits: Sequence[Edit], feeds: FeedValues | None = None) -> Report:
        """The same for the edited model, on the given feeds or on others."""

    def working_inputs(self) -> FeedValues | None:
        """Search for feeds near the given ones that work."""

    def checkpoint(self) -> None:
        """Run nothing, but end work that has run out of time."""


class DeclinedError(OnnxscopeError):
    """The repair fits the fault, and cannot be made. The text says why."""
