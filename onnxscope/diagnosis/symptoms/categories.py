"""Categories that a classical model has never seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.operators import categories
from onnxscope.operators.call import ELEMENTS
from onnxscope.operators.terms import Ref
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.running import run_rule
from onnxscope.trace.steps import Step


@dataclass(frozen=True)
class Stray:
    """A value that is none of an encoder's categories."""

    encoder: Step
    way: tuple[Ref, ...]  # from where the value was given or computed to the encoder's operand
    failed: Step | None  # the encoder itself, or a node that refuses its default; None if nothing does


def unknown_categories(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    provenance = evidence.provenance
    for step in explained.others(evidence.failures):
        if stray := _behind_failure(evidence, step):
            yield Symptom("unknown-category", stray, (step,))
    if evidence.failures:
        return
    for step in evidence.steps_of(categories.ENCODERS):
        # Converters also use an encoder with a single key, to ask whether a value is the missing one.
        if len(categories.known(step.spec)) > 1 and (element := _first_unknown(provenance, step)):
            way = _way_to(provenance, element)
            if way[0].value.role == "input":
                yield Symptom("unknown-category", Stray(step, way, None))


def _behind_failure(evidence: Evidence, step: Step) -> Stray | None:
    provenance, conflicts = evidence.provenance, evidence.conflicts(step)
    if not conflicts or step.stage == "compile":
        return None
    if step.spec.kind == "ai.onnx.ml::OneHotEncoder" and (element := _first_unknown(provenance, step)):
        way = _way_to(provenance, element)
        return _behind_default(provenance, way[0], step) or Stray(step, way, step)
    index = conflicts[0].left.ref
    if conflicts[0].kind == "index" and index:
        return _behind_default(provenance, _way_to(provenance, index)[0], step)
    return None


def _behind_default(provenance: Provenance, made: Ref, failed: Step) -> Stray | None:
    """The unknown category that an element stands for, if it is an encoder's default."""
    encoder = made.value.step
    if not encoder or encoder.op not in ("LabelEncoder", "CategoryMapper"):
        return None
    given = encoder.inputs[0]
    if not categories.unknown(encoder.spec, provenance.read(given)).flat[made.at]:
        return None
    return Stray(encoder, _way_to(provenance, Ref("element", given, made.at)), failed)


def _first_unknown(provenance: Provenance, encoder: Step) -> Ref | None:
    given = encoder.inputs[0]
    unknown = categories.unknown(encoder.spec, provenance.read(given))
    return Ref("element", given, int(unknown.argmax())) if unknown.any() else None


def _way_to(provenance: Provenance, element: Ref) -> tuple[Ref, ...]:
    way = [element]
    while earlier := _copied_from(provenance, way[-1]):
        way.append(earlier)
    return tuple(way[::-1])


def _copied_from(provenance: Provenance, element: Ref) -> Ref | None:
    """The element that this one was moved or cast from. Links follow only numbers, and this may be a text."""
    value, step = element.value, element.value.step
    if value.role == "alias":
        return element._replace(value=value.sources[0])
    if not step or value.role != "result":
        return None
    if step.spec.kind == "Cast":
        return element._replace(value=step.inputs[0])
    if (rule := ELEMENTS.get(step.spec.kind)) is None:
        return None
    position = tuple(int(at) for at in np.unravel_index(element.at, value.shape))
    made, _ = run_rule(step, partial(rule, provenance.call(step), position, value.slot))
    if made is None or made.ref is None or made.ref.kind != "element":
        return None
    same = str(made.number) == str(provenance.read(value).item(element.at))  # as texts, NaN equals NaN
    return made.ref if same else None
