"""The model fails or goes wrong in the browser, and ONNX Runtime on the CPU does not.

With the runtime `web` or `webgpu`, each node also runs on the CPU, on the operands that it had in the
browser. This finding is for a node that raises, hangs or loses the GPU device in the browser alone. It is
also for a whole run that differs from the CPU's although each of its nodes agrees. A node that gives other
numbers there is a `wrong-numbers` finding, and a fault that the CPU has too keeps its own rule.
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
_VERBS = {"compile": "is refused", "run": "raises", "crash": "ends the run", "limit": "does not end"}


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.native.failing if evidence.native else ()):
        if step.reason not in _OWN_RULES:
            yield Symptom("browser-only", step, (step,))


def find_in_whole_run(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    native = evidence.native
    if native and native.agreement.differing and not (native.deviates or explained.plain_run):
        yield Symptom("browser-only", native, explains_plain_run=True)


def _fails(self: Rule, evidence: Evidence, native: SecondOpinion, step: Step) -> Finding:
    said = words.shorten(step.error or "", 400)
    advice: tuple[Claim | str, ...] = (Claim(browser.AT_FAULT), browser.REPORT)
    if step.stage == "limit":
        advice = (f"it hangs or is very slow there: to tell which, {how_to_raise(step.reason)}",)
    return self.finding(
        f"{step.title} {_VERBS[step.stage or 'run']} in the browser, and the CPU runs it: {said}",
        kind="load-error" if step.stage == "compile" else self.kind,
        place=Place.at(step),
        cause=(
            observed(f"{step.title}: {browser.on_the_cpu(native)} runs it on the same operands", native),
            *browser.facts(evidence, step),
        ),
        help=advice,
    )


def _differs(self: Rule, native: SecondOpinion) -> Finding:
    output, drift = native.agreement.differing[0], native.drift
    step = drift.value.step if drift else None
    cause: list[Claim | str] = []
    if drift and step:
        cause = [
            f"{step.title}: the two runs first part here, where {drift.value.name} {drift.text}",
            possible("small differences before it have grown, as those of rounding can"),
        ]
    each = "each node that the CPU runs" if native.unasked or native.refused else "each node"
    return self.finding(
        f"In a whole run in the browser, the output “{output.value.name}” {output.text}",
        "warning",
        kind="wrong-numbers",
        origin=Place.at(step, drift.value) if drift and step else None,
        symptom=output.value.step and Place.at(output.value.step, output.value),
        cause=(*cause, observed(f"on the same operands, {each} agrees with the CPU", native)),
    )


@rule("other")
def word(self: Rule, evidence: Evidence, seen: Step | SecondOpinion) -> Finding:
    assert evidence.native
    return _fails(self, evidence, evidence.native, seen) if isinstance(seen, Step) else _differs(self, seen)
