"""Hold a trace against another runtime or provider, each node on the trace's own operands."""

from collections import Counter
from dataclasses import replace
from functools import partial

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.progress import progress
from onnxscope.comparing import fidelity, gpu_rounding, obstacles
from onnxscope.comparing.comparison import Browser, Comparison, Difference, measured
from onnxscope.comparing.facts import Facts
from onnxscope.comparing.measure import COMPARED, Allowance
from onnxscope.comparing.native import refusal_without_data
from onnxscope.comparing.places import Places
from onnxscope.comparing.scales import Scales
from onnxscope.engine.plain import PlainRun
from onnxscope.engine.stepper import Stepper, with_own_names
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.runtime.providers import CPU, ON_GPU, ProviderUse
from onnxscope.trace.content import Content, Outcome
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

# These refusals are no fault of one node, and are said once.
_UNTAKEN = {
    "opset-too-new": "of an opset that it does not take",
    "no-shader-f16": "in float16, after the first had failed",
}


def node_by_node(trace: Trace, stepper: Stepper, allowance: Allowance) -> Comparison:
    if stepper.backend.web:
        return _in_a_browser(trace, stepper, allowance)
    worker, backend = stepper.store.worker, stepper.backend
    nodes = _Nodes(trace, stepper, allowance)
    nodes.run()
    whole = PlainRun(trace.model, trace.feeds.values, backend).wait() if trace.complete else None
    used = worker.providers | (whole.providers if whole else ProviderUse())
    _require_a_provider(used, backend)
    names = (trace.runtime or "the trace", (whole and whole.runtime) or worker.version)
    remarks = []
    if {*trace.backend.provider_names, *backend.provider_names} != {CPU}:
        names = (trace.backend.used.label(names[0]), worker.providers.label(names[1]))
        remarks = _on_the_providers(used, backend, nodes.placed)
    return nodes.comparison(names, remarks, whole, used)


def _in_a_browser(trace: Trace, stepper: Stepper, allowance: Allowance) -> Comparison:
    """The whole model runs meanwhile, in a copy of the runtime of its own."""
    worker, backend = stepper.store.worker, stepper.backend
    with worker:
        worker.start()
        about = worker.call("about")
    nodes = _Nodes(trace, stepper, allowance)
    plain = PlainRun(trace.model, trace.feeds.values, backend) if trace.complete else None
    try:
        nodes.run()
        whole = plain.wait() if plain else None
    finally:
        if plain:
            plain.cancel()
    if whole and whole.stage == "crash":  # the steps share its tab and its GPU, and may have ended it
        whole = PlainRun(trace.model, trace.feeds.values, backend).wait()
    places = Places.of(backend, stepper.placed, whole.providers if whole else None)
    remarks = places.remarks()
    used = worker.providers | (whole.providers if whole else ProviderUse())
    made = nodes.comparison((trace.runtime or "the trace", worker.version), remarks, whole, used)
    remarks = [*made.remarks, *map(str, _obstacles(trace, stepper, nodes, whole))]
    return replace(made, remarks=remarks, browser=Browser(about, places, backend, whole))


def _obstacles(
    trace: Trace, stepper: Stepper, nodes: "_Nodes", whole: Outcome | None
) -> list[obstacles.Obstacle]:
    """What keeps a page from running the model, in the words of `check`."""
    model, runtime = trace.model, stepper.store.worker.version
    met = [obstacles.of_step(step, failure, runtime) for step, failure in nodes.refusals]
    if whole and whole.failure:
        met.append(obstacles.of_model(model, whole.failure, runtime))
    found = list(filter(None, met))[:1]
    loads = whole and whole.stage in ("", "run")
    if loads and (refusal := refusal_without_data(model, trace.feeds.values, stepper.backend)):
        found.append(obstacles.external_data(model, refusal))
    return found


class _Nodes:
    """What the other runtime makes of each step."""

    def __init__(self, trace: Trace, stepper: Stepper, allowance: Allowance) -> None:
        self._trace, self._stepper, self._allowance = trace, stepper, allowance
        self._worker, self._scales = stepper.store.worker, Scales(trace)
        self.entries: list[Difference] = []
        self.placed: dict[Step, ProviderUse] = {}
        self.refusals: list[tuple[Step, Failure]] = []
        self._untaken: Counter[str] = Counter()  # steps, by the reason
        self._lacks_float16 = False
        self._agreeing: dict[object, tuple[Step, list[Difference]]] = {}

    def run(self) -> None:
        steps = self._trace.steps
        with progress("Comparing") as update:
            for step in steps:
                update(step.index / len(steps), words.count(step.index, "step"))
                if not (step.inner or step.spec.is_constant or step.spec.is_random):
                    self.entries += self._remembered(step)
                    _require_a_provider(self._worker.providers, self._stepper.backend)
        self._stepper.store.close()

    def comparison(
        self, names: tuple[str, str], remarks: list[str], whole: Outcome | None, used: ProviderUse
    ) -> Comparison:
        trace = self._trace
        for reason, steps in self._untaken.items():
            remarks.append(f"not compared: {words.count(steps, 'step')} {_UNTAKEN[reason]}")
        remarks += _on_the_whole_model(trace, whole, self.entries) if whole else []
        fails = "opset-too-new" in self._untaken or bool(whole and whole.failed and not trace.failures)
        return Comparison(names, self.entries, remarks, fails, providers=(trace.backend.used.ran, used.ran))

    def _remembered(self, step: Step) -> list[Difference]:
        """Layers repeat their arithmetic on shapes, and what has agreed once is not run again."""
        is_of_shapes = step.spec.kind in ("Shape", "Size")
        read = (*step.inputs, *step.related)
        operands = [(value.type, value.shape if is_of_shapes else value.content.identity) for value in read]
        key = (self._stepper.programs.signature(step.spec), *operands)
        if key in self._agreeing and not step.error:
            earlier, entries = self._agreeing[key]
            self.placed[step] = self.placed[earlier]
            self._stepper.note_place(step.spec, self._stepper.placed.get(earlier.spec, ProviderUse()))
            return [replace(e, step=step, value=v.name) for e, v in zip(entries, step.outputs, strict=False)]
        self._worker.latest_providers = ProviderUse()
        entries = self._again(step)
        self.placed[step] = self._worker.latest_providers
        if entries and all(entry.kind == "same" for entry in entries):
            self._agreeing[key] = step, entries
        return _one_difference(self._trace, entries)

    def _again(self, step: Step) -> list[Difference]:
        trace, stepper = self._trace, self._stepper
        if self._lacks_float16 and any(value.dtype == "float16" for value in (*step.inputs, *step.outputs)):
            self._untaken["no-shader-f16"] += 1  # each failure would cost a new copy of the runtime
            return []
        read = (*step.inputs, *step.related)
        operands = [replace(value, content=Content.of(trace.read(value))) for value in read]
        try:
            results, _ = stepper.run(trace.model, step.spec, operands)
        except RefusedError as refusal:
            return [] if step.error else self._refused(step, refusal.failure)
        if stepper.placed.get(step.spec, ProviderUse()).ran == (CPU,):
            return []  # the browser has not seen it
        if step.error:
            return [_failure(step, f"{self._who} runs it, where the trace fails: {step.error}")]
        pairs = zip(step.outputs, results, strict=False)
        return [self._measured(step, value, content) for value, (_, content) in pairs]

    @property
    def _who(self) -> str:
        return "the browser" if self._stepper.backend.web else self._worker.version

    def _refused(self, step: Step, failure: Failure) -> list[Difference]:
        if failure.reason == "opset-too-new":
            self._untaken[failure.reason] += 1
            return []
        self._lacks_float16 |= failure.reason == "no-shader-f16"
        self.refusals.append((step, failure))
        verb = {"crash": "dies of it", "limit": "does not finish it"}.get(failure.stage, "rejects it")
        given = words.listing([value.label for value in step.inputs]) or "nothing"
        said = words.shorten(with_own_names(failure.message, step.spec), 300)
        return [_failure(step, f"{self._who} {verb}, given {given}: {said}")]

    def _measured(self, step: Step, value: Value, content: Content) -> Difference:
        ours, theirs = self._trace.read(value), self._stepper.store.read(content)
        within = partial(measured, step, value.name, ours, theirs, scale=partial(self._scales.of, value))
        entry = within(self._allowance)
        is_on_gpu = ON_GPU in self._worker.latest_providers.ran
        if entry.kind == "value" and is_on_gpu and self._allowance == COMPARED:
            if gpu_rounding.is_rounded_otherwise(step, ours, theirs):
                return replace(entry, kind="same", message="")
            return within(gpu_rounding.allowance_for(self._trace, self._scales, step, value))
        return entry


def _failure(step: Step, message: str) -> Difference:
    return Difference(step, next(filter(None, step.spec.outputs), ""), "failure", message)


def _one_difference(trace: Trace, entries: list[Difference]) -> list[Difference]:
    """A step is named once, with what it was given, however many of its results differ."""
    differing = sorted((e for e in entries if e.kind != "same"), key=lambda entry: entry.kind == "value")
    if not differing:
        return entries
    message = "; ".join(entry.message for entry in differing[:3])
    message += f"; and {len(differing) - 3:,} more" if differing[3:] else ""
    told = replace(differing[0], message=message, facts=Facts.of(trace, differing[0].step))
    return [told, *(entry for entry in entries if entry.kind == "same")]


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
    if whole.failure and whole.failure.reason in ("opset-too-new", "ir-too-new"):
        lead = "it cannot load the model"
    elif trace.failures or any(entry.kind == "failure" for entry in entries):
        lead = "it also refuses the whole model"
    else:
        lead = "it takes each node alone, and refuses only the whole model"
    return [f"{lead}: {words.shorten(whole.message, 300)}"]
