"""The model fails or goes wrong in the browser, and ONNX Runtime on the CPU does not.

With the runtime `web` or `webgpu`, each node also runs on the CPU, on the operands that it had in the
browser. This finding is for a node that raises, hangs or loses the GPU device in the browser alone. It is
also for a whole run that differs from the CPU's although each of its nodes agrees, and for a node that
only the browser lets pass. A node that gives other numbers there is a `wrong-numbers` finding, and a fault
that the CPU has too keeps its own rule.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.base.claims import Claim, observed, possible
from onnxscope.base.limits import how_to_raise
from onnxscope.comparing.records import SecondOpinion
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import browser
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.trace.steps import Step

_OWN_RULES = ("no-kernel", "unknown-operator")
_VERBS = {"compile": "is refused", "run": "fails", "crash": "crashes", "limit": "does not end"}


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.native.failing if evidence.native else ()):
        if step.reason not in _OWN_RULES:
            yield Symptom("browser-only", step, (step,))


def find_silent(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    native = evidence.native
    for step in explained.others(native.refused if native else ()):
        yield Symptom("browser-only", step, (step,))
    if native and native.agreement.differing and not (native.deviates or explained.plain_run):
        yield Symptom("browser-only", native, explains_plain_run=True)


def _fails(self: Rule, evidence: Evidence, step: Step) -> Finding:
    said = words.shorten(step.error or "", 400)
    advice: tuple[Claim | str, ...] = (Claim(browser.AT_FAULT), browser.REPORT)
    if step.stage == "crash":
        advice = ("see whether another browser, driver or release of onnxruntime-web survives it",)
    if step.stage == "limit":
        advice = (f"it hangs or is very slow there: to tell which, {how_to_raise(step.reason)}",)
    return self.finding(
        f"{step.title} {_VERBS[step.stage or 'run']} in the browser, and the CPU runs it: {said}",
        kind="load-error" if step.stage == "compile" else self.kind,
        place=Place.at(step),
        cause=(browser.runs_on_the_cpu(evidence, step), *browser.facts(evidence, step)),
        help=advice,
    )


def _passes(self: Rule, evidence: Evidence, native: SecondOpinion, step: Step) -> Finding:
    said = words.shorten(native.refused[step].message, 400)
    return self.finding(
        f"{step.title} runs {browser.where(evidence, step)}, and {browser.on_the_cpu(native)} fails: {said}",
        "warning",
        place=Place.at(step),
        cause=browser.facts(evidence, step),
        help="its result in the browser may mean nothing: check the model without runtime= for the cause",
    )


def _where_they_part(evidence: Evidence, native: SecondOpinion) -> tuple[Place | None, list[Claim | str]]:
    if step := evidence.first_changed:
        first = f"{step.title}: its result is the first that is another in a whole run than node by node"
        return Place.at(step), [observed(first, evidence.plain)]
    if (drift := native.drift) and (step := drift.value.step):
        return Place.at(step, drift.value), [
            f"{step.title}: the two runs first part here, where {drift.value.name} {drift.text}",
            possible("small differences before it have grown, as those of rounding can"),
        ]
    return None, ["node by node the outputs agree, so only a whole run in one of the two changes them"]


def _differs(self: Rule, evidence: Evidence, native: SecondOpinion) -> Finding:
    output, (origin, cause) = native.agreement.differing[0], _where_they_part(evidence, native)
    is_runtimes = evidence.first_changed and not evidence.trace.feeds.faults
    return self.finding(
        f"In a whole run in the browser, the output “{output.value.name}” {output.text}",
        "warning",
        kind="wrong-numbers",
        origin=origin,
        symptom=output.value.step and Place.at(output.value.step, output.value),
        cause=(*cause, observed("on the same operands, no node differs from the CPU", native)),
        help=(Claim(browser.AT_FAULT), browser.REPORT) if is_runtimes else (),
    )


@rule("other")
def word(self: Rule, evidence: Evidence, seen: Step | SecondOpinion) -> Finding:
    assert evidence.native
    if isinstance(seen, SecondOpinion):
        return _differs(self, evidence, seen)
    return _fails(self, evidence, seen) if seen.failure else _passes(self, evidence, evidence.native, seen)
