"""Hold a trace against another runtime or provider, each node on the trace's own operands."""

from dataclasses import replace
from functools import partial

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.progress import progress
from onnxscope.comparing import fidelity
from onnxscope.comparing.comparison import Comparison, Difference, measured
from onnxscope.comparing.measure import Allowance
from onnxscope.comparing.scales import Scales
from onnxscope.engine.plain import PlainRun
from onnxscope.engine.stepper import Stepper
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import RefusedError
from onnxscope.runtime.providers import CPU, ProviderUse
from onnxscope.trace.content import Content, Outcome
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace


def node_by_node(trace: Trace, stepper: Stepper, allowance: Allowance) -> Comparison:
    entries: list[Difference] = []
    placed: dict[Step, ProviderUse] = {}
    worker, backend, scales = stepper.store.worker, stepper.backend, Scales(trace)
    with progress("Comparing") as update:
        for step in trace.steps:
            update(step.index / len(trace.steps), words.count(step.index, "step"))
            if not (step.inner or step.spec.is_constant or step.spec.is_random):
                worker.latest_providers = ProviderUse()
                entries += _again(trace, step, stepper, allowance, scales)
                placed[step] = worker.latest_providers
                _require_a_provider(worker.providers, backend)
    worker.stop()
    whole = PlainRun(trace.model, trace.feeds.values, backend).wait() if trace.complete else None
    used = worker.providers | (whole.providers if whole else ProviderUse())
    _require_a_provider(used, backend)
    names = (trace.runtime or "the trace", (whole and whole.runtime) or worker.version)
    remarks = _on_the_whole_model(trace, whole, entries) if whole else []
    if {*trace.backend.provider_names, *backend.provider_names} != {CPU}:
        names = (trace.backend.used.label(names[0]), worker.providers.label(names[1]))
        remarks = [*_on_the_providers(used, backend, placed), *remarks]
    fails = bool(whole and whole.failed and not trace.failures)
    return Comparison(names, entries, remarks, fails, providers=(trace.backend.used.ran, used.ran))


def _require_a_provider(used: ProviderUse, backend: Backend) -> None:
    """ONNX Runtime falls back on the CPU, and a comparison of the CPU with itself would agree."""
    missing = used.not_started(backend.provider_names)
    if missing and used.started == (CPU,):
        raise OnnxscopeError(
            f"{words.listing(missing)} did not start in {backend.python}, so there is nothing to compare "
            "with. To see why, make an InferenceSession with it in that Python."
        )


def _on_the_providers(used: ProviderUse, backend: Backend, placed: dict[Step, ProviderUse]) -> list[str]:
    """Which nodes were not compared with the providers that were asked for."""
    remarks = list(filter(None, [used.shortfall(backend.provider_names)]))
    if not used.is_exact:
        return [*remarks, "some nodes may have run on the CPU: only ONNX Runtime 1.24 and later say which"]
    declined = [step for step, use in placed.items() if use.ran == (CPU,)]
    if declined and used.beside_cpu:
        operators = words.listing(list(dict.fromkeys(step.op for step in declined)), 6)
        remarks.append(
            f"{words.listing(used.beside_cpu)} left {len(declined):,} of {words.count(len(placed), 'step')} "
            f"to the CPU: {operators}"
        )
    return remarks


def _on_the_whole_model(trace: Trace, whole: Outcome, entries: list[Difference]) -> list[str]:
    """Fused nodes can go wrong where each of them is right alone."""
    if not whole.failed:
        how = fidelity.difference(trace, whole)
        return [f"it runs the whole model, and then {how}" if how else "it runs the whole model"]
    if trace.failures or any(entry.kind == "failure" for entry in entries):
        lead = "it also refuses the whole model"
    else:
        lead = "it takes each node alone, and refuses only the whole model"
    return [f"{lead}: {words.shorten(whole.message, 300)}"]


def _again(
    trace: Trace, step: Step, stepper: Stepper, allowance: Allowance, scales: Scales
) -> list[Difference]:
    read = (*step.inputs, *step.related)
    operands = [replace(value, content=Content.of(trace.read(value))) for value in read]
    name, worker = next(filter(None, step.spec.outputs), ""), stepper.store.worker
    try:
        results, _ = stepper.run(trace.model, step.spec, operands)
    except RefusedError as refusal:
        verb = "dies of it" if refusal.failure.stage == "crash" else "rejects it"
        given = words.listing([value.label for value in step.inputs]) or "nothing"
        message = f"{worker.version} {verb}, given {given}: {words.shorten(refusal.failure.message, 300)}"
        return [] if step.error else [Difference(step, name, "failure", message)]
    if step.error:
        message = f"{worker.version} runs it, where the trace fails: {step.error}"
        return [Difference(step, name, "failure", message)]
    entries = []
    for value, (_, content) in zip(step.outputs, results, strict=False):
        ours, theirs = trace.read(value), stepper.store.read(content)
        entries.append(measured(step, value.name, ours, theirs, allowance, partial(scales.of, value)))
    return entries
