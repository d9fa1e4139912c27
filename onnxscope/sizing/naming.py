"""The formulas for the axes of one run. A formula counts only if it gives the size that was recorded."""

import re

from onnxscope.model.graph import Graph
from onnxscope.operators.terms import Ref
from onnxscope.sizing.analysis import Analysis
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.shapes import Formula, Shapes
from onnxscope.sizing.symbolic import Symbolic
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

NAME = re.compile(r"\b[A-Za-z_]\w*")
_UNFIT = ("rank", "layout", "shape")  # such a feed says nothing about the model's dimensions
_FUNCTIONS = {function.__name__: function for function in (min, max, int, round, pow)}


class _ShapesAlone(Dimensions):
    """The feeds without their numbers, so that a formula holds whatever the feeds contain."""

    def inputs(self) -> dict[str, Symbolic]:
        return {name: Symbolic(made.dims, made.element) for name, made in super().inputs().items()}


class Naming:
    """It is complete when it is made, so any thread may read it."""

    def __init__(self, trace: Trace) -> None:
        feeds = trace.feeds
        unfit = {name for f in feeds.faults if f.problem in _UNFIT and not f.repair for name in f.names}
        fitting = {name: feed for name, feed in feeds.values.items() if name not in unfit}
        self.dimensions = _ShapesAlone(trace.model, fitting, feeds.generated)
        self._analysis = Analysis(self.dimensions, None)
        self._shapes = Shapes(self._analysis)
        self._numbers: dict[Formula, object] = {}
        shapes: dict[tuple[Graph, str], set[tuple[int, ...]]] = {}
        for values in list(trace.named.values()):  # the recording may still be adding to it
            for value in values:
                if value.is_tensor and value.role != "weight":
                    shapes.setdefault((value.frame.graph, value.name), set()).add(value.shape)
        self.known = {
            key: found for key, seen in shapes.items() if (found := self._agreeing(key, seen)) is not None
        }
        self.is_complete = all(None not in self.known.get(key, (None,)) for key in shapes)

    def _agreeing(self, key: tuple[Graph, str], seen: set[tuple[int, ...]]) -> tuple[Formula, ...] | None:
        """In a loop, a formula must give the size of every iteration."""
        formulas = self._shapes.formulas(*key)
        if formulas is None or any(len(shape) != len(formulas) for shape in seen):
            return None
        return tuple(
            formula if all(self._number(formula) == shape[axis] for shape in seen) else None
            for axis, formula in enumerate(formulas)
        )

    def _number(self, formula: Formula) -> object:
        """What the very text that is shown gives. onnxscope wrote it, of numbers and plain names alone."""
        if not isinstance(formula, str):
            return formula
        if formula not in self._numbers:
            try:
                self._numbers[formula] = eval(formula, {"__builtins__": _FUNCTIONS}, self.dimensions.given)
            except (ArithmeticError, TypeError, ValueError, SyntaxError, RecursionError):
                self._numbers[formula] = None
        return self._numbers[formula]

    def of(self, value: Value) -> tuple[Formula, ...]:
        """For each axis its formula, its number if that is the same at all accepted sizes, or None."""
        formulas = self.known.get((value.frame.graph, value.name), ())
        if len(formulas) != len(value.shape):
            return (None,) * len(value.shape)
        pairs = zip(formulas, value.shape, strict=True)
        return tuple(formula if self._number(formula) == size else None for formula, size in pairs)

    def keeps_its_rank(self, graph: Graph, name: str) -> bool:
        """Whether a value has one rank on all the ways through the model that were followed."""
        made = (path.values.get((graph, name)) for path in self._analysis.space.paths)
        return len({None if value.dims is None else len(value.dims) for value in made if value}) == 1

    def sentence(self, ref: Ref) -> str:
        """How `why` ends; empty unless the free dimensions are known to decide that axis."""
        formula = self.of(ref.value)[ref.at] if ref.kind == "axis" else None
        if not isinstance(formula, str):
            return ""
        given, mentioned = self.dimensions.given, NAME.findall(formula)
        names = self.dimensions.explained
        if formula in given:
            return f"as a formula: {names[formula]}, which is {given[formula]} here"
        values = ", ".join(f"{names[name]} = {size}" for name, size in given.items() if name in mentioned)
        return f"as a formula: {formula}, which is {ref.value.shape[ref.at]} at {values}"
