"""Answer, on demand, where one axis or one element of a trace comes from."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.base.walks import ways_back
from onnxscope.operators import sequences
from onnxscope.operators.call import ELEMENTS, SHAPES, Call, Dims, dims_of
from onnxscope.operators.names import known_name
from onnxscope.operators.terms import Branch, Conflict, Ref, Requirement, Term, empty_axes
from onnxscope.provenance.running import RuleEnding, excuse, run_rule
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace


@dataclass(frozen=True)
class Prediction:
    """What an operator's rule makes of a step's operands, whether or not the step succeeded."""

    shapes: tuple[Dims, ...]
    conflicts: list[Conflict]  # the unmet requirements, in words
    requirements: list[Requirement]
    branches: list[Branch]
    outcome: RuleEnding  # unless the rule answered, there are no shapes and the lists may be incomplete


class Provenance:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.read: Callable[[Value], Array] = lru_cache(8)(trace.read)
        self._inserted = lru_cache(2)(self._replay)
        self._predictions: dict[Step, Prediction] = {}
        self._links: dict[Ref, Term] = {}
        self._roots: dict[Ref, Ref] = {}
        self._element_branches: dict[Ref, list[Branch]] = {}
        self._items: dict[tuple[Value, int], Value] = {}

    def call(self, step: Step) -> Call:
        return Call(step, self.read, self.item, self.trace.summary)

    def predict(self, step: Step) -> Prediction:
        if step not in self._predictions:
            self._predictions[step] = self._predict(step)
        return self._predictions[step]

    def _predict(self, step: Step) -> Prediction:
        rule, call = SHAPES.get(step.spec.kind), self.call(step)
        if rule is None:
            return Prediction((), [], [], [], "no-rule")
        made, outcome = run_rule(step, lambda: rule(call))
        if isinstance(made, list):
            made = (made,) * len(step.spec.outputs)
        return Prediction(made or (), call.conflicts, call.requirements, call.branches, outcome)

    def branches(self, ref: Ref) -> list[Branch]:
        """The branches that were taken for a ref's link. Those that are binding limit where it holds."""
        link, value, step = self.link(ref), ref.value, ref.value.step
        if ref.kind == "data" or step is None or link.kind == "guess":
            return []
        if value.role == "alias" and step.spec.kind == "If":
            condition = self.call(step).element(0)
            return [Branch(condition, "!=", Term(0), "side")]
        if ref.kind == "element":
            return self._element_branches.get(ref, [])
        if value.role == "item":
            return self._chunk(step, value.slot).branches
        if value.role != "result":
            return []
        concerned = (None, ref.at, ref.at - len(value.shape))
        return [branch for branch in self.predict(step).branches if branch.axis in concerned]

    def _chunk(self, step: Step, index: int) -> Prediction:
        """The prediction for one tensor in a sequence that a step made."""
        if step.op != "SplitToSequence":
            return Prediction((), [], [], [], "no-rule")
        call = self.call(step)
        dims, outcome = run_rule(step, lambda: sequences.chunk_shape(call, index))
        return Prediction(() if dims is None else (dims,), [], call.requirements, call.branches, outcome)

    def link(self, ref: Ref) -> Term:
        """One step back. Its number is always the recorded one."""
        if ref not in self._links:
            follow = {"axis": self._axis, "element": self._element, "data": self._data}[ref.kind]
            self._links[ref] = follow(ref)
        return self._links[ref]

    def root(self, ref: Ref) -> Ref:
        """Follow copies back to where the number was given or computed."""
        way = []
        while ref not in self._roots and (link := self.link(ref)).kind == "copied" and link.ref:
            way.append(ref)
            ref = link.ref
        root = self._roots.get(ref, ref)
        self._roots |= dict.fromkeys(way, root)  # a size that a Loop hands on has a long way
        return root

    def feeds_behind(self, refs: Iterable[Ref]) -> list[Ref]:
        """The axes, elements and data of feeds that decide these."""
        return [ref for ref in self.ways(refs, lambda link: link.sources) if ref.value.role == "input"]

    def ways(self, refs: Iterable[Ref], follow: Callable[[Term], Iterable[Ref]]) -> dict[Ref, Ref | None]:
        """Every ancestor, nearest first, with the next ref on its shortest way to one of these."""
        return ways_back(refs, lambda ref: follow(self.link(ref)))

    def deciding_inputs(self, refs: Iterable[Ref]) -> list[str]:
        """Names of feeds, leaving out those that only lend a size which the model fixes anyway."""
        behind = self.feeds_behind(refs)
        names = {ref.value.name for ref in [ref for ref in behind if not self.is_fixed(ref)] or behind}
        return [name for name in self.trace.model.feedable if name in names]

    def is_fixed(self, feed: Ref) -> bool:
        dims = self.trace.model.feedable[feed.value.name].dims or ()
        return feed.kind == "axis" and dims[feed.at : feed.at + 1] == (feed.value.shape[feed.at],)

    def item(self, sequence: Value, index: int) -> Value:
        """The value that stands at a place of a sequence: the tensor that was put there, if there is one."""
        content = sequence.content.data[index]
        found = self._items.get((sequence, index)) or self._inserted(sequence).get(id(content))
        if found is None:
            maker, type_ = sequence, tensors.tensor_type(content.element)
            while maker.role == "alias":
                maker = maker.sources[0]
            found = replace(maker, type=type_, content=content, slot=index, sources=(maker,))
            if maker.role != "input":
                found = replace(found, name=f"{maker.name}[{index}]", role="item", sources=())
        self._items[sequence, index] = found
        return found

    def _replay(self, sequence: Value) -> dict[int, Value]:
        """Replay how a sequence was built, and map its contents to the values that were put in."""
        edits: list[Step] = []
        start = sequence
        while start.role == "alias" or (
            start.step and start.step.op in ("SequenceInsert", "SequenceErase", "Identity")
        ):
            if start.role != "alias" and start.step:
                edits.append(start.step)
            start = start.sources[0] if start.role == "alias" else edits[-1].inputs[0]
        items: list[Value | None] = [None] * start.shape[0]
        if start.step and start.step.op == "SequenceConstruct":
            items = list(start.step.inputs)
        for step in reversed(edits):
            inserting = step.op == "SequenceInsert"
            given = step.inputs[2 if inserting else 1 :]
            place = int(self.read(given[0]).item()) if given else len(items) - (not inserting)
            if inserting:
                items.insert(place, step.inputs[1])
            elif step.op == "SequenceErase":
                del items[place]
        pairs = zip(sequence.content.items, items, strict=False)
        return {id(content): value for content, value in pairs if value}

    def _given(self, ref: Ref, number: object) -> Term | None:
        """A number that no computation made: from a feed, a constant, or the other side of a border."""
        value = ref.value
        if value.role == "input":
            return Term(number, how="input")
        if value.is_literal:
            return Term(number)
        if value.role == "counter":
            also = tuple(Ref("element", trips) for trips in value.sources)
            return Term(number, how="data", note="the number of the iteration", also=also)
        if value.role == "alias":
            return Term(number, ref=ref._replace(value=value.sources[0]), also=guards(value))
        return None

    def _axis(self, ref: Ref) -> Term:
        value, axis, size = ref.value, ref.at, ref.value.shape[ref.at]
        if value.role == "slice":
            return dims_of(value.sources[0])[axis + (axis >= value.slot)]
        if value.role == "narrowed":
            return dims_of(value.sources[0])[axis]
        if value.role == "stack":
            return self._stacked(value)[axis]
        if given := self._given(ref, size):
            return given
        step = value.step
        if step is None:
            return Term(size, how="guess")
        if value.role == "item":
            prediction, slot = self._chunk(step, value.slot), 0
        else:
            prediction, slot = self.predict(step), value.slot
        for dims in prediction.shapes[slot : slot + 1]:
            if len(dims) == len(value.shape) and dims[axis].number == size:
                return dims[axis]
        uncovered = prediction.outcome == "answered" and slot >= len(prediction.shapes)
        return _guess(step, ref, excuse(step, "no-rule" if uncovered else prediction.outcome))

    def _stacked(self, value: Value) -> Dims:
        step, dims = value.step, dims_of(value.sources[0])
        assert step
        trips = Term(len(value.sources), how="data", note="one entry for each iteration", also=guards(value))
        if step.op == "Loop":
            limit = [self.call(step).element(0)] if step.operands[0] else []
            return [limit[0] if limit and limit[0].number == trips.number else trips, *dims]
        scanned = step.spec.attribute("num_scan_inputs")
        trips = dims_of(step.inputs[-scanned])[step.spec.attribute("scan_input_axes", [0])[0]]
        axes = step.spec.attribute("scan_output_axes")
        dims.insert(axes[value.slot - len(step.inputs) + scanned] % (len(dims) + 1) if axes else 0, trips)
        return dims

    def _element(self, ref: Ref) -> Term:
        value, step = ref.value, ref.value.step
        number = self.read(value).item(ref.at)
        if given := self._given(ref, number):
            return given
        if value.role == "narrowed":
            wide = self.read(value.sources[0]).item(ref.at)
            return Term(number, note=f"{wide} becomes {number} in int32" if wide != number else "")
        if step and value.role == "result" and (made := self._by_rule(step, ref, number)):
            return made
        data = self._data(ref)
        empty = (axis for source in data.also for axis in empty_axes(source.value))
        inherits = tuple(empty) if number == 0 else ()
        return data.but(number=number, inherits=inherits, note=self._made_from(step) or data.note)

    def _by_rule(self, step: Step, ref: Ref, number: object) -> Term | None:
        """An element's formula, if its operator has a rule that gives the recorded number."""
        rule, call = ELEMENTS.get(step.spec.kind), self.call(step)
        if rule is None or not isinstance(number, int | float):
            return None
        position = tuple(int(at) for at in np.unravel_index(ref.at, ref.value.shape))
        made, outcome = run_rule(step, lambda: rule(call, position, ref.value.slot))
        if outcome == "bug":
            return self._data(ref).but(number=number, how="guess", note=excuse(step, outcome))
        if made is None or not isinstance(made.number, int | float):
            return None
        close = isinstance(number, float) and math.isclose(made.number, number, rel_tol=1e-3)
        if made.number != number and not close:
            return None
        self._element_branches[ref] = call.branches
        return made.but(number=number)

    def _made_from(self, step: Step | None) -> str:
        operand = next((value for value in step.inputs if not value.is_literal), None) if step else None
        if operand is None or not operand.is_tensor:
            return ""
        low, high = (end if end is None else words.number(end) for end in self.trace.summary(operand)[:2])
        text = f"it is computed from the data of {known_name(operand)}"
        if low is None:
            return text
        if low == high:
            return f"{text}, in which every element is {low}"
        return f"{text}, which runs from {low} to {high}"

    def _data(self, ref: Ref) -> Term:
        value, step = ref.value, ref.value.step
        if value.role == "input" or value.is_literal:
            return Term(math.nan, how="input" if value.role == "input" else "constant")
        if step and step.spec.kind in ("Shape", "Size"):
            axes = tuple(size.ref for size in dims_of(step.inputs[0]) if size.ref)
            return Term(math.nan, how="data", also=axes)
        operands = value.sources or ((*step.inputs, *step.related) if step else ())
        also = (*(Ref("data", operand) for operand in operands), *guards(value))
        return Term(math.nan, how="data", note="it is computed from the data", also=also)


def guards(value: Value) -> tuple[Ref, ...]:
    """The condition of the If, or the trip count and conditions of the Loop, that a value came out of."""
    step = value.step
    if not step or step.spec.kind not in ("If", "Loop"):
        return ()
    deciding = (*step.operands[:2], *(step.related if step.inner else ()))
    return tuple(Ref("element", guard) for guard in deciding if guard)


def _guess(step: Step, ref: Ref, reason: str) -> Term:
    """Where no rule gives the size, an operand's axis of the same size is the likeliest source."""
    size = ref.value.shape[ref.at]
    alike = [dim for operand in step.inputs for dim in dims_of(operand) if dim.number == size]
    alike.sort(key=lambda dim: (dim.ref and dim.ref.value.is_literal, dim.ref and dim.ref.at != ref.at))
    if alike and alike[0].ref:
        return alike[0].but(how="guess", note=f"a guess: {reason}, and {alike[0].ref.name} has the same size")
    also = tuple(Ref("data", operand) for operand in step.inputs)
    note = f"a guess: {reason}, and no operand has an axis of this size"
    return Term(size, how="guess", note=note, also=also)
