"""Find the spellings that a browser gets right, and hold the model with them against the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from onnxscope.base import words
from onnxscope.comparing.measure import Tolerance
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix, Opinion
from onnxscope.engine.record import DEFAULT_MEMORY, Recorder
from onnxscope.engine.stepper import Stepper
from onnxscope.model.edit import SetVersions
from onnxscope.model.graph import Node
from onnxscope.repair.additions import Additions
from onnxscope.repair.respelling import general, norms, operands, windows
from onnxscope.repair.respelling.bench import Bench, Result
from onnxscope.repair.respelling.writer import Spelling, Writer
from onnxscope.runtime.client import Worker
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace
from onnxscope.trials import judge
from onnxscope.trials.case import Case, DeclinedError
from onnxscope.trials.change import Change
from onnxscope.trials.runner import Runner

_BY_OPERATOR = windows.SPELLINGS | norms.SPELLINGS | operands.SPELLINGS
_MOST_OPSETS = 6
_ORIGINAL = "the original on the CPU"
Mended = dict[Node, tuple[Spelling, Result]]


def spellings(writer: Writer) -> Iterator[Spelling]:
    """The smallest changes come first."""
    for spell in (*_BY_OPERATOR.get(writer.node.kind, ()), *general.SPELLINGS):
        if spelling := writer.spelled(spell):
            yield spelling


def respell(case: Case, finding: Finding) -> Fix | None:
    """The CPU's run has operands for every node of the kind, also behind one that fails in the browser."""
    place = finding.origin
    if not (place and place.step):
        return None
    with _on_cpu(case) as cpu:
        kin = _kin(cpu, place.step)
        if not (steps := kin.pop(id(place.spec.stored), None)):
            return None
        bench, additions = Bench(case.runner, cpu), Additions(cpu.model)
        if not (first := _best(bench, steps, additions)):
            if place.step.stage == "compile" and (opset := _opset_that_loads(bench, steps)):
                return _held_against_cpu(case, cpu, _stamp(opset, place.spec.domain))
            is_known = any(spellings(Writer(steps[0].spec, bench.operands(steps[0]), additions)))
            lack = "was seen to agree with the CPU there" if is_known else "is known"
            raise DeclinedError(f"no other spelling of {place.spec} {lack}")
        mended, known = {steps[0].spec: first}, _known_faults(case)
        for steps in kin.values():
            node = steps[0].spec
            is_faulty = known[node] if node in known else not bench.result(steps, [node.stored]).agrees
            if is_faulty and (found := _best(bench, steps, additions)):
                mended[steps[0].spec] = found
        return _held_against_cpu(case, cpu, _fix(mended))


def lower_opset(case: Case, finding: Finding) -> Fix | None:
    """Most new versions of an operator only take more types. The CPU's numbers show if that is so here."""
    failure = case.report.evidence.plain_failure
    if not (failure and failure.reason == "opset-too-new" and failure.versions):
        return None
    domain = "" if failure.subject == "ai.onnx" else failure.subject
    with _on_cpu(case) as cpu:
        return _held_against_cpu(case, cpu, _stamp(failure.versions[1], domain))


def _stamp(opset: int, domain: str) -> Fix:
    return Fix(
        f"stamp the model with {domain and f'{domain} '}opset {opset}", (SetVersions(opset, None, domain),)
    )


def _opset_that_loads(bench: Bench, steps: list[Step]) -> int:
    """Some releases do not say why they refuse a node, and some lack only its newest kernel. 0 for none."""
    node = steps[0].spec
    lower = range(node.opset - 1, max(node.opset - 1 - _MOST_OPSETS, 0), -1)
    return next((opset for opset in lower if bench.result(steps, [node.stored], opset).agrees), 0)


@contextmanager
def _on_cpu(case: Case) -> Iterator[Trace]:
    model, backend = case.trace.model, case.trace.backend.native
    recorder = Recorder(model, case.trace.feeds, Stepper(backend, Worker(backend), model, DEFAULT_MEMORY))
    with recorder.trace as trace:
        recorder.advance(case.runner.budget.stop)
        case.runner.budget.check()
        if trace.failures or not trace.complete:
            raise DeclinedError("it does not run on the CPU either, so there is nothing to hold it against")
        yield trace


def _kin(cpu: Trace, faulty: Step) -> dict[int, list[Step]]:
    """For each stored node of that operator: its first and last step, and one where the fault was seen."""
    found: dict[int, list[Step]] = {}
    for step in cpu.steps:
        if step.spec.kind == faulty.spec.kind and _can_be_rewritten(step):
            found.setdefault(id(step.spec.stored), []).append(step)
    return {
        key: [step for step in steps if step in (steps[0], steps[-1]) or step.path == faulty.path]
        for key, steps in found.items()
    }


def _known_faults(case: Case) -> dict[Node, bool]:
    """Whether a node has the fault, for those that the browser's run has reached with sound operands."""
    native = case.report.evidence.native
    assert native
    faulty = {*native.failing, *(pair.value.step for pair in native.differing)}
    sound = {step.spec: False for step in case.trace.steps if step not in native.spoiled}
    return sound | {step.spec: True for step in faulty if step}


def _can_be_rewritten(step: Step) -> bool:
    node = step.spec
    has_own_attributes = not any(attribute.ref_attr_name for attribute in node.stored.attribute)
    has_tensors = all(value.is_tensor for value in (*step.inputs, *step.outputs))
    return has_own_attributes and has_tensors and not (node.bodies or node.is_random)


def _best(bench: Bench, steps: list[Step], additions: Additions) -> tuple[Spelling, Result] | None:
    """One that falls back to WASM is taken only if no other agrees."""
    fallback = None
    for spelling in spellings(Writer(steps[0].spec, bench.operands(steps[0]), additions)):
        result = bench.result(steps, spelling.edit.nodes)
        if result.agrees and not result.elsewhere:
            return spelling, result
        if result.agrees:
            fallback = fallback or (spelling, result)
    return fallback


def _fix(mended: Mended) -> Fix:
    first, chosen = next(iter(mended)), [spelling for spelling, _ in mended.values()]
    what = words.count(len(mended), f"{first.op} node") if chosen[1:] else str(first)
    effects = [spelling.side_effect for spelling in chosen]
    if elsewhere := sorted({op for _, result in mended.values() for op in result.elsewhere}):
        effects.append(f"it agrees with {words.listing(elsewhere)} left to WASM, and not on the GPU")
    return Fix(
        f"write {what} {', or '.join(dict.fromkeys(spelling.how for spelling in chosen))}",
        tuple(spelling.edit for spelling in chosen),
        side_effect="; ".join(dict.fromkeys(filter(None, effects))),
        changes=tuple(f"{node}: {spelling.how}" for node, (spelling, _) in mended.items()),
        seen=("alone in the browser, each new spelling gives what its node gives on the CPU",),
    )


def _held_against_cpu(case: Case, cpu: Trace, fix: Fix) -> Fix:
    """That it changes nothing on the CPU is seen here. The judge gets the opinion for the browser's run."""
    runner, wanted = Runner(cpu.model, cpu.feeds, cpu.backend, is_asked_for=True), judge.stepped_outputs(cpu)
    with runner.working(case.runner.budget.stop):
        seen = runner.run(Change(fix.edits))
    if not seen.runs:
        raise DeclinedError(f"the changed model fails on the CPU: {seen.outcome.message}")
    if fault := judge.difference(seen.outputs, wanted, Tolerance.of(cpu), "the original", cpu):
        raise DeclinedError(f"that changes its numbers on the CPU: {fault}")
    same = "on the CPU, it gives what the original gives there"
    return replace(fix, promise="spelling", seen=(*fix.seen, same), opinions=(Opinion(_ORIGINAL, wanted),))
