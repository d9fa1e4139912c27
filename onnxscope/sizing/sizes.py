"""The sizes that a model accepts, as the user gets them."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.errors import InputsError, NotFoundError, not_found
from onnxscope.base.limits import how_to_raise
from onnxscope.base.tensors import Shape
from onnxscope.inputs.feeds import Feeds
from onnxscope.inputs.validate import fits
from onnxscope.sizing.analysis import Analysis
from onnxscope.sizing.condition import Condition, consequence
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.evaluation import in_words
from onnxscope.sizing.shapes import Formula, Shapes
from onnxscope.sizing.space import Foreseen, Space, point_at

SCHEMA = 1
_MOST_INPUTS, _WIDEST = 6, 64
_ABOUT_SHAPES = ("rank", "layout", "shape", "dimension")


class Sizes:
    """Made by `onnxscope.sizes`. Print it."""

    def __init__(self, analysis: Analysis, feeds: Feeds) -> None:
        self.analysis, self.shapes = analysis, Shapes(analysis)
        self._model, self._feeds = analysis.dimensions.model, feeds
        self._other_faults = [fault for fault in feeds.faults if fault.problem not in _ABOUT_SHAPES]

    @property
    def conditions(self) -> list[Condition]:
        return list(self.analysis.conditions)

    @property
    def dimensions(self) -> dict[str, int]:
        """The free dimensions, each with a size at which all conditions hold, if any was found."""
        return dict(self.analysis.base)

    @property
    def breaking_inputs(self) -> dict[str, Any] | None:
        """Feeds within the declared shapes that were seen to fail."""
        failing = [c.bad for c in self.analysis.conditions if c.confirmed and c.effect == "fails"]
        point = next(iter(failing), self.analysis.breaking)
        feeds = None if point is None else self.analysis.feeds_at(point)
        return feeds and {name: copy(feed) for name, feed in feeds.items()}

    def accepts(self, shapes: Mapping[str, Sequence[int]]) -> bool | None:
        """Whether a plain run would finish on these shapes; None for "cannot tell". It runs nothing."""
        whole, analysis = self._whole(shapes), self.analysis
        declared = self._model.feedable
        # ONNX Runtime reads a declared scalar as a shape that was left out.
        if not all(fits(shape, declared[name]) for name, shape in whole.items() if declared[name].dims):
            return False
        if any(len(shape) != analysis.dimensions.feeds[name].ndim for name, shape in whole.items()):
            return None
        point = analysis.dimensions.point_of(whole)
        if point is None:
            return self._accepts_disagreeing(whole)
        return self.answer(analysis.space.outcome(point))

    def answer(self, outcome: Foreseen) -> bool | None:
        """Inputs with a fault that is not about sizes were seen to work only after a repair."""
        finishes = self.analysis.knowledge.finishes(outcome)
        return None if finishes and self._other_faults else finishes

    def _whole(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
        if not isinstance(shapes, Mapping):
            raise InputsError("Give a shape for each input, as in {'image': (1, 3, 96, 104)}.")
        feeds = self.analysis.dimensions.feeds
        given = self._feeds.given
        whole = {name: given.get(name, feed).shape for name, feed in feeds.items() if hasattr(feed, "shape")}
        for name, shape in shapes.items():
            if name not in whole and self.analysis.dimensions.named(name):
                raise InputsError(f"{name!r} is a dimension. Give the shapes of inputs, as in {whole}.")
            if name not in whole:
                raise not_found("input that takes a tensor and is called", name, whole)
            if hasattr(shape, "shape"):
                raise InputsError(f"Give the shape of {name!r}, not an array.")
            if not isinstance(shape, Sequence) or not all(isinstance(n, Integral) and n >= 0 for n in shape):
                raise InputsError(f"The shape of {name!r} must be whole numbers of 0 or more, not {shape!r}.")
            whole[name] = tuple(map(int, shape))
        return whole

    @cached_property
    def _separate(self) -> Space:
        named = self.analysis.dimensions
        return Space(Dimensions(self._model, named.feeds, named.generated, separate=True))

    def _accepts_disagreeing(self, shapes: dict[str, Shape]) -> bool | None:
        """Where one name has two sizes, a node may refuse them. If none does, the runtime still may."""
        point = self._separate.dimensions.point_of(shapes)
        assert point is not None
        finishes = self.analysis.knowledge.finishes(self._separate.outcome(point))
        return False if finishes is False else None

    def shape(self, name: str) -> tuple[Formula, ...]:
        """A value's axes: numbers, Python expressions in the dimensions' names, and None for the unknown."""
        model = self._model
        graphs = [model.graph, *dict.fromkeys(node.graph for node in model.nodes)]
        owners = [graph for graph in graphs if graph.defines(name)]
        if not owners and (outputs := [n.outputs[0] for n in model.by_name.get(name, ()) if n.outputs]):
            raise NotFoundError(f"{name!r} is a node. Its result is the value {outputs[0]!r}.")
        if not owners:
            raise not_found("value", name, [output for node in model.nodes for output in node.outputs])
        for graph in owners:
            if (found := self.shapes.formulas(graph, name)) is not None:
                return found
        raise NotFoundError(f"Not even the rank of {name!r} is known. {self._why_unknown()}")

    def _why_unknown(self) -> str:
        path = self.analysis.path
        if path.gaps:
            return f"It may lie behind {path.gaps[0].node}: {path.gaps[0].reason}."
        return (
            "It is no tensor, is in a branch that is not taken, or has a rank that varies."
            if path.is_whole
            else "The model fails before it."
        )

    @property
    def unknown(self) -> list[str]:
        """What the conditions do not cover."""
        gaps, lines = self.analysis.path.gaps, []
        if gaps:
            others = len({gap.node for gap in gaps}) - 1
            later = f", and likewise at {words.count(others, 'later node')}" if others else ""
            lines.append(f"whether it gets past {gaps[0].node}: {gaps[0].reason}{later}")
        for name, (low, high) in self.analysis.survey.unexplored().items():
            lines.append(
                f"what happens where {name} is outside {low} to {high}: "
                "the path through the graph changes with the size, and only those sizes were followed"
            )
        for statement in self.analysis.refuted:
            lines.append(
                f"what happens unless {statement.text}: the formulas require that, and a real run at "
                f"{in_words(statement.bad, statement.names)} does not agree"
            )
        lines += self._unexamined() if self.analysis.has_base else []
        return lines + list(islice(self._doubts(), 1))

    def _unexamined(self) -> Iterator[str]:
        survey, unstated = self.analysis.survey, self.analysis.unstated
        if survey.left_out:
            yield (
                f"what the model needs of {words.listing(survey.left_out)}: "
                f"only {words.count(len(survey.lines), 'dimension')} could be examined size by size"
            )
        if unstated:
            yield (
                f"why it goes wrong at {in_words(unstated, unstated)}, which meets every condition above: "
                "that has no short formula, but accepts knows it"
            )
        for points, scan in () if survey.unexplored() else (*survey.scans, survey.far):
            if not (covered := scan.each(outcome.is_covered for outcome in scan.outcomes)).all():
                sizes = point_at(points, int(covered.argmin()))
                yield f"what happens at {in_words(sizes, sizes)}: that way through the graph was not walked"
                return

    @property
    def examined(self) -> str:
        """The range that the conditions were read off. Empty if all is derived, or if `unknown` gives it."""
        survey = self.analysis.survey
        if survey.is_derived or survey.unexplored() or not (survey.lines and self.analysis.has_base):
            return ""
        dense = min(line[name][-1] for name, line in survey.lines.items())
        sampled = (
            "larger ones, and of combinations" if survey.base.keys() - survey.free[:1] else "larger ones"
        )
        return f"each size from 1 to {dense:,}, and samples of {sampled}"

    def _doubts(self) -> Iterator[str]:
        analysis = self.analysis
        for points, scan in (*analysis.survey.scans, analysis.survey.far):
            for at in sorted(np.unique(scan.which, return_index=True)[1]):
                outcome, sizes = scan.at(at), point_at(points, at)
                doubt = outcome.first("doubt", "claim")
                if (
                    doubt
                    and not outcome.first("fails", "huge")
                    and analysis.knowledge.finishes(outcome) is None
                ):
                    changed = [name for name, size in sizes.items() if size != analysis.base[name]]
                    where = f" at {in_words(sizes, changed)}" if changed else ""
                    reason = doubt.text or "that depends on the inputs' values, or on the runtime"
                    yield f"whether it gets past {doubt.node or 'the inputs'}{where}: {reason}"

    @property
    def remarks(self) -> list[str]:
        analysis, base = self.analysis, self.analysis.base
        remarks = list(analysis.remarks)
        remarks += [f"your inputs have another fault: {fault.message}" for fault in self._other_faults[:1]]
        failure = analysis.space.outcome(base).failure
        if not analysis.has_base and failure:
            sizes = f"at {in_words(base, base)}, " if base else ""
            remarks.append(f"no sizes were found that it accepts; {sizes}{consequence('fails', failure)}")
            remarks += [
                f"the search ended at the limit on work; {how_to_raise('work')}"
            ] * analysis.space.is_spent
        if not base and not analysis.has_base and analysis.knowledge.loads:
            remarks.append(
                "no size is free, so the inputs' values may be at fault; check looks for the cause"
            )
        return remarks

    def _inputs(self) -> dict[str, str]:
        dimensions = self.analysis.dimensions
        return {
            name: tensors.type_label(self._model.feedable[name].type)
            + (f"[{', '.join(map(str, dimensions.written_shape(name)))}]" if hasattr(feed, "shape") else "")
            for name, feed in dimensions.feeds.items()
        }

    def headline(self) -> str:
        analysis, name = self.analysis, self._model.name
        inputs = words.listing([f"{feed}: {label}" for feed, label in self._inputs().items()], _MOST_INPUTS)
        if not (analysis.has_base and analysis.knowledge.loads):
            return f"{name} declares  {inputs}  and was not seen to accept any size"
        is_partial = bool(self.unknown) or not analysis.knowledge.finishes_at_all
        if self.conditions:
            return f"{name} accepts  {inputs}  {'only ' * is_partial}where"
        if not analysis.base:
            return f"{name} has no free dimension, and takes only  {inputs}"
        if is_partial or not analysis.survey.is_derived:
            return f"{name} takes  {inputs}  and no condition on the sizes was found"
        return f"{name} accepts  {inputs}  at every size from 1 on"

    def lines(self) -> list[str]:
        conditions = self.conditions
        width = max((len(c.text) for c in conditions if len(c.text) <= _WIDEST), default=0)
        told = []
        for condition in conditions:
            *own_line, text = [condition.text, ""] if len(condition.text) > width else [condition.text]
            told += [*own_line, f"{text:<{width}}   else {condition.otherwise}   ({condition.evidence})"]
        told += [f"examined: {self.examined}"] if self.examined else []
        return [self.headline(), *told, *(f"unknown: {line}" for line in self.unknown), *self.remarks]

    def to_dict(self) -> dict[str, Any]:
        dimensions, breaking = self.analysis.dimensions, self.breaking_inputs
        return {
            "schema": SCHEMA,
            "inputs": {name: dimensions.written_shape(name) for name in self._whole({})},
            "dimensions": self.dimensions,
            "conditions": [condition.to_dict() for condition in self.conditions],
            "examined": self.examined,
            "unknown": self.unknown,
            "remarks": self.remarks,
            "breaking_shapes": breaking
            and {name: list(getattr(feed, "shape", ())) for name, feed in breaking.items()},
        }

    def __repr__(self) -> str:
        return "\n  ".join(map(words.plain, self.lines()))
