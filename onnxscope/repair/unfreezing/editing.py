"""Turn frozen sizes into edits, which compute a size or build a constant while the model runs."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Array
from onnxscope.inputs.resizing import Axis, free_axes
from onnxscope.model.edit import ClearAnnotations, Edit, SortNodes
from onnxscope.model.graph import Declared, Dim
from onnxscope.model.rewiring import DeclareShape, DropUnused, Splice
from onnxscope.repair.unfreezing.building import SizeAdditions
from onnxscope.repair.unfreezing.flow import Flow, Reading, Size, Spot, Where, exported, moves, varies
from onnxscope.repair.unfreezing.formulas import Formula
from onnxscope.repair.unfreezing.operators import main_steps
from onnxscope.repair.unfreezing.tables import MOST_FITTED, Made, Table, grown
from onnxscope.trace.steps import Step, Value
from onnxscope.trials.case import DeclinedError

_MOST_SIBLINGS = 16


@dataclass
class Plan:
    edits: list[Edit] = field(default_factory=list)
    changed: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # the places, by kind and change
    replaced: set[tuple[int, int]] = field(default_factory=set)  # operands, by node and slot
    generated: list[str] = field(default_factory=list)  # a doubt for each table that a formula stands for
    guesses: Mapping[Spot, Formula] = field(default_factory=dict)

    @property
    def changes(self) -> list[str]:
        """One line for the same change in all layers."""
        return [
            f"{kind} {first}{f' and {len(others)} more' if others else ''}: {change}"
            for (kind, change), (first, *others) in self.changed.items()
        ]

    def note(self, kind: str, place: str, change: str) -> None:
        places = self.changed.setdefault((kind, change), [])
        places += [place] * (place not in places)


class Planner:
    def __init__(self, flow: Flow, freed: Mapping[Axis, str], guesses: Mapping[Spot, Formula]) -> None:
        self._flow, self._freed, self._model = flow, freed, flow.trace.model
        self._builder, self._plan = SizeAdditions(self._model), Plan(guesses=guesses)
        self._free = free_axes(self._model, flow.trace.feeds.values)
        self._unused: list[str] = []
        self._tables: dict[str, Value] = {}
        self._grown: dict[Hashable, Made | None] = {}  # all layers may read one table

    def plan(self) -> Plan:
        """Raises DeclinedError where the file does not hold what another size needs."""
        plan, graph, flow = self._plan, self._model.graph, self._flow
        plan.edits.append(ClearAnnotations())
        for declared in graph.inputs:
            self._free_input(declared)
        for declared in graph.outputs:
            self._declare_output(declared)
        frozen: dict[int, dict[tuple[int, Where], dict[int, Size]]] = {}
        for spot, size in (flow.tied | flow.patches | flow.repeats).items():
            frozen.setdefault(spot.node, {}).setdefault((spot.slot, spot.where), {})[spot.at] = size
        for spot in plan.guesses:
            frozen.setdefault(spot.node, {}).setdefault((spot.slot, spot.where), {})
        steps = [(step, frozen.get(step.spec.id, {})) for step in main_steps(flow.trace)]
        tables = [_operand(step, slot) for step, spots in steps for slot, where in spots if where == "axis"]
        self._tables = {table.name: table for table in tables}
        for step, spots in steps:
            if counted := flow.countings.get(step.spec.id):
                self._count(step, counted)
            for (slot, where), sizes in spots.items():
                if (step.spec.id, slot) not in plan.replaced:
                    self._edit(step, slot, where, sizes)
        plan.edits += [DropUnused(tuple(self._unused)), SortNodes()]
        return plan

    def _edit(self, step: Step, slot: int, where: Where, sizes: dict[int, Size]) -> None:
        if where == "number":
            self._compute_number(step, slot)
        elif where == "item":
            self._compute(step, slot, sizes)
        elif step.spec.inputs[slot] in self._flow.axes:
            self._repeat(step, slot, sizes)
        else:
            self._grow(step, slot, sizes)

    def _free_input(self, declared: Declared) -> None:
        dims = tuple(
            self._freed.get(Axis(declared.name, at), dim) for at, dim in enumerate(declared.dims or ())
        )
        if declared.dims and dims != declared.dims:
            self._plan.edits.append(DeclareShape(declared.name, dims))
            change = f"{words.brackets(declared.dims)} → {words.brackets(dims)}"
            self._plan.note("the input", declared.name, change)

    def _declare_output(self, declared: Declared) -> None:
        axes = self._flow.axes.get(declared.name, [])
        if declared.dims and len(axes) == len(declared.dims):
            dims = tuple(self._output_dim(size, dim) for size, dim in zip(axes, declared.dims, strict=True))
            self._plan.edits.append(DeclareShape(declared.name, dims))

    def _output_dim(self, size: Size, declared: Dim) -> Dim:
        if not moves(size):
            return declared
        return next((name for name in self._freed.values() if name == self._text(size)), None)

    def _compute(self, step: Step, slot: int, sizes: dict[int, Size]) -> None:
        operand, builder = _operand(step, slot), self._builder
        old = self._flow.items_of(operand)
        spots = (Spot(step.spec.id, slot, "item", at) for at in range(len(old)))
        items = [self._item(spot, sizes.get(spot.at), size) for spot, size in zip(spots, old, strict=True)]
        made = builder.joined([value for value, _ in items])
        made = made if operand.shape else builder.reshaped(made, [])
        change = f"{self._list_text(old)} → {words.brackets(text for _, text in items)}"
        self._replace(step, slot, builder.cast(made, operand.dtype), change)

    def _item(self, spot: Spot, size: Size | None, old: Size) -> tuple[str, str]:
        """Its value, and its text."""
        if formula := self._plan.guesses.get(spot):
            return formula.built(self._builder, np.dtype(np.int64)), str(formula)
        times, plus = self._flow.shifts.get(spot, (1, 0)) if size else (1, 0)
        text = "-" * (times < 0) + self._text(size or old) + f"+{plus}" * bool(plus)
        return self._builder.linear(size or old, times, plus), text

    def _compute_number(self, step: Step, slot: int) -> None:
        operand, builder = _operand(step, slot), self._builder
        formula = self._plan.guesses[Spot(step.spec.id, slot, "number", 0)]
        made = builder.reshaped(formula.built(builder, operand.dtype), [1] * len(operand.shape))
        if operand.content.count > 1:
            axes = self._flow.axes_of(step, slot)
            made = builder.node("Expand", [made, builder.shape(axes)])
        self._replace(step, slot, made, f"{words.number(formula.exported)} → {formula}")

    def _grow(self, step: Step, slot: int, sizes: dict[int, Size]) -> None:
        if Spot(step.spec.id, slot, "number", 0) in self._plan.guesses:
            return self._compute_number(step, slot)
        operand = _operand(step, slot)
        is_grid = step.op == "GatherND"
        if (key := (operand.name, is_grid, *sizes.items())) not in self._grown:
            table = Table(self._flow.trace.read(operand), sizes, is_grid, self._siblings(operand))
            self._grown[key] = grown(self._builder, table)
        made = self._grown[key]
        label = f"the constant {operand.name} {words.brackets(operand.shape)}"
        if made is None:
            at = min(sizes, key=Table(self._flow.trace.read(operand), sizes).repeats_along)
            size = sizes[at]
            raise DeclinedError(
                f"{step.spec} needs axis {at} of {label} to follow {self._text(size)}. It is a table or "
                f"a weight with numbers for {operand.shape[at]} places, and no formula was found for them"
            )
        new = [self._text(sizes[at]) if at in sizes else size for at, size in enumerate(operand.shape)]
        change = f"a constant of {words.brackets(operand.shape)} is built as {words.brackets(new)}"
        if made.formula:
            change += f", from {made.formula}"
            self._plan.generated.append(f"{label} is taken to go on as {made.formula}")
        return self._replace(step, slot, made.value, change)

    def _siblings(self, operand: Value) -> list[Array]:
        """The nearest tables of its shape. A sine's cosine is seldom far off."""
        if operand.content.count > MOST_FITTED:
            return []
        alike = [name for name, table in self._tables.items() if table.shape == operand.shape]
        own = alike.index(operand.name)
        nearest = sorted(range(len(alike)), key=lambda at: abs(at - own))[1:_MOST_SIBLINGS]
        return [self._flow.trace.read(self._tables[alike[at]]) for at in nearest]

    def _repeat(self, step: Step, slot: int, sizes: dict[int, Size]) -> None:
        builder, made = self._builder, step.spec.inputs[slot]
        for axis, size in sizes.items():
            places = builder.constant(np.arange(exported(size)).reshape([f.exported for f in size]))
            places = builder.node("Expand", [places, builder.shape([(factor,) for factor in size])])
            made = builder.node("Gather", [made, builder.reshaped(places, [-1])], axis=axis)
        texts = words.listing([self._text(size) for size in sizes.values()])
        self._replace(step, slot, made, f"an operand that was made for one row is repeated to {texts}")

    def _count(self, step: Step, sizes: list[Size]) -> None:
        builder = self._builder
        made = builder.node("Reshape", [builder.counting(sum(sizes, ())), builder.shape(sizes)])
        change = f"its indices count through {self._list_text(sizes)}"
        self._replace(step, 1, builder.cast(made, _operand(step, 1).dtype), change)

    def _replace(self, step: Step, slot: int, made: str, change: str) -> None:
        self._plan.edits.append(Splice(step.spec.id, self._builder.take(), ((slot, made),)))
        self._plan.note(step.op, step.spec.name, change)
        self._plan.replaced.add((step.spec.id, slot))
        self._unused.append(step.spec.inputs[slot])

    def _list_text(self, sizes: list[Size]) -> str:
        return words.brackets([self._text(size) for size in sizes])

    def _text(self, size: Size) -> str:
        if not varies(size):
            return str(exported(size))
        parts = []
        for factor in size:
            if isinstance(factor.source, Reading):
                parts.append(self._reading_text(factor.source) + f"/{factor.divisor}" * (factor.divisor > 1))
            elif factor.exported != 1:
                parts.append(str(factor.exported))
        return "*".join(parts)

    def _reading_text(self, reading: Reading) -> str:
        """A size that the model computes is told by the dimensions that it is a function of."""
        axis = Axis(reading.value, reading.at)
        if reading.where == "axis" and (axis in self._freed or axis in self._free):
            return self._freed.get(axis) or self._free[axis] or axis.name
        return f"f({','.join(sorted(reading.roots))})" if reading.roots else "?"


def _operand(step: Step, slot: int) -> Value:
    value = step.operands[slot]
    assert value
    return value
