"""Work out a repair of frozen sizes, and check it before it is offered."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing.measure import Tolerance, is_float
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix, Opinion
from onnxscope.inputs.resizing import Axis, FeedValues, free_axes, size_of
from onnxscope.model.edit import Edit
from onnxscope.repair.unfreezing import dimensions, doubts, guessing, parts, probes
from onnxscope.repair.unfreezing.editing import Plan, Planner
from onnxscope.repair.unfreezing.flow import Factor, Flow, Reading, Size
from onnxscope.repair.unfreezing.guessing import Guesses
from onnxscope.repair.unfreezing.operators import walk
from onnxscope.repair.unfreezing.parts import Parts
from onnxscope.repair.unfreezing.probes import Probe
from onnxscope.trials import judge
from onnxscope.trials.case import Case, DeclinedError, same_bits

_MOST_READINGS = 15
_MOST_DOUBTS = 3  # in the reason for declining


def unfreeze(case: Case, finding: Finding | None) -> Fix | None:
    """None if no frozen size is seen to matter. Raises DeclinedError if one does, and cannot be freed."""
    is_silent = case.report.verdict == "healthy"
    known = case.good or _at_export_size(case)
    old = known or (dimensions.at_frozen_batch(case.trace) if is_silent else None)
    freed = dimensions.differing(case.trace.model, old, case.trace.feeds.values) if old else {}
    if not (old and freed):
        return None
    unfreezing = _Unfreezing(case, old, freed)
    try:
        return unfreezing.for_silent_fault() if is_silent else unfreezing.repair()
    except DeclinedError:
        unlike = probes.unlike_the_reference(case, old)
        if unlike and not is_silent:
            raise DeclinedError(unlike) from None
        if known and not unlike:
            raise
    return None  # the size was guessed wrongly, or it is not what makes the two differ


def _at_export_size(case: Case) -> FeedValues | None:
    """An axis that is declared as free may be frozen too, so the declared sizes alone may not do."""
    declared = dimensions.at_declared_sizes(case.trace.model, case.trace.feeds.values)
    if declared:
        others = dimensions.at_small_batches(case.trace.model, declared)
        if not others:
            return declared
        if working := next((feeds for feeds in (declared, *others) if case.outputs((), feeds)), None):
            return working
    return case.working.candidate.feeds if case.working else declared


class _Unfreezing:
    """`old` are feeds of the export's size."""

    def __init__(self, case: Case, old: FeedValues, freed: dict[Axis, str]) -> None:
        self._case, self._old, self._freed = case, old, freed
        self._model, self._given = case.trace.model, case.trace.feeds.values
        self._batch = dimensions.batch_axes(freed, old, self._given)
        self._exported = size_of(old, self._batch[0]) if self._batch else 0
        self._is_only_batch = len(self._batch) == len(freed)
        self._compared: tuple[Plan | None, dict[str, Any]] = None, {}  # the last run at the export's size

    def for_silent_fault(self) -> Fix | None:
        """A model that runs is changed only if its numbers are seen to be wrong, and then right."""
        doubts.refuse_unrolled_loop(self._likeliest)
        before = self._case.outputs((), self._given)
        fault = self._against_expected((), before) or self._against_parts((), before, self._parts)
        if not (fault and (repair := self.repair())):
            return None
        return replace(repair, seen=(f"the original runs, and is wrong: {fault}", *repair.seen))

    def repair(self) -> Fix | None:
        """The likeliest reading of the model that passes every check."""
        refusals, readings = [], self._readings()
        for flow in readings:
            try:
                plan = self._plan(flow)
                if not plan.changes:
                    return self._by_guessing() if self._is_contradicted else None
                return self._as_fix(flow, plan, self._passing(flow, plan), readings)
            except DeclinedError as refusal:
                refusals.append(refusal)
        if guessed := self._by_guessing():
            return guessed
        raise refusals[0]

    def _plan(self, flow: Flow, guesses: Guesses | None = None) -> Plan:
        doubts.refuse_unrolled_loop(flow)
        return Planner(flow, self._freed, guesses or {}).plan()

    @property
    def _is_contradicted(self) -> bool:
        return bool(judge.contradiction(self._case.report.evidence.agreement))

    @cached_property
    def _likeliest(self) -> Flow:
        exported = self._case.examined((), self._old)
        if exported.verdict == "fails" and self._case.good:
            raise DeclinedError("it fails on the good inputs too")
        if exported.verdict == "fails":
            raise DeclinedError("no size was found at which it works; give inputs that work with --good")
        return walk(exported.evidence.trace, self._freed, {}, self._case.runner.walked)

    def _readings(self) -> Iterator[Flow]:
        yield self._likeliest
        others: list[dict[Hashable, int]] = [
            {kind: pick} for kind, count in self._likeliest.choices.items() for pick in range(1, count)
        ]
        for picks in others[:_MOST_READINGS]:
            yield walk(self._likeliest.trace, self._freed, picks, self._case.runner.walked)

    # Formulas in the place of doubted constants

    def _by_guessing(self) -> Fix | None:
        """The fewest with which it passes every check. Only expected outputs can speak for them."""
        found = self._open_to_guessing()
        for guesses in guessing.candidates(found):
            if self._case.runner.budget.is_half_spent:
                break
            with suppress(DeclinedError):
                flow, plan = self._with(guesses)
                if self._agrees(plan, Probe(self._given, self._case.expected)):
                    fix = self._as_fix(flow, plan, self._passing(flow, plan), iter(()))
                    return self._beside_rivals(fix, plan, guesses, found)
        return None

    def _open_to_guessing(self) -> list[doubts.Doubt]:
        """No other factor or divisor helps a model that fails."""
        if not self._case.expected:
            return []
        try:
            plan = self._plan(self._likeliest)
            runs = bool(self._case.outputs(plan.edits, self._given))
        except OnnxscopeError:
            return []
        found = doubts.doubts(self._likeliest, self._sizes, plan.replaced)
        return [doubt for doubt in found if runs or doubt.op in doubts.INDEXING]

    def _with(self, guesses: Guesses) -> tuple[Flow, Plan]:
        flow = self._likeliest
        if any(spot.where == "item" for spot in guesses):  # another bound gives other axes
            flow = walk(flow.trace, self._freed, {}, self._case.runner.walked, guesses)
        return flow, self._plan(flow, guesses)

    def _agrees(self, plan: Plan, probe: Probe) -> bool:
        try:
            return judge.agree(self._case.outputs(plan.edits, probe.feeds), probe.expected, self._tolerance)
        except OnnxscopeError:  # the edits make no valid model
            return False

    def _beside_rivals(self, fix: Fix, plan: Plan, guesses: Guesses, found: list[doubts.Doubt]) -> Fix:
        """Two formulas can agree by chance, as the height and the width of a square do."""
        for chosen, other, exchanged in guessing.rivals(guesses, found):
            rival = self._with(exchanged)[1]
            if not self._agrees(rival, Probe(self._given, self._case.expected)):
                continue
            if self._uneven and not self._agrees(plan, self._uneven):
                raise DeclinedError(f"{chosen} is wrong at another size")
            if self._uneven and not self._agrees(rival, self._uneven):
                continue
            untold = f"these sizes do not tell {chosen} from {other}"
            if not guessing.only_round_apart(chosen, other):
                return replace(fix, gap=untold)
            fix = replace(fix, side_effect=untold)
        return fix

    @cached_property
    def _uneven(self) -> Probe | None:
        return probes.at_uneven_size(self._case, self._freed)

    @cached_property
    def _second(self) -> Probe | None:
        return probes.at_second_size(self._case, self._old, self._freed)

    # What a reading must pass

    def _passing(self, flow: Flow, plan: Plan) -> dict[str, Any]:
        """Its outputs on the given feeds. Raises DeclinedError if any run contradicts it."""
        outputs = self._outputs(plan, says_why=not flow.picks)
        if fault := self._against_expected(plan.edits, outputs):
            listed = "".join(f". {doubt}" for doubt in self._doubts(flow, plan)[:_MOST_DOUBTS])
            raise DeclinedError(f"the changed model contradicts the expected values: {fault}{listed}")
        fault = self._against_parts(plan.edits, outputs, self._parts)
        if not fault and self._varied:
            if not (on_varied := self._case.outputs(plan.edits, self._varied.feeds)):
                raise DeclinedError(
                    f"the changed model fails on a batch of {size_of(self._varied.feeds, self._batch[0])}"
                )
            fault = self._against_parts(plan.edits, on_varied, self._varied)
        if fault:
            raise DeclinedError(
                "the changed model contradicts the original's runs on the parts of the batch: "
                f"{fault}. If the first axis is no batch, give the expected outputs"
            )
        if not (self._keeps_bits(plan) or self._keeps_numbers(plan)):
            raise DeclinedError(
                "the changed model gives other numbers than the original at the export's size"
            )
        if self._second and (fault := self._against_probe(plan, self._second)):
            raise DeclinedError(
                f"the changed model is right on these inputs, but not with {self._second.text}: {fault}"
            )
        return outputs

    def _keeps_bits(self, plan: Plan) -> bool:
        if self._compared[0] is not plan:
            self._compared = plan, self._case.outputs(plan.edits, self._old, "none")
        return same_bits(self._compared[1], self._bits)

    def _keeps_numbers(self, plan: Plan) -> bool:
        """A formula rounds in its own way, so only with one may the last digits change."""
        outputs = self._compared[1]
        if not (outputs and (plan.generated or plan.guesses)):
            return False
        return not self._difference(plan.edits, self._old, outputs, self._bits, "the original")

    def _against_probe(self, plan: Plan, probe: Probe) -> str:
        if not (outputs := self._case.outputs(plan.edits, probe.feeds)):
            return "it fails"
        filled = {name: _filled(outputs.get(name), wanted) for name, wanted in probe.expected.items()}
        return self._difference(plan.edits, probe.feeds, filled, probe.expected, "the reference")

    def _outputs(self, plan: Plan, says_why: bool) -> dict[str, Any]:
        """The reason for a failure takes stepping, and only the likeliest reading's is shown."""
        try:
            if outputs := self._case.outputs(plan.edits, self._given):
                return outputs
            findings = self._case.examined(plan.edits).findings if says_why else []
        except OnnxscopeError as error:
            raise DeclinedError(f"the changes make no valid model: {error}") from None
        why = f": {findings[0].message}" if findings else ""
        raise DeclinedError(f"the changed model still fails{why}")

    def _against_expected(self, edits: Sequence[Edit], outputs: dict[str, Any]) -> str:
        """NaN and Inf are left to another repair."""
        expected, agreement = self._case.expected, self._case.report.evidence.agreement
        if not (expected and agreement):
            return ""
        filled = {name: _filled(outputs.get(name), wanted) for name, wanted in expected.items()}
        return self._difference(edits, self._given, filled, expected, agreement.who)

    def _against_parts(self, edits: Sequence[Edit], outputs: dict[str, Any], made: Parts | None) -> str:
        wanted = (
            {name: joined for name, joined in made.joined(outputs).items() if name in self._for_parts}
            if made
            else {}
        )
        return self._difference(edits, made.feeds, outputs, wanted, parts.WHO) if made else ""

    def _difference(
        self,
        edits: Sequence[Edit],
        feeds: FeedValues,
        outputs: dict[str, Any],
        wanted: dict[str, Any],
        who: str,
    ) -> str:
        """Only stepping shows how much rounding may explain, and most readings are settled without it."""
        fault = judge.difference(outputs, wanted, self._tolerance, who)
        if not fault or any(np.shape(outputs[name]) != np.shape(wanted[name]) for name in wanted):
            return fault
        trace = self._case.examined(edits, feeds).evidence.trace
        return judge.difference(outputs, wanted, self._tolerance, who, trace)

    @cached_property
    def _for_parts(self) -> list[str]:
        """The rows of an output may be meant to affect each other, so its expected values count for more."""
        settled = self._case.expected if self._rows_differ else {}
        return [
            output.name for output in self._model.graph.outputs if self._batch and output.name not in settled
        ]

    @cached_property
    def _rows_differ(self) -> bool:
        return not self._batch or parts.rows_differ(self._given, self._batch, self._exported)

    @cached_property
    def _parts(self) -> Parts | None:
        is_needed = self._for_parts and self._is_only_batch
        return Parts(self._case, self._given, self._batch, self._exported) if is_needed else None

    @cached_property
    def _varied(self) -> Parts | None:
        return parts.of_varied_batch(self._case, self._old, self._batch) if self._for_parts else None

    @cached_property
    def _bits(self) -> dict[str, Any]:
        return self._case.outputs((), self._old, "none")

    @cached_property
    def _tolerance(self) -> Tolerance:
        agreement = self._case.report.evidence.agreement
        return Tolerance.of(self._likeliest.trace, agreement.precision if agreement else "float32")

    # What is left open

    def _as_fix(self, flow: Flow, plan: Plan, outputs: dict[str, Any], others: Iterator[Flow]) -> Fix:
        same = (
            "the same bits as the original"
            if self._keeps_bits(plan)
            else "the original's numbers within rounding"
        )
        seen = [f"at the export's size, it gives {same}"]
        if self._second:
            seen.append(f"with {self._second.text}, it agrees with the reference too")
        if self._varied and self._varied.joined(outputs if self._is_only_batch else self._on_varied(plan)):
            seen.append("on a batch whose rows all differ, it gives what the original gives on the parts")
        found, opinions = self._doubts(flow, plan), []
        if self._parts and (wanted := self._parts.joined(outputs)):
            found += self._other_readings(flow, outputs, others)
            opinions.append(Opinion(parts.WHO, wanted, self._gap_of_parts(found)))
        is_blind = not (self._rows_differ or self._varied)
        return Fix(
            f"make the model follow {dimensions.described(self._freed)}",
            tuple(plan.edits),
            changes=tuple(plan.changes),
            seen=tuple(seen),
            doubts=tuple(found),
            opinions=tuple(opinions),
            gap="rows of these inputs are equal" if is_blind else "",
        )

    def _on_varied(self, plan: Plan) -> dict[str, Any]:
        assert self._varied
        return self._case.outputs(plan.edits, self._varied.feeds)

    def _doubts(self, flow: Flow, plan: Plan) -> list[str]:
        found = [doubt.text for doubt in doubts.doubts(flow, self._sizes, plan.replaced)]
        return list(dict.fromkeys(found + plan.generated))

    @cached_property
    def _sizes(self) -> dict[str, Size]:
        """The freed dimensions, by their names."""
        return {
            name: (Factor(size_of(self._old, axis), Reading(axis.feed, "axis", axis.at, frozenset([name]))),)
            for axis, name in self._freed.items()
        }

    def _other_readings(self, flow: Flow, outputs: dict[str, Any], others: Iterator[Flow]) -> list[str]:
        """A batch of 1 beside another axis of 1 may be either, and the parts agree with both readings."""
        if flow.picks:
            return ["the likeliest reading of the file was contradicted, and this is another"]
        for other in others if doubts.has_twin_axis(flow) else ():
            with suppress(DeclinedError):
                for name, output in self._passing(other, self._plan(other)).items():
                    if np.shape(output) != np.shape(outputs[name]):
                        return [f"the file can also be read so that {name} is {words.brackets(output.shape)}"]
        return []

    def _gap_of_parts(self, found: list[str]) -> str:
        """Runs of the original cannot show what is frozen in the original too."""
        if found:
            return "runs of the original cannot settle what is in doubt"
        if self._case.good:
            return ""
        free = free_axes(self._model, self._given)
        if others := {
            axis: dimensions.name_of(self._model, axis) for axis in free if axis not in self._freed
        }:
            names = dimensions.described(others)
            return f"the original may be frozen in {names} too, at a size that --good can give"
        batches = dimensions.at_small_batches(self._model, self._old) if self._batch[0] in free else []
        if any(self._case.outputs((), feeds) for feeds in batches):
            return f"the export's batch size of {self._exported} is a guess, which --good can confirm"
        return ""


def _filled(output: Any, wanted: Any) -> Any:
    """The output, with the wanted numbers in place of its NaN and Inf if it has any others."""
    if not (isinstance(output, np.ndarray) and is_float(output) and output.shape == wanted.shape):
        return output
    finite = np.isfinite(output)
    return np.where(finite, output, wanted) if finite.any() and is_float(wanted) else output
