"""Compare two traces value by value, or choose the other runtime for one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.progress import progress
from onnxscope.comparing import precision
from onnxscope.comparing.comparison import Comparison, Difference, measured
from onnxscope.comparing.counterparts import InOneModel, InTwoFiles, run_alike
from onnxscope.comparing.files.reference import name_beside
from onnxscope.comparing.measure import COMPARED, Allowance, difference
from onnxscope.comparing.precision import Match, Matches
from onnxscope.comparing.quantization.ranking import ranking_for
from onnxscope.comparing.runtimes import node_by_node
from onnxscope.comparing.scales import Scales
from onnxscope.engine.record import DEFAULT_MEMORY, Recorder, finish
from onnxscope.engine.stepper import Stepper
from onnxscope.runtime.backend import INT32, Backend, PathLike
from onnxscope.runtime.client import Worker
from onnxscope.runtime.providers import TAKE_ANY_SHAPE
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace


def compare(
    a: Any,
    b: Any = None,
    *,
    runtime: str | None = None,
    python: PathLike | None = None,
    providers: Sequence[Any] | None = None,
    web: PathLike | None = None,
    browser: PathLike | None = None,
    allowance: Allowance = COMPARED,
) -> Comparison:
    first = _trace(a)
    if not all(bound >= 0 for bound in allowance):
        raise OnnxscopeError("rtol and atol must be numbers of 0 or more.")
    if (b is None) == (runtime is None and python is None and not (providers or web or browser)):
        raise OnnxscopeError(
            "Give either a second trace, or runtime=, python= or providers= to compare with."
        )
    if b is not None:
        return _traces(first, _trace(b), allowance)
    backend = _other_backend(first.backend, runtime or "onnxruntime", python, providers, web, browser)
    stepper = Stepper(backend, Worker(backend), first.model, DEFAULT_MEMORY)
    try:
        if backend.runtime != INT32:
            return node_by_node(first, stepper, allowance)
        made = _traces(first, finish(Recorder(first.model, first.feeds, stepper)), allowance)
        remark = "this is a simulation: ONNX Runtime ran the nodes, with int64 values narrowed to int32"
        return replace(made, names=("int64", "int32"), remarks=[remark])
    finally:
        stepper.store.close()


def _other_backend(
    ours: Backend,
    runtime: str,
    python: PathLike | None,
    providers: Sequence[Any] | None,
    *page: PathLike | None,
) -> Backend:
    if providers and python is None and ours.is_onnxruntime:
        python = ours.python  # so that nothing but the provider differs
    backend = Backend.choose(runtime, python, providers, ours.custom_ops, ours.limits, *page)
    if providers and not backend.is_onnxruntime:
        raise OnnxscopeError(f"Only the runtime onnxruntime has providers, and {runtime} has none.")
    return replace(backend, needs_shapes=not TAKE_ANY_SHAPE.issuperset(backend.provider_names))


def _trace(given: Any) -> Trace:
    trace = given if isinstance(given, Trace) else getattr(given, "trace", None)
    if not isinstance(trace, Trace):
        raise OnnxscopeError(
            f"compare takes models, or what record or debug returns, not {type(given).__name__}."
        )
    return trace


def _traces(a: Trace, b: Trace, allowance: Allowance) -> Comparison:
    names = (name_beside(a.model, b.model, a.model.name), name_beside(b.model, a.model, b.model.name))
    names = names if names[0] != names[1] else ("the first run", "the second")
    counterparts = InOneModel(b) if _is_one_model(a, b) else InTwoFiles(a, b, names[1], allowance)
    matches, failures = _matched(a, b, counterparts, allowance)
    if not failures and isinstance(counterparts, InTwoFiles):
        failures = _failure_in_a_new_node(a, b, matches)
    if not (matches or failures) or not counterparts.are_related:
        raise OnnxscopeError("The two runs have no value in common, so there is nothing to compare.")
    remarks = [
        f"the {which} was cut short, so later values were not compared"
        for which, trace in (("first", a), ("second", b))
        if not trace.complete
    ]
    remarks += [
        f"{which}: {shortfall}"
        for which, backend in (("the first", a.backend), ("the second", b.backend))
        if (shortfall := backend.used.shortfall(backend.provider_names))
    ]
    is_converted = any(precision.is_converted(value, match.other) for value, match in matches.items())
    if is_converted:
        remarks += _allow_for_conversion(a, b, matches, allowance)
    entries = _with_inherited_noise(a, matches)
    made = Comparison(
        names,
        sorted([*failures, *entries.values()], key=lambda entry: entry.step.index),
        remarks,
        grave=precision.first_grave(a, entries) if is_converted else None,
        ranking=ranking_for(a, b),
        providers=(a.backend.used.ran, b.backend.used.ran),
    )
    return counterparts.completed(made, entries)


def _is_one_model(a: Trace, b: Trace) -> bool:
    """Two runs of one graph that differ in their feeds or their runtime, and not only in their weights."""
    if a.model is b.model:
        return True
    if a.model.proto != b.model.proto:
        return False
    ours, theirs = (list(trace.feeds.values.values()) for trace in (a, b))
    is_fed_alike = not difference(ours, theirs, 0, "")
    return not (is_fed_alike and run_alike(a, b)) or bool(a.model.path and a.model.path == b.model.path)


def _matched(
    a: Trace, b: Trace, counterparts: InOneModel | InTwoFiles, allowance: Allowance
) -> tuple[Matches, list[Difference]]:
    """The results that both runs have, and the steps that fail in only one."""
    matches: Matches = {}
    failures, scales, has_failed = [], Scales(a), bool(b.failures)
    with progress("Comparing") as update:
        for step in a.steps:
            update(step.index / len(a.steps), words.count(len(matches), "value"))
            if step.error and (theirs := counterparts.step_for(step)) and theirs.outputs:
                message = f"it fails here, and runs in the other: {step.error}"
                failures.append(
                    Difference(step, next(filter(None, step.spec.outputs), ""), "failure", message)
                )
            for value in step.outputs:
                if other := counterparts.value_for(value):
                    matches[value] = Match(
                        other, _measured(step, a, value, other, counterparts, allowance, scales)
                    )
                elif has_failed and (failure := counterparts.step_for(step)) and failure.error:
                    message = f"it runs here, and fails in the other: {failure.error}"
                    failures.append(Difference(step, value.name, "failure", message))
    return matches, failures


def _failure_in_a_new_node(a: Trace, b: Trace, matches: Matches) -> list[Difference]:
    """Only one run fails, at a node that the other model lacks, such as one that a quantizer added."""
    if bool(a.failures) == bool(b.failures) or not (a.complete and b.complete):
        return []
    failure = (a.failures or b.failures)[0]
    if a.failures:
        message = f"it fails here, and the other runs without such a node: {failure.error}"
        return [Difference(failure, next(iter(failure.spec.outputs), ""), "failure", message)]
    last = max((value.at for value in matches), default=-1)
    message = f"it runs here, and is not reached in the other, where {failure.title} fails: {failure.error}"
    later = (value for step in a.steps[last + 1 :] for value in step.outputs if not value.is_literal)
    unreached = chain(later, (value for value in a.results if value and value not in matches))
    return [Difference(v.step, v.name, "failure", message) for v in islice(unreached, 1) if v.step]


def _allow_for_conversion(a: Trace, b: Trace, matches: Matches, allowance: Allowance) -> list[str]:
    """Change the matches of masks and of overflows, and return a remark on the masks."""
    masks = precision.without_clamped_masks(a, b, matches, allowance)
    clamped = [value.name for value, match in masks.items() if match.entry.error < matches[value].entry.error]
    matches |= masks
    for value, match in matches.items():
        if value not in masks and precision.is_converted(value, match.other):
            matches[value] = Match(match.other, precision.worded_as_overflow(a, b, value, match))
    if not clamped:
        return []
    names = words.listing(list(dict.fromkeys(clamped)), 3)
    return [f"not counted: the places of a mask or a bound that are huge in both, in {names}"]


def _with_inherited_noise(trace: Trace, matches: Matches) -> dict[Value, Difference]:
    entries = {}
    noise: dict[Content, float] = {}
    for step in trace.steps:
        inherited = max((noise.get(value.content, 0) for value in step.inputs), default=0)
        for value in step.outputs:
            noise.setdefault(value.content, 0 if step.op in ("Shape", "Size") else inherited)
            if value in matches:
                other, entry = matches[value]
                entries[value] = replace(entry, inherited=inherited, rewritten=_is_rewritten(value, other))
                noise[value.content] = entry.damage
    return entries


def _is_rewritten(ours: Value, theirs: Value) -> bool:
    if not (ours.step and theirs.step):
        return False
    is_same_node = (ours.step.op, ours.step.spec.inputs) == (theirs.step.op, theirs.step.spec.inputs)
    return not is_same_node or precision.is_converted(ours, theirs)


def _measured(
    step: Step,
    a: Trace,
    ours: Value,
    theirs: Value,
    counterparts: InOneModel | InTwoFiles,
    allowance: Allowance,
    scales: Scales,
) -> Difference:
    if ours.content.identity == theirs.content.identity:
        return Difference(step, ours.name, "same", "", (ours.shape, theirs.shape))
    if ours.shape != theirs.shape and not counterparts.is_laid_out_otherwise(ours):
        message = f"{ours.name} is {words.brackets(ours.shape)} against {words.brackets(theirs.shape)}"
        return Difference(step, ours.name, "shape", message, (ours.shape, theirs.shape))
    return measured(step, ours.name, *counterparts.read(a, ours, theirs), allowance, lambda: scales.of(ours))
