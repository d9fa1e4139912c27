"""The record of one plain run of a whole model."""

from dataclasses import dataclass, field
from typing import Literal

from onnxscope.runtime.failure import Failure
from onnxscope.runtime.providers import ProviderUse
from onnxscope.trace.content import Content

# How a further plain run differs from the first: not at all, by getting bytes for a path, by having no
# dimension name that the feeds disagree on, by having no annotations, or by its level of optimization.
Rerun = Literal["again", "from-memory", "renamed", "unannotated", "none", "basic", "extended"]


@dataclass(frozen=True)
class Outcome:
    failure: Failure | None = None
    outputs: list[Content] = field(default_factory=list)  # each with its summary
    runtime: str = ""
    providers: ProviderUse = field(default_factory=ProviderUse)

    @property
    def failed(self) -> bool:
        return self.failure is not None

    @property
    def stage(self) -> str:
        return self.failure.stage if self.failure else ""

    @property
    def message(self) -> str:
        return self.failure.message if self.failure else ""

    @property
    def is_inconclusive(self) -> bool:
        return bool(self.failure and self.failure.is_inconclusive)

    @property
    def is_finite(self) -> bool:
        return all(content.summary is None or content.summary.finite for content in self.outputs)
