"""What goes wrong in a browser and not on the CPU, and the words that its rules share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnxscope.base import words
from onnxscope.base.claims import Claim, observed
from onnxscope.base.summary import summarize
from onnxscope.comparing.records import Pair, SecondOpinion
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import attributes_of, operands_of
from onnxscope.diagnosis.families.reference import way_to_output
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom
from onnxscope.model.graph import Node
from onnxscope.runtime.providers import ON_GPU, ON_WASM
from onnxscope.trace.steps import Step

AT_FAULT = "the runtime is at fault"
REPORT = "take another release or bundle of onnxruntime-web, and report it with what onnxscope repro writes"
_UNDEFINED = (
    "NaN or Inf are involved here, which runtimes treat in different ways: "
    "check the model without runtime= to see where they come from"
)


@dataclass(frozen=True)
class Deviation:
    """A node that gives other numbers than the CPU on the same operands, and the later ones of its kind."""

    pairs: tuple[Pair, ...]
    is_first: bool


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """One symptom for each operator, since one kernel serves all of its nodes."""
    if not (native := evidence.native):
        return
    by_operator: dict[str, list[Pair]] = {}
    for pair in native.differing:
        by_operator.setdefault(_step(pair).spec.kind, []).append(pair)
    for at, pairs in enumerate(by_operator.values()):
        steps = (*map(_step, pairs), *(step for step in _knocked_over(native) if not at))
        yield Symptom("wrong-numbers", Deviation(tuple(pairs), not at), steps)


def _step(pair: Pair) -> Step:
    assert pair.value.step
    return pair.value.step


def _knocked_over(native: SecondOpinion) -> list[Step]:
    """The steps that fail only because their operands are not those of the CPU's run."""
    failed = (step for step in native.spoiled if step.failure and step not in native.failing)
    return sorted(failed, key=lambda step: step.index)


def is_a_consequence(evidence: Evidence, finding: Finding) -> bool:
    """Whether a finding is about a state that the CPU's run does not have, behind a node that deviates."""
    native = evidence.native
    if native is None or finding.kind == "wrong-numbers" or is_the_browsers(evidence, finding):
        return False
    return any(place and place.step in native.spoiled for place in (finding.origin, finding.symptom))


def is_the_browsers(evidence: Evidence, finding: Finding) -> bool:
    """Whether the CPU was seen not to have this fault. Neither the inputs nor the file are then to blame."""
    native, step = evidence.native, finding.origin.step if finding.origin else None
    if native is None:
        return False
    if finding.rule == "wrong-numbers" and any(pair.value.step is step for pair in native.differing):
        return True
    if finding.rule == "whole-model":
        return bool(native.whole and not native.whole.failed)
    return finding.rule in ("browser-only", "page-limit") or step in native.failing


def marked(evidence: Evidence, finding: Finding) -> Finding:
    """For those who have only the finding. Each release of the package has its own newest opset."""
    is_too_new = bool(evidence.native) and finding.rule == "opset-too-new"
    return (
        replace(finding, is_the_browsers=True)
        if is_too_new or is_the_browsers(evidence, finding)
        else finding
    )


def where(evidence: Evidence, step: Step) -> str:
    """Such as "on WebGPU"."""
    used = evidence.placed.get(step.spec)
    ran = used.ran if used else ()
    return f"on {ON_GPU}" if ON_GPU in ran else f"in {ON_WASM}" if ON_WASM in ran else "in the browser"


def facts(evidence: Evidence, step: Step) -> list[str]:
    """What a bug report needs of a node."""
    return [*attributes_of(step), *operands_of(evidence, step)]


def on_the_cpu(native: SecondOpinion) -> str:
    return f"{native.runtime} on the CPU"


def runs_on_the_cpu(evidence: Evidence, step: Step) -> Claim:
    assert evidence.native
    return observed(
        f"{step.title}: {on_the_cpu(evidence.native)} runs it on the same operands", evidence.native
    )


def _advice(evidence: Evidence, pair: Pair) -> tuple[Claim | str, ...]:
    """A GPU promises nothing about NaN and Inf, so a model that meets them is no proof of a broken kernel."""
    trace, theirs = evidence.trace, pair.theirs
    gets_nan = any(trace.summary(operand).nan for operand in _step(pair).inputs)
    is_odd = theirs is not None and not summarize(theirs).finite
    if gets_nan or (is_odd and trace.summary(pair.value).finite):
        return (_UNDEFINED,)
    return Claim(AT_FAULT), REPORT


def wrong_numbers(rule: Rule, evidence: Evidence, deviation: Deviation) -> Finding:
    """What follows from it is told with the first deviation."""
    native = evidence.native
    assert native
    pair, step = deviation.pairs[0], _step(deviation.pairs[0])
    origin, others = Place.at(step, pair.value), _other_nodes(deviation)
    fallen = _knocked_over(native) if deviation.is_first else []
    outputs = [each.value for each in native.agreement.differing if deviation.is_first]
    seen = f"{step.title}: on the same operands, its result {where(evidence, step)} is not the CPU's"
    also = [f"other {step.op} nodes that differ: {words.listing([p.node for p in others])}"] if others else []
    way = way_to_output(native.agreement, (pair.value,)) if outputs else (pair.value,)
    return rule.finding(
        f"{step.title} gives other numbers {where(evidence, step)} than on the CPU: "
        f"{pair.value.name} {pair.text}",
        "error" if fallen else "warning",
        origin=origin,
        symptom=next(iter([*map(Place.at, fallen), *Place.of_outputs(outputs)]), origin),
        other_origins=others,
        cause=(observed(seen, native), *facts(evidence, step)),
        also=(*also, *(_effects(native, fallen) if deviation.is_first else ())),
        help=_advice(evidence, pair),
        lesson="",
        routes=(way, (), (), *((operand, pair.value) for operand in step.inputs if not operand.is_literal)),
    )


def _other_nodes(deviation: Deviation) -> tuple[Place, ...]:
    places: dict[Node, Place] = {}
    for step in map(_step, deviation.pairs):
        places.setdefault(step.spec, Place.at(step))
    return tuple(places.values())[1:]


def _effects(native: SecondOpinion, fallen: list[Step]) -> Iterator[str]:
    for step in fallen[:1]:
        yield f"{step.title} then fails, and does not on the CPU: {words.shorten(step.error or '', 200)}"
    if outputs := native.agreement.differing:
        yield f"in a whole run, the output “{outputs[0].value.name}” {outputs[0].text}"
    elif native.agreement.outputs:
        yield "on these inputs, the outputs of a whole run still agree with the CPU's"
