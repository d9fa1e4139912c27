"""The model goes wrong only when ONNX Runtime optimizes it.

ONNX Runtime rewrites a graph when it loads it, for example by fusing nodes. Here every node works by
itself, and so does the whole model without those optimizations. Further runs find the pass that is to blame,
and the finding gives the `disabled_optimizers` with which the run was right. If they find none, it gives the
highest optimization level that works. If the numbers are wrong and there is no error, it also names the first
node whose result changes. `onnxscope repro` cuts out a few nodes that show the fault, for a bug report.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnxscope.base import words
from onnxscope.base.claims import Claim, observed, possible
from onnxscope.comparing import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.trace.steps import Step

_FLOAT16 = "in float16, a scale that is folded into weights or moved can overflow; float32 has room for it"

_AT_FAULT = "the runtime is at fault: "
_REPORT = "report it to ONNX Runtime, with what onnxscope repro cuts out"


@dataclass(frozen=True)
class Disabling:
    """Passes without which a run was right. No fewer of them do."""

    passes: tuple[str, ...]
    own: tuple[str, ...]  # that the user's session disables already
    observation: object

    @property
    def argument(self) -> str:
        names = ", ".join(f'"{name}"' for name in (*self.own, *self.passes))
        return f"disabled_optimizers=[{names}]"


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """NaN or Inf that stepping shows too are not put down to the optimizer."""
    plain, level = evidence.plain, evidence.lowest_bad_level
    if plain and level and not explained.plain_run and (plain.failed or not evidence.non_finite):
        place = evidence.first_changed or (evidence.blamed and evidence.blamed.step)
        yield Symptom("optimizer-fault", level, (place,), explains_plain_run=True)


def _cause(evidence: Evidence, step: Step) -> Iterator[Claim]:
    first = f"{step.title}: its result is the first that the optimizations change"
    yield observed(first, evidence.plain, *evidence.reruns.values())
    if feeding := [value.step.title for value in step.inputs if value.step and not value.is_literal]:
        others = words.listing(list(dict.fromkeys(feeding)))
        yield possible(f"the runtime rewrites it, perhaps together with {others}")
    if any(value.type == "tensor(float16)" for value in step.outputs):
        yield possible(_FLOAT16)


@rule("optimizer", "disable the pass or lower the optimization level, and report it to ONNX Runtime")
def word(self: Rule, evidence: Evidence, level: str) -> Finding:
    plain, changed = evidence.plain, evidence.first_changed
    assert plain
    if plain.failed:
        what = f"fails: {words.shorten(plain.message, 300)}"
    else:
        what = f"is wrong: {fidelity.difference(evidence.trace, plain)}"
    levels = {"ORT_DISABLE_ALL": "none"} | {name: key for key, name in fidelity.LEVELS.items()}
    lower = list(levels)[list(levels).index(level) - 1]
    right = next(outcome for name, outcome in evidence.reruns.items() if name == levels[lower])
    whose = "" if evidence.trace.feeds.faults else _AT_FAULT  # it may trust what the file says of the feeds
    lowering = f"{whose}set SessionOptions.graph_optimization_level to {lower}"
    if evidence.trace.backend.web:
        value = levels[lower].replace("none", "disabled")
        lowering = f'{whose}give InferenceSession.create the option graphOptimizationLevel: "{value}"'
    place = Place.at(changed) if changed else evidence.blamed
    return self.finding(
        f"From {level} up, the run {what}",
        help=(observed(lowering, right, shown="and the run is then right"), _REPORT),
        place=place,
        cause=_cause(evidence, changed) if changed else (),
        also=("the values shown are stepped, without optimizations",),
    )


def with_passes(finding: Finding, cures: Sequence[Disabling]) -> Finding:
    """Each of the cures would do. The first is advised."""
    first, *others = cures
    finding = replace(finding, disabled_optimizers=(*first.own, *first.passes))
    if finding.rule != "optimizer-fault":  # stepping has this fault too, and a pass only brings it out
        hides = observed(f"{first.argument} hides it as well", first.observation)
        return replace(finding, also=(*finding.also, str(hides)))
    whose = _AT_FAULT if finding.help.startswith(_AT_FAULT) else ""
    shown = "and the run is then right" + ", but not if one of these is left on" * (len(first.passes) > 1)
    advice = [observed(f"{whose}give InferenceSession {first.argument}", first.observation, shown=shown)]
    if others:
        instead = ", or ".join(" together with ".join(cure.passes) for cure in others)
        advice.append(observed(f"disabling {instead} does as well", *(cure.observation for cure in others)))
    return replace(finding, advice=(*advice, *finding.advice[1:]))
