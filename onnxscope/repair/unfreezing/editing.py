"""Turn the frozen sizes that a walk has found into edits, and into lines that say what they change."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxscope.base import words
from onnxscope.inputs.resizing import Axis, free_axes
from onnxscope.model.edit import ClearAnnotations, Edit, SortNodes
from onnxscope.model.graph import Declared, Dim
from onnxscope.model.rewiring import DeclareShape, DropUnused, Splice
from onnxscope.repair.unfreezing.building import SizeAdditions
from onnxscope.repair.unfreezing.factors import Reading, Size, Where, exported, moves, varies
from onnxscope.repair.unfreezing.flow import Flow
from onnxscope.repair.unfreezing.growing import grown
from onnxscope.repair.unfreezing.walk import main_steps
from onnxscope.trace.steps import Step, Value
from onnxscope.trials.case import DeclinedError


@dataclass
class Plan:
    edits: list[Edit] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    replaced: set[tuple[int, int]] = field(default_factory=set)  # operands, by node and slot


class Planner:
    def __init__(self, flow: Flow, freed: Mapping[Axis, str]) -> None:
        self._flow, self._freed, self._model = flow, freed, flow.trace.model
        self._builder, self._plan = SizeAdditions(self._model), Plan()
        self._free = free_axes(self._model, flow.trace.feeds.values)
        self._unused: list[str] = []

    def plan(self) -> Plan:
        """Raises DeclinedError where the file does not hold what another size needs."""
        plan, graph = self._plan, self._model.graph
        plan.edits.append(ClearAnnotations())
        for declared in graph.inputs:
            self._free_input(declared)
        for declared in graph.outputs:
            self._declare_output(declared)
        frozen: dict[int, dict[tuple[int, Where], dict[int, Size]]] = {}
        for spot, size in (self._flow.tied | self._flow.patches).items():
            frozen.setdefault(spot.node, {}).setdefault((spot.slot, spot.where), {})[spot.at] = size
        for step in main_steps(self._flow.trace):
            if counted := self._flow.countings.get(step.spec.id):
                self._count(step, counted)
            for (slot, where), sizes in frozen.get(step.spec.id, {}).items():
                if (step.spec.id, slot) not in plan.replaced:
                    (self._grow if where == "axis" else self._compute)(step, slot, sizes)
        plan.edits += [DropUnused(tuple(self._unused)), SortNodes()]
        return plan

    def _free_input(self, declared: Declared) -> None:
        dims = tuple(
            self._freed.get(Axis(declared.name, at), dim) for at, dim in enumerate(declared.dims or ())
        )
        if declared.dims and dims != declared.dims:
            self._plan.edits.append(DeclareShape(declared.name, dims))
            change = f"{words.brackets(declared.dims)} → {words.brackets(dims)}"
            self._plan.changes.append(f"the input {declared.name}: {change}")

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
        new = [sizes.get(at, size) for at, size in enumerate(old)]
        made = builder.shape(new) if operand.shape else builder.reshaped(builder.size(new[0]), [])
        change = f"{self._list_text(old)} → {self._list_text(new)}"
        self._replace(step, slot, builder.cast(made, operand.dtype), change)

    def _grow(self, step: Step, slot: int, sizes: dict[int, Size]) -> None:
        operand = _operand(step, slot)
        made = grown(self._builder, self._flow.trace.read(operand), sizes, step.op == "GatherND")
        label = f"the constant {operand.name} {words.brackets(operand.shape)}"
        if made is None:
            at, size = next(iter(sizes.items()))
            raise DeclinedError(
                f"{step.spec} needs axis {at} of {label} to follow {self._text(size)}. It is a table or "
                f"a weight with numbers for {operand.shape[at]} places, and the file holds no others"
            )
        new = [self._text(sizes[at]) if at in sizes else size for at, size in enumerate(operand.shape)]
        self._replace(step, slot, made, f"{label} is built as {words.brackets(new)}")

    def _count(self, step: Step, sizes: list[Size]) -> None:
        builder = self._builder
        made = builder.node("Reshape", [builder.counting(sum(sizes, ())), builder.shape(sizes)])
        change = f"its indices count through {self._list_text(sizes)}"
        self._replace(step, 1, builder.cast(made, _operand(step, 1).dtype), change)

    def _replace(self, step: Step, slot: int, made: str, change: str) -> None:
        self._plan.edits.append(Splice(step.spec.id, self._builder.take(), ((slot, made),)))
        self._plan.changes.append(f"{step.spec}: {change}")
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
        if reading.where == "item":
            return f"{reading.value}[{reading.at}]"
        axis = Axis(reading.value, reading.at)
        return self._freed.get(axis) or self._free.get(axis) or axis.name


def _operand(step: Step, slot: int) -> Value:
    value = step.operands[slot]
    assert value
    return value
