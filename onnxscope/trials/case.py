"""A report, with all that its tries may use: the runner, and what the user has given beside the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.tensors import Array
from onnxscope.comparing.choosing import reference_of
from onnxscope.comparing.kinds import Reference
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.feeds import Feeds, read_feeds
from onnxscope.inputs.resizing import FeedValues
from onnxscope.model.edit import Edit
from onnxscope.trace.trace import Trace
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.runner import Runner
from onnxscope.trials.search import Found, Search, is_worth_searching


class DeclinedError(OnnxscopeError):
    """The repair fits the fault, and cannot be made. The text says why."""


@dataclass(frozen=True)
class References:
    good_feeds: Feeds | None = None
    reference: Reference | None = None
    feeds: FeedValues | None = None  # those that the reference came with
    files: tuple[Path, ...] = ()  # that all of these were read from, and that no save may replace

    @staticmethod
    def of(trace: Trace, reference: Any, good: Any) -> "References":
        model, limits = trace.model, trace.backend.limits
        good = None if good is None else read_feeds(good, model, {}, 0, limits)
        reference = reference_of(reference, model, limits, trace.backend)
        files = tuple(file for each in (trace.feeds, good, reference) if each for file in each.files)
        return References(good, reference, trace.feeds.values, files)

    @property
    def good(self) -> FeedValues | None:
        return self.good_feeds.values if self.good_feeds else None

    def for_feeds(self, feeds: FeedValues) -> "References":
        """Expected outputs belong to the inputs that they came with."""
        if self.reference is None or self.reference.takes_other_feeds or self.feeds is None:
            return self
        is_same = feeds.keys() == self.feeds.keys() and all(same_bits(feeds[n], self.feeds[n]) for n in feeds)
        return self if is_same else replace(self, reference=None)


NO_REFERENCES = References()


@dataclass
class Case:
    """Each run raises OutOfTriesError in the end."""

    report: Report
    runner: Runner
    good: FeedValues | None = None
    reference: Reference | None = None  # for a repair to ask about other feeds

    @property
    def trace(self) -> Trace:
        return self.report.evidence.trace

    @property
    def expected(self) -> dict[str, Array]:
        """What the reference gives on the report's feeds, by the names of the outputs."""
        agreement = self.report.evidence.agreement
        return agreement.expected if agreement else {}

    @cached_property
    def search(self) -> Search:
        return Search(self.report, self.runner)

    @cached_property
    def working(self) -> Found | None:
        """Feeds near the given ones that work. The search is made once."""
        return self.search.run() if is_worth_searching(self.report) else None

    def going_on(self, seen: Observation) -> "Case":
        """The case that a change has led to, within the same budget."""
        return Case(seen.report, self.runner.going_on(seen), self.good, self.reference)

    def working_soon(self, tries: int) -> Found | None:
        """The same within a few runs. If those suffice, the whole search is not made again."""
        if "working" in vars(self):
            return self.working
        with self.runner.budget.at_most(tries):
            found = self.working
            if self.runner.budget.ended_by:
                del self.working
                vars(self).pop("search", None)
        return found

    def outputs(self, edits: Sequence[Edit], feeds: FeedValues, level: str = "default") -> dict[str, Any]:
        """Those of a plain run; none if it fails."""
        return self.runner.run(Change(edits, feeds, level)).outputs

    def examined(self, edits: Sequence[Edit], feeds: FeedValues | None = None) -> Report:
        return self.runner.run(Change(edits, feeds), "report").report


def same_bits(ours: Any, theirs: Any) -> bool:
    """For feeds or outputs, or lists and dicts of them."""
    if ours is theirs:
        return True
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return list(ours) == list(theirs) and same_bits(list(ours.values()), list(theirs.values()))
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same_bits, ours, theirs))
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == theirs.dtype.kind == "f")
    return type(ours) is type(theirs) and bool(ours == theirs)
