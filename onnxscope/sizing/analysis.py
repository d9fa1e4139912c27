"""From a model to its conditions: find sizes that work, survey around them, and confirm with real runs."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Shape
from onnxscope.inputs.resizing import FeedValues
from onnxscope.runtime.failure import Failure
from onnxscope.sizing.condition import Condition, conditions_from, consequence
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.evaluation import Point, in_words
from onnxscope.sizing.knowledge import Knowledge
from onnxscope.sizing.ledger import Path
from onnxscope.sizing.linking import Links
from onnxscope.sizing.space import FAILURES, FAULTS, WORK, Foreseen, Space, nearest, point_at
from onnxscope.sizing.statements import Statement, Stating
from onnxscope.sizing.survey import Survey

_MOST_LESSONS = 48  # runs that are made only to see what kernels do with empty axes
_USUAL, _SMALL = 64, 4


@dataclass(frozen=True)
class Run:
    failure: Failure | None
    shapes: list[Shape]  # of the outputs


Stepper = Callable[[FeedValues], Run | None]  # None if no further run can be afforded


class Analysis:
    """`base` is a point at which nothing is known to go wrong. Without `has_base`, it is the given one."""

    def __init__(self, dimensions: Dimensions, stepper: Stepper | None, work: int = WORK) -> None:
        self.dimensions, self.space, self.knowledge = dimensions, Space(dimensions, work=work), Knowledge()
        self.remarks: list[str] = []
        self.refuted: list[Statement] = []  # by a run, as on a release whose kernel checks less
        self.breaking: dict[str, int] | None = None  # sizes at which a run was seen to fail
        self.unstated: dict[str, int] | None = None  # sizes that meet all conditions, and go wrong
        self._stepper = stepper
        self._runs: dict[tuple[int, ...], Run | None] = {}
        base = self._find_base()
        self.has_base, self.base = base is not None, base or dimensions.given
        self.links = Links(self.path, self.base)
        self.survey = Survey(self.space, self.links, work)
        self._learn_about_empty_axes()
        self.conditions = self._conditions() if self.has_base and self.knowledge.loads else []
        self._stepper = None

    @property
    def path(self) -> Path:
        return self.space.outcome(self.base).path

    def links_led_by(self, names: Container[str]) -> Links:
        """Links in which other dimensions follow these, as a cache can follow its mask."""
        return Links(self.path, self.base, names, self.dimensions.customs())

    def feeds_at(self, point: Point) -> FeedValues | None:
        return self.dimensions.feeds_at(point)

    def _run(self, point: Point) -> Run | None:
        key = tuple(point[name] for name in self.dimensions.axes)
        if key not in self._runs:
            outcome = self.space.outcome(point)
            feeds = self.feeds_at(point) if self._stepper and not outcome.first("huge") else None
            run = self._runs[key] = self._stepper(feeds) if self._stepper and feeds is not None else None
            if run:
                self._learn(point, outcome, run)
        return self._runs[key]

    def _learn(self, point: Point, outcome: Foreseen, run: Run) -> None:
        was_trusted = self.knowledge.finishes_at_all
        if run.failure and run.failure.stage == "compile":
            self.knowledge.loads = False
            self.remarks.append(f"the model does not load: {words.shorten(run.failure.message, 300)}")
            return
        self.knowledge.learn(outcome, finished=run.failure is None)
        if run.failure and self.breaking is None and all(point.values()):
            self.breaking = dict(point)
        is_unforeseen = not outcome.first("fails", "zero", "claim", "doubt", "huge")
        if run.failure and was_trusted and is_unforeseen:
            where = f" at {in_words(point, point)}" if point else ""
            message = words.shorten(run.failure.message, 300)
            self.remarks.append(f"a run{where} fails for another reason: {message}")

    def _find_base(self) -> dict[str, int] | None:
        given = self.dimensions.given
        usual = {name: _USUAL if axes[0].at else 1 for name, axes in self.dimensions.axes.items()}
        small = {name: min(size, _SMALL) for name, size in usual.items()}
        searches = [(start, avoided) for avoided in (FAULTS, FAILURES) for start in (given, usual, small)]
        found = (nearest(self.space, *search) for search in searches)
        base = next((point for point in found if point is not None), None)
        if base is None:
            self._run(given)
        elif (run := self._run(base)) and run.failure and self.space.outcome(base).first("zero"):
            base = nearest(self.space, base, (*FAULTS, "zero")) or base
            self._run(base)
        return base

    @property
    def has_open_zeros(self) -> bool:
        """Whether some size from 1 on makes an axis empty, and no run has shown what comes of that."""
        outcomes = (self.space.outcome(point) for point in self._with_new_empty_axes())
        return any(outcome.first("zero") for outcome in outcomes)

    def _learn_about_empty_axes(self) -> None:
        for point in list(islice(self._with_new_empty_axes(), _MOST_LESSONS)) if self._stepper else ():
            if self.knowledge.loads and not self.knowledge.has_seen(self.space.outcome(point)):
                self._run(point)

    def _with_new_empty_axes(self) -> Iterator[Point]:
        """One point for each way in which axes are seen to be empty, where that leaves the outcome open."""
        for points, scan in self.survey.scans:
            for which, first in zip(*np.unique(scan.which, return_index=True), strict=True):
                outcome = scan.outcomes[which]
                is_open = outcome.is_covered and self.knowledge.finishes(outcome) is None and not outcome.gap
                has_doubt = outcome.first("huge") or (outcome.first("doubt") and not outcome.failure)
                if is_open and outcome.first("zero", "claim") and not has_doubt:
                    yield point_at(points, first)
        for name in self.survey.free if self._stepper and not self.path.gaps else ():
            yield self.links.point({name: 0})

    def _conditions(self) -> list[Condition]:
        stating = Stating(self.survey, self.knowledge)
        stated = [self._confirmed(statement) for statement in stating.statements()]
        self.unstated = stating.unstated
        if stating.lasting:
            where = f"at {in_words(self.base, self.base)}, " if self.base else ""
            fault = consequence(*stating.lasting)
            self.remarks.append(f"no sizes were found at which nothing goes wrong; {where}{fault}")
        self.refuted = [statement for statement, runs in stated if runs is None]
        return conditions_from([(statement, runs) for statement, runs in stated if runs is not None])

    def _confirmed(self, statement: Statement) -> tuple[Statement, tuple[Run, ...] | None]:
        """The runtime has an order of its own, so it may fail at a sibling. Then that node is named."""
        runs, bad = self._confirming(statement), self._run(statement.bad)
        names = bad.failure.nodes[:1] if runs and bad and bad.failure and not bad.failure.inlined else ()
        failed = [node for name in names for node in self.dimensions.model.by_name.get(name, ())]
        check = statement.check
        if len(failed) == 1 and check.kind == "fails" and check.node not in set(failed[0].with_bodies()):
            statement = replace(statement, check=replace(check, node=failed[0]))
        return statement, runs

    def _confirming(self, statement: Statement) -> tuple[Run, ...] | None:
        """The runs on both sides of it, or None if a run contradicts it.

        A run that fails on its good side only leaves it unconfirmed.
        """
        bad = self._run(statement.bad)
        if bad is None:
            return ()
        is_empty = any(0 in shape for shape in bad.shapes)
        if statement.effect == "fails" and bad.failure is None:
            return None
        if statement.effect != "fails" and (bad.failure or (statement.effect == "empty" and not is_empty)):
            return () if bad.failure else None
        good = self._run(statement.good)
        return (good, bad) if good and good.failure is None else ()
