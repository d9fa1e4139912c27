"""Everything that rules may read: the trace, its provenance, and the outcomes of plain runs."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from onnxscope.diagnosis.finding import Place
from onnxscope.engine.plain import Outcome
from onnxscope.engine.runner import tidy
from onnxscope.model.graph import Model, Node
from onnxscope.provenance.call import Conflict
from onnxscope.provenance.terms import Ref
from onnxscope.provenance.tracer import Tracer
from onnxscope.provenance.zeros import Zeros
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

T = TypeVar("T")
_NAMED = re.compile(r"Name:'([^']+)'|[Nn]ode \(([^)]+)\)|with name '([^']+)'|Node:(\S+)|Node \(?\"([^\"]+)\"")


class Evidence:
    """`reruns` holds further plain runs: by optimization level, and `unannotated` without value_info.

    `spoiled` is the first step whose result the plain run's optimizations change.
    """

    def __init__(
        self, trace: Trace, plain: Outcome | None, reruns: dict[str, Outcome], spoiled: Step | None = None
    ) -> None:
        self.trace, self.model = trace, trace.model
        self.plain, self.reruns, self.spoiled = plain, reruns, spoiled
        self.tracer = Tracer(trace)
        self.zeros = Zeros(self.tracer)
        self.failures = trace.failures
        self.explained: set[Step] = set()  # symptoms that an earlier rule has a finding for
        self.plain_explained = False
        self._shared: dict[object, Any] = {}

    def shared(self, analysis: Callable[["Evidence"], T]) -> T:
        """The result of an analysis that several rules pick from, made once."""
        if analysis not in self._shared:
            self._shared[analysis] = analysis(self)
        return self._shared[analysis]  # type: ignore[no-any-return]

    @property
    def open_failures(self) -> list[Step]:
        return [step for step in self.failures if step not in self.explained]

    @property
    def runtime(self) -> str:
        return self.trace.runner.store.worker.version or (self.plain and self.plain.runtime) or "The runtime"

    @property
    def refusal(self) -> str:
        """What the plain run said when it failed."""
        return tidy(self.plain.message) if self.plain and self.plain.failed else ""

    def steps_of(self, operators: str) -> list[Step]:
        found = [step for kind in operators.split() for step in self._by_operator.get(kind, ())]
        return sorted(found, key=lambda step: step.index)

    @cached_property
    def _by_operator(self) -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {}
        for step in self.trace.steps:
            found.setdefault(step.spec.kind, []).append(step)
        return found

    def conflicts(self, step: Step) -> list[Conflict]:
        """What a step's operands break. A 0 that the model spells out in a Reshape's target is meant."""
        found = self.tracer.predict(step).conflicts
        return [
            c for c in found if not (c.kind == "copied" and c.left.ref and self.zeros.is_static(c.left.ref))
        ]

    @cached_property
    def reaching_outputs(self) -> set[Value]:
        """The values whose data ends up in an output."""
        starts = [Ref("data", value) for value in self.trace.results if value and not value.is_empty]
        ways = self.tracer.ways(
            starts, lambda link: [r for r in link.also if r.kind == "data" and not r.value.is_empty]
        )
        return {ref.value for ref in ways}

    def involved(self, step: Step) -> list[Ref]:
        """The numbers that a failure is about, or else all of its operands."""
        sides = [
            side for conflict in self.conflicts(step)[:1] for side in (conflict.left, conflict.right) if side
        ]
        return [ref for side in sides for ref in side.sources] or [
            Ref("data", value) for value in step.inputs
        ]

    def inputs(self, refs: list[Ref]) -> tuple[str, ...]:
        return tuple(self.tracer.deciding_inputs(refs))

    @cached_property
    def blamed(self) -> Place | None:
        """The node of the file that the plain run's message is about."""
        node = named_in(self.plain.message, self.model) if self.plain else None
        if node is None:
            return None
        for _ in range(3):  # a fused node goes by the name of its last part, and its first is what failed
            if any(step.spec is node for step in self.trace.steps) or not self.failures or not node.inputs:
                break
            node = (
                node.graph.producers.get(node.inputs[0], node)
                if self.plain and self.plain.stage == "run"
                else node
            )
        steps = [step for step in self.failures or self.trace.steps if step.node == node.name]
        return Place.at(steps[0]) if steps else Place(node)


def named_in(message: str, model: Model) -> Node | None:
    """Optimizers rename nodes after a node or a value that they replace: find the longest such name."""
    for groups in reversed(_NAMED.findall(message)):
        name = "".join(groups)
        if name in model.by_name:
            return model.by_name[name][0]
        matches = [
            (len(n), node)
            for node in model.nodes
            for n in (node.name, *node.outputs)
            if len(n) > 1 and n in name
        ]
        if name.startswith("_inlfunc_"):
            matches = [match for match in matches if match[1].graph.owner] or matches
        if matches:
            return max(matches, key=lambda match: match[0])[1]
    return None
