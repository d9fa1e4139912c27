"""Everything that a diagnosis may read: the trace, its provenance, and the outcomes of plain runs.

Nothing here changes once it is made. What is worked out on demand is only remembered.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxscope.base import tensors
from onnxscope.comparing import fidelity
from onnxscope.comparing.records import Agreement, SecondOpinion
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.model.graph import Model, Node
from onnxscope.operators.terms import Conflict, Ref
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.zeros import Zeros
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.providers import ProviderUse
from onnxscope.trace.content import Outcome, Rerun
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_LONGEST_FUSION = 3  # how many nodes the optimizer may have put behind the one that fails


@dataclass(frozen=True, eq=False)
class Evidence:
    trace: Trace
    outcome: Outcome | None  # of the plain run, if one was made
    reruns: Mapping[Rerun, Outcome] = field(default_factory=dict)
    first_changed: Step | None = None  # the first step whose result the plain run's optimizations change
    agreement: Agreement | None = None  # with the reference, if one was given
    native: SecondOpinion | None = None  # on a run in a browser
    without_data: Failure | None = None  # of a page that does not pass the external data

    @property
    def model(self) -> Model:
        return self.trace.model

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.trace)

    @cached_property
    def zeros(self) -> Zeros:
        return Zeros(self.provenance)

    @cached_property
    def failures(self) -> tuple[Step, ...]:
        return tuple(self.trace.failures)

    @cached_property
    def lost(self) -> Failure | None:
        """What ended the plain run, if that says nothing about the model.

        It does say something if a single step cannot be run either, for lack of memory or within a limit.
        """
        failure = self.outcome.failure if self.outcome else None
        if failure is None or not failure.is_inconclusive:
            return None
        too_large = (s.stage == "limit" or (s.failure and s.failure.is_inconclusive) for s in self.failures)
        return None if any(too_large) else failure

    @property
    def lacks_library(self) -> bool:
        """Whether the plain run stopped at a custom operator that the user's own session could load."""
        backend, failure = self.trace.backend, self.outcome.failure if self.outcome else None
        if not (backend.session and backend.session.loaded and backend.is_onnxruntime and failure):
            return False
        unknown = [step for step in self.failures if step.reason == "unknown-operator"]
        return failure.reason == "unknown-operator" and not any(step.spec.schema for step in unknown)

    @property
    def plain(self) -> Outcome | None:
        """The plain run, if it came to a conclusion."""
        return None if self.lost else self.outcome

    @property
    def plain_failure(self) -> Failure | None:
        return self.plain.failure if self.plain else None

    @property
    def plain_is_finite(self) -> bool:
        return bool(self.plain and not self.plain.failed and self.plain.is_finite)

    def plain_outputs(self) -> dict[str, Any]:
        """What the user's own program gets. Stepping stands in for an output that was too large to fetch."""
        names = [declared.name for declared in self.model.graph.outputs]
        found = dict(zip(names, self.trace.outputs, strict=True))
        for name, content in zip(list(found), self.plain.outputs if self.plain else (), strict=False):
            if content.kind == "tensor" and content.data is not None:
                found[name] = tensors.decode(content.element, content.shape, content.data)
        return found

    @property
    def shown_agreement(self) -> Agreement | None:
        """The one whose tensors stand beside the trace's: the CPU's where it explains more, or is alone."""
        if self.native and (self.native.differing or not self.agreement):
            return self.native.agreement
        return self.agreement

    @cached_property
    def placed(self) -> dict[Node, ProviderUse]:
        """What ran each node in a browser. After an edit, a step may be kept from the run before."""
        known = dict(self.trace.placed)
        by_id = {node.id: use for node, use in reversed(known.items())}
        ran = (s.spec for s in self.trace.steps if not (s.failure or s.inner or s.spec.is_constant))
        return {node: known.get(node) or by_id[node.id] for node in ran if node.id in by_id}

    def finishes(self, rerun: Rerun) -> bool:
        return rerun in self.reruns and not self.reruns[rerun].failed

    @cached_property
    def lowest_bad_level(self) -> str | None:
        return fidelity.lowest_bad_level(self.trace, self.reruns)

    @property
    def runtime(self) -> str:
        return self.trace.runtime or (self.plain and self.plain.runtime) or "The runtime"

    @property
    def refusal(self) -> str:
        """What the plain run said when it failed."""
        return self.plain.message if self.plain else ""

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
        found = self.provenance.predict(step).conflicts
        return [
            c for c in found if not (c.kind == "copied" and c.left.ref and self.zeros.is_static(c.left.ref))
        ]

    @cached_property
    def reaching_outputs(self) -> set[Value]:
        """The values whose data ends up in an output."""
        starts = [Ref("data", value) for value in self.trace.results if value and not value.is_empty]
        ways = self.provenance.ways(
            starts, lambda link: [r for r in link.also if r.kind == "data" and not r.value.is_empty]
        )
        return {ref.value for ref in ways}

    @cached_property
    def non_finite(self) -> tuple[NonFinite, ...]:
        """The outputs with NaN or Inf; if there are none, those in which a node made numbers of them."""
        trace = self.trace
        outputs = [value for value in trace.results if value and not numerics.is_finite(trace, value)]
        if outputs:
            return numerics.follow_outputs(trace, outputs)
        steps = self.steps_of(numerics.HIDING_NAN)
        return tuple(numerics.turned_into_numbers(trace, steps, lambda: self.reaching_outputs))

    def involved(self, step: Step) -> list[Ref]:
        """The numbers that a failure is about, or else all of its operands."""
        sides = [side for c in self.conflicts(step)[:1] for side in (c.left, c.right) if side]
        numbers = [ref for side in sides for ref in side.sources]
        return numbers or numerics.behind(step)

    def inputs(self, refs: list[Ref]) -> tuple[str, ...]:
        return tuple(self.provenance.deciding_inputs(refs))

    def dimension_of(self, feed: Ref) -> int | str | None:
        """What the model declares for an axis of a feed."""
        dims = self.model.feedable[feed.value.name].dims or ()
        return dims[feed.at] if feed.kind == "axis" and feed.at < len(dims) else None

    @cached_property
    def blamed(self) -> Place | None:
        """The node of the file that the plain run's failure is about."""
        failure = self.plain_failure
        node = named_in(failure, self.model) if failure else None
        if failure is None or node is None:
            return None
        if failure.stage == "run" and self.failures:
            node = self._first_of_fusion(node)
        steps = [step for step in self.failures or self.trace.steps if step.node == node.name]
        return Place.at(steps[0]) if steps else Place(node)

    def _first_of_fusion(self, node: Node) -> Node:
        """A fused node is named after its last part, which stepping never reached if the first failed."""
        reached = {step.spec for step in self.trace.steps}
        for _ in range(_LONGEST_FUSION):
            if node in reached or not node.inputs:
                break
            node = node.graph.producers.get(node.inputs[0], node)
        return node


def named_in(failure: Failure, model: Model) -> Node | None:
    """Optimizers rename nodes after a node or a value that they replace: find the longest such name."""
    for name in failure.nodes:
        if name in model.by_name:
            return model.by_name[name][0]
        matches = [
            (len(own), node)
            for node in model.nodes
            for own in (node.name, *node.outputs)
            if len(own) > 1 and own in name
        ]
        if failure.inlined:
            matches = [(length, node) for length, node in matches if node.graph.owner] or matches
        if matches:
            return max(matches, key=lambda match: match[0])[1]
    return None
