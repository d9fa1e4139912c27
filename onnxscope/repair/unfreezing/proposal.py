"""Work out a repair of frozen sizes, and check it before it is offered."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.inputs.resizing import Axis, FeedValues, free_axes, size_of, with_sizes
from onnxscope.repair.unfreezing import dimensions
from onnxscope.repair.unfreezing.doubts import (
    computes_with_a_number,
    refuse_unrolled_loop,
    suspicious_constants,
    suspicious_nodes,
)
from onnxscope.repair.unfreezing.editing import Plan, Planner
from onnxscope.repair.unfreezing.flow import Flow
from onnxscope.repair.unfreezing.parts import Parts
from onnxscope.repair.unfreezing.walk import walk
from onnxscope.trace.trace import Trace
from onnxscope.trials.output_checks import (
    agrees_where_finite,
    contradiction,
    first_difference,
    have_same_bits,
)
from onnxscope.trials.workshop import DeclinedError, References, Workshop

_MOST_READINGS = 15
_MOST_DOUBTS = 3  # in the reason for declining


def unfreeze(workshop: Workshop, finding: Finding | None, references: References) -> Fix | None:
    """None if no frozen size is seen to matter. Raises DeclinedError if one does, and cannot be freed."""
    report = workshop.report
    model, given = report.evidence.trace.model, report.evidence.trace.feeds.values
    old = references.good or _at_export_size(workshop)
    if old is None and report.verdict == "healthy":
        return _for_guessed_batch(workshop, references)
    freed = dimensions.differing(model, old, given) if old else {}
    if not (old and freed):
        return None
    unfreezing = Unfreezing(workshop, references, old, freed)
    fix = unfreezing.for_silent_fault() if report.verdict == "healthy" else unfreezing.repair()
    if fix and fix.verified and not (references.good or references.expected):
        return _with_other_axes_in_doubt(fix, report.evidence.trace, unfreezing.trace_at_export_size, freed)
    return fix


def _with_other_axes_in_doubt(fix: Fix, given: Trace, exported: Trace, freed: dict[Axis, str]) -> Fix:
    """Runs of the original cannot show a number that it has frozen from an axis on which it still runs."""
    model = given.model
    others = [axis for axis in free_axes(model, given.feeds.values) if axis not in freed]
    if not (others and computes_with_a_number(exported)):
        return fix
    names = dimensions.described({axis: dimensions.name_of(model, axis) for axis in others})
    doubt = f"if the export has also frozen a number computed from {names}, the original shares that"
    caveat = f"its numbers are unverified, since the export's size of {names} is not known"
    return replace(fix, verified=False, caveat=caveat, doubts=(*fix.doubts, doubt))


def _at_export_size(workshop: Workshop) -> FeedValues | None:
    """An axis that is declared as free may be frozen too, so the declared sizes alone may not do."""
    trace = workshop.report.evidence.trace
    declared = dimensions.at_declared_sizes(trace.model, trace.feeds.values)
    if declared is None:
        return workshop.working_inputs()
    others = dimensions.at_small_batches(trace.model, declared)
    if not others or workshop.outputs((), declared) is not None:
        return declared
    working = (feeds for feeds in others if workshop.outputs((), feeds) is not None)
    return next(working, None) or workshop.working_inputs() or declared


def _for_guessed_batch(workshop: Workshop, references: References) -> Fix | None:
    """Runs on parts of a guessed size can show that rows are mixed, and not what is right."""
    trace = workshop.report.evidence.trace
    old = dimensions.at_frozen_batch(trace)
    freed = dimensions.differing(trace.model, old, trace.feeds.values) if old else {}
    fix = None
    if old and freed:
        with suppress(DeclinedError):  # then the guess was wrong
            fix = Unfreezing(workshop, references, old, freed).for_silent_fault()
    if not (old and fix) or references.expected:
        return fix
    caveat = f"the export's batch size of {size_of(old, next(iter(freed)))} is a guess, so it is unverified"
    return replace(fix, verified=False, caveat=caveat)


class Unfreezing:
    def __init__(
        self, workshop: Workshop, references: References, old: FeedValues, freed: dict[Axis, str]
    ) -> None:
        self._workshop, self._expected, self._old, self._freed = workshop, references.expected, old, freed
        self._has_good = references.good is not None
        trace = workshop.report.evidence.trace
        self._model, self._given = trace.model, trace.feeds.values
        self._batch = dimensions.batch_axes(freed, old, self._given)

    def for_silent_fault(self) -> Fix | None:
        """A model that runs is changed only if its numbers are seen to be wrong, and then right."""
        refuse_unrolled_loop(self._likeliest)
        before = self._workshop.outputs((), self._given)
        wanted = self._expected or (before and self._is_only_batch and self._from_parts(before))
        compare = contradiction if self._expected else first_difference
        fault = before and wanted and compare(self._model, before, wanted)
        repair = self.repair() if fault else None
        if not (repair and repair.verified):
            return None
        against = "the expected values" if self._expected else "its own runs on the parts of the batch"
        wrong = f"the original runs, and is wrong: against {against}, {fault}"
        return replace(repair, checks=(wrong, *repair.checks))

    def repair(self) -> Fix | None:
        """The likeliest reading of the model that passes every check."""
        refusals = []
        for flow in self._readings():
            try:
                refuse_unrolled_loop(flow)
                plan = Planner(flow, self._freed).plan()
                return self._checked(flow, plan) if plan.changes else None
            except DeclinedError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    @property
    def trace_at_export_size(self) -> Trace:
        return self._likeliest.trace

    @cached_property
    def _likeliest(self) -> Flow:
        exported = self._workshop.examine(self._old)
        if exported.verdict == "fails" and self._has_good:
            raise DeclinedError("it fails on the good inputs too")
        if exported.verdict == "fails":
            raise DeclinedError("no size was found at which it works; give inputs that work with --good")
        return walk(exported.evidence.trace, self._freed, {}, self._workshop.checkpoint)

    def _readings(self) -> Iterator[Flow]:
        yield self._likeliest
        others: list[dict[Hashable, int]] = [
            {kind: pick} for kind, count in self._likeliest.choices.items() for pick in range(1, count)
        ]
        for picks in others[:_MOST_READINGS]:
            yield walk(self._likeliest.trace, self._freed, picks, self._workshop.checkpoint)

    def _checked(self, flow: Flow, plan: Plan) -> Fix:
        outputs = self._outputs(plan)
        if self._expected:
            checks, verified = self._check_expected(flow, plan, outputs, self._expected)
        else:
            checks = self._check_parts(plan, outputs)
            verified = bool(checks and self._is_only_batch)
        if not have_same_bits(self._workshop.outputs(plan.edits, self._old, optimized=False), self._bits):
            raise DeclinedError(
                "the changed model gives other numbers than the original at the export's size"
            )
        unchecked = [axis for axis in self._freed if not (checks and axis in self._batch)]
        checks.insert(0, "at the export's size, it gives the same bits as the original")
        doubts = [] if verified else self._doubts(flow, plan, unchecked)
        return Fix(
            f"make the model follow {dimensions.described(self._freed)}",
            tuple(plan.edits),
            caveat="" if verified else "its numbers at this size are unverified",
            changes=tuple(dict.fromkeys(plan.changes)),
            checks=tuple(checks),
            doubts=tuple(doubts),
            verified=verified,
        )

    def _doubts(self, flow: Flow, plan: Plan, axes: Iterable[Axis]) -> list[str]:
        sizes = {self._freed[axis]: size_of(self._old, axis) for axis in axes}
        return [
            *suspicious_nodes(flow, sizes, plan.replaced),
            *suspicious_constants(flow, sizes, plan.replaced),
        ]

    def _outputs(self, plan: Plan) -> list[Any]:
        try:
            outputs = self._workshop.outputs(plan.edits, self._given)
            if outputs is not None:
                return outputs
            findings = self._workshop.examined(plan.edits).findings
        except OnnxscopeError as error:
            raise DeclinedError(f"the changes make no valid model: {error}") from None
        why = f": {findings[0].message}" if findings else ""
        raise DeclinedError(f"the changed model still fails{why}")

    def _check_expected(
        self, flow: Flow, plan: Plan, outputs: list[Any], expected: Mapping[str, Any]
    ) -> tuple[list[str], bool]:
        """What agrees, and whether all does. NaN and Inf are left to another repair."""
        fault = contradiction(self._model, outputs, expected)
        agreeing = f"on these inputs, it gives the expected values of {words.listing(list(expected))}"
        if not fault:
            return [agreeing], True
        if agrees_where_finite(self._model, outputs, expected):
            return [f"{agreeing}, except for NaN or Inf"], False
        doubts = "".join(f". {doubt}" for doubt in self._doubts(flow, plan, self._freed)[:_MOST_DOUBTS])
        raise DeclinedError(f"the changed model contradicts the expected values: {fault}{doubts}")

    def _check_parts(self, plan: Plan, outputs: list[Any]) -> list[str]:
        """What agrees. Raises DeclinedError for what does not."""
        if self._parts and not self._is_only_batch:
            outputs = self._workshop.outputs(plan.edits, self._parts.feeds) or []
        if not (wanted := self._from_parts(outputs)):
            return []
        if fault := first_difference(self._model, outputs, wanted):
            raise DeclinedError(
                "the changed model contradicts the original's runs on the parts of the batch: "
                f"{fault}. If the first axis is no batch, give the expected outputs"
            )
        where = "on these inputs" if self._is_only_batch else "with only the batch changed"
        return [f"{where}, it gives what the original gives on the parts of the batch"]

    def _from_parts(self, outputs: list[Any]) -> dict[str, Any]:
        joined = self._parts.joined(outputs) if self._parts else None
        return dict(zip((output.name for output in self._model.graph.outputs), joined or (), strict=False))

    @property
    def _is_only_batch(self) -> bool:
        return len(self._batch) == len(self._freed)

    @cached_property
    def _parts(self) -> Parts | None:
        others = {axis: size_of(self._old, axis) for axis in self._freed if axis not in self._batch}
        feeds = with_sizes(self._given, others)
        if not (self._batch and feeds and size_of(feeds, self._batch[0])):
            return None
        return Parts(self._workshop, feeds, self._batch, size_of(self._old, self._batch[0]))

    @cached_property
    def _bits(self) -> list[Any] | None:
        return self._workshop.outputs((), self._old, optimized=False)
