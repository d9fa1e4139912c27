"""Find the first step of an estimator whose input the file holds, and whose result it does not."""

import copy
import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.base.tensors import Array
from onnxscope.base.walks import reached
from onnxscope.comparing import measure, records
from onnxscope.comparing.estimators import answers, flips, reasons, splits, tables
from onnxscope.comparing.estimators.sides import Sides
from onnxscope.comparing.estimators.stages import Stage, giving, stages_of, taping
from onnxscope.comparing.matching import Match, Matcher
from onnxscope.comparing.records import Agreement, Flip, Pair, Parting, Reason
from onnxscope.model import passing
from onnxscope.model.source import Source
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_MOST_CUTS = 12  # values of the file that are put in for one step's result
_PASSING = passing.CASTING | passing.RESHAPING | {"ZipMap"}
_LISTING = {"CategoryMapper", "DictVectorizer", "LabelEncoder", "OneHotEncoder", "TfIdfVectorizer"}
_PREDICTING = ("Classifier", "Regressor", "TreeEnsemble")  # how the names of such operators end


class _Rounded(NamedTuple):
    """A step whose result is off by its magnified rounding, which is not what makes the outputs differ."""

    stage: Stage
    ours: Array


class Inquiry:
    def __init__(self, sides: Sides, trace: Trace, memory: int) -> None:
        self._sides, self._trace = sides, trace
        self._matcher = Matcher(trace, sides.agreement.tolerance, memory)
        self._stages = stages_of(sides.estimator)
        self._matches: dict[Stage, Match] = {}
        self._array = cache(lambda stage: tables.as_array(stage.result))

    def run(self, only_the_step: bool) -> Agreement:
        sides = self._sides
        if not sides.taken:
            return sides.agreement
        self._tape_and_match()
        if not sides.agreement.differing or self._stages[-1].table is None:
            return self._with_pairs(sides.agreement)
        if flip := flips.tie(sides, self._stages[-1]):
            return self._with_pairs(replace(sides.agreement, flip=flip))
        found = self._first_difference(only_the_step)
        if isinstance(found, Flip):
            return self._with_pairs(replace(sides.agreement, flip=found))
        if not only_the_step and (order := reasons.columns_in_another_order(sides)):
            found = replace(found, reasons=(order,))
        return self._with_pairs(replace(sides.agreement, parting=found), found.pair)

    def _first_difference(self, only_the_step: bool) -> Parting | Flip:
        found = self._at_a_transformer()
        if not isinstance(found, _Rounded):
            return found or self._at_the_last(only_the_step)
        with giving(*found):  # or its rounding would be blamed on the next step
            self._tape_and_match()
            return self._first_difference(only_the_step)

    def _with_pairs(self, agreement: Agreement, more: Pair | None = None) -> Agreement:
        pairs = [self._pair(stage, match) for stage, match in self._matches.items() if match.value.step]
        pairs += [more] if more else []
        return replace(agreement, pairs=tuple(sorted(pairs, key=lambda pair: pair.value.at)))

    # Matching

    def _tape_and_match(self) -> None:
        sides, last = self._sides, self._stages[-1]
        method = answers.methods_of(sides.estimator)[0]
        if sides.agreement.differing and sides.taken[sides.telling].method == "transform":
            method = "transform"
        with taping(self._stages, method):
            answers.answers(sides.estimator, method, copy.deepcopy(sides.table))
        if not (last.path or last.after):
            last.table = sides.table  # a Booster gets a wrapper of it
        self._array.cache_clear()
        self._matches.clear()
        for stage in self._stages[:-1]:
            if stage.result is not None and (match := self._find(self._array(stage), self._after(stage))):
                self._matches[stage] = match

    def _after(self, stage: Stage) -> int:
        return max(
            (self._matches[each].value.at for each in stage.after if each in self._matches), default=-1
        )

    def _find(self, array: Array, after: int = -1) -> Match | None:
        if array.dtype != object:
            return self._matcher.find(array, after) if array.dtype.kind in "biuf" else None
        for values in self._trace.named.values():
            for value in values:
                is_texts = value.is_tensor and value.dtype == object and value.content.count == array.size
                if is_texts and np.array_equal(self._trace.read(value).ravel(), array.ravel()):
                    return Match(value)
        return None

    def _pair(self, stage: Stage, match: Match) -> Pair:
        ours, theirs = self._matcher.read(match.value), self._matcher.as_the_value(match, self._array(stage))
        scale, bound = self._matcher.scales.of(match.value), self._matcher.tolerance
        return records.pair(match.value, ours, theirs, stage.title, bound, self._sides.who, scale)

    def _input_of(self, stage: Stage) -> Match | None:
        return self._find(tables.as_array(stage.table), self._after(stage))

    def _starts(self, stage: Stage) -> list[Value]:
        """The last values before a stage on which the two agree."""
        own = None if stage.inner else self._input_of(stage)
        if own and not own.value.is_literal:
            return [own.value]
        agreed = [each for each in stage.after if each in self._matches]
        latest = [each for each in agreed if not any(each in other.after for other in agreed)]
        feeds = [value for values in self._trace.named.values() for value in values if value.role == "input"]
        has_all = latest and all(each in self._matches for each in stage.inner)
        return [self._matches[each].value for each in latest] + ([] if has_all else feeds)

    def _steps_from(self, starts: Iterable[Value]) -> list[Step]:
        known, steps = set(starts), []
        for step in self._trace.steps:
            if any(source in known for value in step.inputs for source in (value, *value.sources)):
                known.update(step.outputs)
                steps.append(step)
        return steps

    def _between(self, starts: list[Value], end: Value) -> list[Step]:
        before = set(reached([end], lambda value: value.sources or (value.step.inputs if value.step else ())))
        return [step for step in self._steps_from(starts) if before.intersection(step.outputs)]

    # A step that transforms

    def _at_a_transformer(self) -> Parting | _Rounded | None:
        """A result without a match was fused away if a later one has a match, or if nothing is like it."""
        cleared = {each for stage in self._matches for each in (stage, *stage.after)}
        suspects = [each for each in self._stages[:-1] if each not in cleared and each.result is not None]
        likes = {stage: self._likes(stage) for stage in suspects}
        cuts = {stage: self._cut(stage, likes[stage]) for stage in suspects}
        for stage in suspects:
            later = {cuts[each] for each in suspects if stage in each.after and stage not in each.inner}
            starts = self._starts(stage)  # only a cut shows that the file lacks a step, and has not merged it
            values = [value for value in likes[stage] if value not in later and value not in starts]
            is_sure = not any(each in suspects for each in stage.after)
            if value := cuts[stage] or next(iter(values), None):
                return self._parting_at(stage, value, is_sure, is_cut=bool(cuts[stage]))
            if is_sure and (lacking := reasons.words_that_the_file_lacks(stage, self._trace.steps)):
                steps = sorted(self._steps_from(starts), key=lambda step: step.op not in _LISTING)
                return self._parting(stage, steps[:1], None, [lacking], True)
        return self._of_another_width([stage for stage in suspects if not likes[stage]])

    def _of_another_width(self, suspects: list[Stage]) -> Parting | None:
        """The node that predicts gets other columns than the last step, and none that the two agree on."""
        last = self._stages[-1]
        given = [step.inputs[0] for step in self._trace.steps if _predicts(step)]
        if not (suspects and given and last.after[-1] in suspects) or given[0] in self._starts(last):
            return None
        stage, value = suspects[0], given[0]
        steps = [step for step in self._between(self._starts(stage), value) if step.op not in _PASSING]
        if not steps:
            return None
        said = (
            f"no value of the file has the shape of its result, {words.brackets(self._array(stage).shape)}; "
            f"{last.title} gets {words.brackets(np.shape(last.table))}, and in the file {value.label}"
        )
        steps = [step for step in steps if _has_weights(step)] or steps
        is_sure = all(stage in each.inner for each in suspects[1:])
        return self._parting(stage, steps, None, [Reason(said), reasons.REFITTED], is_sure)

    def _likes(self, stage: Stage) -> list[Value]:
        """The values that may stand for a stage's result, the nearest first."""
        array, starts = self._array(stage), self._starts(stage)
        others = {match.value for each, match in self._matches.items() if each not in stage.after}
        steps = self._steps_from(starts)
        predicting = self._steps_from(v for step in steps if _predicts(step) for v in step.outputs)
        steps = [step for step in steps if not _predicts(step) and step not in predicting]
        values = [*(value for step in steps for value in step.outputs), *starts]  # the file may lack the step
        found = {
            value.content: value
            for value in reversed(values)
            if value.is_tensor and value not in others and _squeezed(value.shape) == _squeezed(array.shape)
        }
        alike = [
            value for value in reversed(found.values()) if (value.dtype == object) == (array.dtype == object)
        ]
        return sorted(alike, key=lambda value: (value in starts, _distance(self._read(value, array), array)))

    def _read(self, value: Value, array: Array) -> Array:
        return self._matcher.laid_out(Match(value), array.shape)

    def _cut(self, stage: Stage, values: list[Value]) -> Value | None:
        """The value with which, in place of the stage's result, the estimator gives the file's outputs."""
        for value in values[:_MOST_CUTS]:
            with giving(stage, self._read(value, self._array(stage))):
                if self._sides.agree(self._sides.estimator, self._sides.table):
                    return value
        return None

    def _parting_at(self, stage: Stage, value: Value, is_sure: bool, is_cut: bool) -> Parting | _Rounded:
        starts, theirs = self._starts(stage), self._array(stage)
        while value.step and value.step.op in _PASSING and value not in starts:
            value = value.step.inputs[0]
        steps, ours = self._between(starts, value), self._read(value, theirs)
        found = reasons.for_a_transformer(stage, ours, theirs, steps, self._sides, self._trace)
        if found[0].help == reasons.MORE_DIGITS and not is_cut:
            return _Rounded(stage, ours)
        last, feeds = self._stages[-1], splits.rounding_of_the_feeds(self._sides)
        is_rounding = is_cut and (feeds or found[0].help == reasons.MORE_DIGITS)
        found = feeds or found
        if is_rounding and stage is last.after[-1] and not last.inner:
            found[1:] = splits.rounding_in_a_step(self._sides, last, ours, self._trace) or found[1:]
        if is_cut:
            said = f"given the file's {value.name} for that result, {self._sides.who} agrees with the file"
            found.append(Reason(observed(said, value)))
        if not steps:  # the file goes on with the step's input
            steps = [step for step in self._steps_from([value]) if step.op not in _PASSING][:1]
        return self._parting(stage, steps, self._pair(stage, Match(value)), found, is_sure)

    def _parting(
        self, stage: Stage, steps: list[Step], pair: Pair | None, found: list[Reason], is_sure: bool
    ) -> Parting:
        """Its reasons are complete, so that no other size is searched for."""
        if self._sides.agreement.slip:  # which has been seen, so no guess is needed
            found = [reason for reason in found if reason is not reasons.REFITTED]
        complete = tuple(replace(reason, is_complete=True) for reason in found)
        return Parting(
            stage.name, stage.title, "", Source(), tuple(steps), pair, complete, inputs_agree=is_sure
        )

    # The last step

    def _at_the_last(self, only_the_step: bool) -> Parting | Flip:
        sides, stage = self._sides, self._stages[-1]
        output = next(pair for pair in sides.agreement.differing if pair.value.name == sides.telling)
        given, answer = None if stage.inner else self._input_of(stage), sides.taken[sides.telling].array
        steps = self._between(self._starts(stage), output.value)
        if other := reasons.other_classes(stage, steps):
            return self._parting(stage, [other[0]], None, [other[1]], is_sure=True)
        if added := self._with_added_nodes(stage, steps):
            return added
        right = self._find(answer) if measure.is_float(answer) else None
        after = self._between([right.value], output.value) if right else []  # it is spoiled only afterwards
        after = list(itertools.dropwhile(lambda step: self._gives(step, answer), after))
        if not after and (flip := flips.magnified(sides, stage, steps, self._trace)):
            return flip
        weighted = list(itertools.dropwhile(lambda step: not _has_weights(step), steps))
        steps = after or [step for step in steps if _predicts(step)][:1] or weighted or steps
        steps = [step for step in steps if step.op not in _PASSING] or steps
        ours = self._matcher.laid_out(given, tables.as_array(stage.table).shape) if given else None
        found = [reasons.REFITTED] if only_the_step else self._reasons_at_the_last(ours, steps, bool(after))
        is_sure = all(
            each in self._matches or each.result is None for each in stage.inner or stage.after[-1:]
        )
        return self._parting(stage, steps, self._pair_among(steps, answer), found, is_sure)

    def _with_added_nodes(self, stage: Stage, steps: list[Step]) -> Parting | None:
        """The node that predicts gets other numbers than the last step, which agrees if it gets those too."""
        given = next((step.inputs[0] for step in steps if _predicts(step)), None)
        if given is None or stage.inner or not self._input_of(stage):
            return None
        added = [step for step in self._between(self._starts(stage), given) if step.op not in _PASSING]
        theirs = tables.as_array(stage.table)
        if not (added and given.shape == theirs.shape):
            return None
        ours = self._read(given, theirs)
        if self._sides.are_near(ours, theirs):
            return None
        if not self._sides.agree(stage.estimator, tables.like(stage.table, ours)):
            return None
        who, titles = self._sides.who, words.listing([step.title for step in added])
        found = [
            Reason(
                f"the file has {titles} before it, for which {who} has no step",
                "pass the whole Pipeline that was converted, or take that out of the file",
            ),
            Reason(observed(f"given the file's {given.name} as its input, it agrees with the file", given)),
        ]
        return self._parting(stage, added, None, found, is_sure=True)

    def _gives(self, step: Step, array: Array) -> bool:
        values = (value for value in step.outputs if value.is_tensor and value.content.count == array.size)
        return any(self._matcher.error(Match(value), array) <= self._matcher.tolerance for value in values)

    def _reasons_at_the_last(
        self, ours: Array | None, steps: list[Step], is_afterwards: bool
    ) -> list[Reason]:
        sides, stage = self._sides, self._stages[-1]
        rounded = [each for each, match in self._matches.items() if match.error]
        if found := splits.rounding(sides, stage, ours, rounded, self._trace):
            return found
        if found := splits.rounding_of_the_feeds(sides):
            return found
        if is_afterwards:
            return [reasons.changed_afterwards(steps, sides), *reasons.offset(sides, [])]
        return reasons.for_the_last(stage, steps, sides, self._trace)

    def _pair_among(self, steps: list[Step], answer: Array) -> Pair | None:
        """The result of the last of these steps, if it is what the output is made of."""
        output = self._sides.outputs[self._sides.telling]
        if steps and output.size == answer.size and (match := self._find(output, steps[-1].index)):
            value = next((each for each in steps[-1].outputs if each.content is match.value.content), None)
            if value and value.name != self._sides.telling:
                ours, bound = self._matcher.read(value), self._sides.agreement.tolerance.whole
                title, scale = self._stages[-1].title, self._matcher.scales.of(value)
                pair = records.pair(
                    value, ours, answer.reshape(ours.shape), title, bound, self._sides.who, scale
                )
                return replace(pair, text="")  # the finding's first line has said it
        return None


def _predicts(step: Step) -> bool:
    return step.op.endswith(_PREDICTING)


def _has_weights(step: Step) -> bool:
    has_tables = any(
        each.is_literal and each.content.count > 1 and each.dtype.kind == "f" for each in step.inputs
    )
    return has_tables or step.spec.domain == "ai.onnx.ml"


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _distance(ours: Array, theirs: Array) -> float:
    if ours.dtype == object:
        return float((ours != theirs).mean())
    return answers.mean_distance(ours, theirs)
