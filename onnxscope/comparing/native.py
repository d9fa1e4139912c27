"""Hold a run in a browser against ONNX Runtime on the CPU: each node on the same operands, and the outputs.

The CPU tells only whether the browser runs the file as Python does, and not whether the file is right. So
this stands beside a user's reference, and verifies no repair of a fault that both runtimes have.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from onnxscope.base import tensors
from onnxscope.comparing import gpu_rounding, measure
from onnxscope.comparing.comparison import measured
from onnxscope.comparing.counterparts import InOneModel
from onnxscope.comparing.kinds import HaltedError
from onnxscope.comparing.measure import COMPARED, Tolerance
from onnxscope.comparing.records import ON_THE_CPU, Agreement, Departure, Pair, SecondOpinion, pair
from onnxscope.comparing.scales import Scales
from onnxscope.engine.plain import PlainRun
from onnxscope.engine.record import Recorder
from onnxscope.engine.stepper import Stepper, with_own_names
from onnxscope.model.graph import Model
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.runtime.providers import ON_GPU
from onnxscope.trace.content import Content, Outcome
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_LABEL = "result on the same operands"


def second_opinion(
    trace: Trace, outputs: Mapping[str, Any], memory: int, halt: threading.Event, keeps_values: bool
) -> SecondOpinion:
    """`outputs` are those of the browser's whole run, if it has finished. Raises HaltedError."""
    backend = trace.backend.native
    recorder = Recorder(trace.model, trace.feeds, Stepper(backend, Worker(backend), trace.model, memory))
    plain = PlainRun(trace.model, trace.feeds.given, backend) if trace.complete else None
    try:
        with recorder.trace as theirs:
            nodes = _Nodes(trace, recorder.stepper, memory, keeps_values)
            for step in trace.steps:
                _go_on(halt)
                nodes.hold(step)
            whole = plain.wait(halt) if plain else None
            _go_on(halt)
            opinion = nodes.opinion(whole, outputs)
            if not (opinion.deviates or opinion.agreement.differing):
                return opinion
            recorder.advance(halt)
            _go_on(halt)
            return _beside(opinion, trace, theirs)
    finally:
        if plain:
            plain.cancel()


def refusal_without_data(
    model: Model, feeds: dict[str, Any], backend: Backend, halt: threading.Event | None = None
) -> Failure | None:
    """What a page says if it passes the model without its external data; None if that does no harm."""
    if not (backend.web and model.weights.locations):
        return None
    outcome = PlainRun(model, feeds, replace(backend, web=replace(backend.web, passes_data=False))).wait(halt)
    failure = outcome.failure if outcome else None
    return failure if failure and failure.reason == "data-not-passed" else None


def _go_on(halt: threading.Event) -> None:
    if halt.is_set():
        raise HaltedError


@dataclass
class _Nodes:
    """What the CPU makes of the operands that each step had in the browser."""

    trace: Trace
    stepper: Stepper
    room: int  # bytes, for the CPU's tensors
    keeps_values: bool
    pairs: list[Pair] = field(default_factory=list)
    failing: list[Step] = field(default_factory=list)
    refused: dict[Step, Failure] = field(default_factory=dict)
    unasked: list[Step] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._tolerance = Tolerance.of(self.trace).between_runtimes
        self._scales, self._may_be_gpu = Scales(self.trace), ON_GPU in self.trace.backend.provider_names

    def hold(self, step: Step) -> None:
        if step.inner or step.spec.is_constant:
            return
        if step.spec.is_random and not step.failure:
            self.unasked.append(step)
            return
        read = (*step.inputs, *step.related)
        operands = [replace(value, content=Content.of(self.trace.read(value))) for value in read]
        try:
            results, _ = self.stepper.run(self.trace.model, step.spec, operands)
        except RefusedError as refusal:
            failure = refusal.failure
            if not step.failure and failure.stage in ("run", "crash") and not failure.is_inconclusive:
                self.refused[step] = replace(failure, message=with_own_names(failure.message, step.spec))
            elif not step.failure:
                self.unasked.append(step)
            return
        if step.failure:
            self.failing.append(step)
        for value, (_, content) in zip(step.outputs, results, strict=False):
            self._pair(step, value, self.stepper.store.read(content))

    def _pair(self, step: Step, value: Value, theirs: Any) -> None:
        """They differ if `compare` would say so."""
        ours = self.trace.read(value)
        if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
            return  # a page passes only tensors, so the CPU has run this step already
        within = partial(measured, step, value.name, theirs, ours, scale=partial(self._scales.of, value))
        seen, used = within(COMPARED), self.trace.placed.get(step.spec)
        if seen.kind == "value" and (used is None or ON_GPU in used.ran) and self._may_be_gpu:
            seen = within(gpu_rounding.allowance_for(self.trace, self._scales, step, value))
        agrees = seen.kind == "same" or gpu_rounding.is_rounded_otherwise(step, ours, theirs)
        if agrees and not self.keeps_values:
            return
        text = "" if agrees else measure.in_words(ours, theirs, COMPARED.rtol, ON_THE_CPU)
        is_kept = theirs.nbytes <= self.room or not (agrees or any(not each.agrees for each in self.pairs))
        self.room -= theirs.nbytes * is_kept
        error = measure.error(ours, theirs)
        self.pairs.append(Pair(value, _LABEL, error, agrees, theirs if is_kept else None, text))

    def opinion(self, whole: Outcome | None, ours: Mapping[str, Any]) -> SecondOpinion:
        expected = _outputs_of(self.trace, whole)
        outputs = tuple(self._output(v, ours[v.name], expected[v.name]) for v in self._both(ours, expected))
        first = next((each for each in self.pairs if not each.agrees), None)
        step = first.value.step if first else None
        agreement = Agreement(
            ON_THE_CPU,
            self._tolerance,
            expected,
            outputs,
            pairs=tuple(self.pairs),
            departure=Departure(step, (step,), first, "") if first and step else None,
        )
        runtime = self.stepper.store.worker.version or (whole.runtime if whole else "")
        whole = replace(whole, outputs=[]) if whole and not whole.is_inconclusive else None
        return SecondOpinion(
            runtime, agreement, whole, tuple(self.failing), self.refused, tuple(self.unasked)
        )

    def _both(self, ours: Mapping[str, Any], expected: Mapping[str, Any]) -> list[Value]:
        made = (value for value in self.trace.results if value and value.name in expected)
        return [value for value in made if isinstance(ours.get(value.name), np.ndarray)]

    def _output(self, value: Value, ours: Any, theirs: Any) -> Pair:
        label, scale = f"the output {value.name}", self._scales.of(value)
        return pair(value, ours, theirs, label, self._tolerance.whole, ON_THE_CPU, scale)


def _outputs_of(trace: Trace, whole: Outcome | None) -> dict[str, Any]:
    """None of a model with noise, which no second run repeats."""
    if whole is None or any(node.is_random for node in trace.model.nodes):
        return {}
    return {
        declared.name: tensors.decode(content.element, content.shape, content.data)
        for declared, content in zip(trace.model.graph.outputs, whole.outputs, strict=False)
        if content.kind == "tensor" and content.data is not None
    }


def _beside(opinion: SecondOpinion, ours: Trace, theirs: Trace) -> SecondOpinion:
    """Add what the CPU's own run shows: which symptoms it does not have, and where rounding has grown."""
    twins = InOneModel(theirs)

    def is_unlike(step: Step) -> bool:
        twin = twins.step_for(step)
        return _state(ours, step) != _state(theirs, twin) if twin else not theirs.failures

    if opinion.deviates:
        return replace(opinion, spoiled=frozenset(filter(is_unlike, ours.steps)))
    drift = _drift(ours, theirs, twins, opinion.agreement.tolerance)
    return replace(opinion, agreement=replace(opinion.agreement, stepping_agrees=not drift), drift=drift)


def _state(trace: Trace, step: Step) -> object:
    return bool(step.failure), [(value.shape, trace.summary(value).finite) for value in step.outputs]


def _drift(ours: Trace, theirs: Trace, twins: InOneModel, tolerance: Tolerance) -> Pair | None:
    """The first value at which the two stepped runs are apart, if their outputs are."""
    scales = Scales(ours, tolerance)

    def apart(value: Value | None) -> Pair | None:
        other = twins.value_for(value) if value and value.is_tensor else None
        if not (value and other):
            return None
        mine, its = ours.read(value), theirs.read(other)
        made = pair(value, mine, its, value.name, tolerance.whole, ON_THE_CPU, scales.of(value))
        return None if made.agrees else made

    if not any(map(apart, ours.results)):
        return None
    return next(filter(None, (apart(value) for step in ours.steps for value in step.outputs)), None)
