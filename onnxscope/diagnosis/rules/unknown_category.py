"""A value is not among the categories that an encoder was fitted on.

This concerns the encoders of models from scikit-learn and similar libraries. A OneHotEncoder with the
attribute `zeros = 0` refuses such a value. Other encoders put zeros or a default in its place. That may be
intended, so it is only a note, unless a later node fails on the default.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import whence, written
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.operators import classical
from onnxscope.operators.call import ELEMENTS
from onnxscope.operators.terms import Ref
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.running import run_rule
from onnxscope.trace.steps import Step

_MOST_CATEGORIES = 10


@dataclass(frozen=True)
class Stray:
    """A value that is none of an encoder's categories."""

    encoder: Step
    way: tuple[Ref, ...]  # from where the value was given or computed to the encoder's operand
    failed: Step | None  # the encoder itself, or a node that refuses its default; None if nothing does


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    provenance = evidence.provenance
    for step in explained.others(evidence.failures):
        if stray := _behind_failure(evidence, step):
            yield Symptom("unknown-category", stray, (step,))
    if evidence.failures:
        return
    for step in evidence.steps_of(classical.ENCODERS):
        # Converters also use an encoder with a single key, to ask whether a value is the missing one.
        if len(classical.known(step.spec)) > 1 and (element := _first_unknown(provenance, step)):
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
    if not classical.unknown(encoder.spec, provenance.read(given)).flat[made.at]:
        return None
    return Stray(encoder, _way_to(provenance, Ref("element", given, made.at)), failed)


def _first_unknown(provenance: Provenance, encoder: Step) -> Ref | None:
    given = encoder.inputs[0]
    unknown = classical.unknown(encoder.spec, provenance.read(given))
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


def _source(evidence: Evidence, first: Ref) -> str:
    value = first.value
    given = written(evidence.provenance.read(value).item(first.at))
    if value.role != "input":
        return f"{first.name} is {given}, and {value.name} is {whence(evidence, value)}"
    if len(value.shape) == 2:
        row, column = divmod(first.at, value.shape[1])
        return f"the input {value.name} has {given} in row {row}, column {column}"
    return f"the input {first.name} is {given}"


def _message(evidence: Evidence, stray: Stray, given: Any) -> str:
    encoder = stray.encoder
    text = f"{encoder.title} got {written(given)}, which is none of its categories"
    if stray.failed is encoder:
        return text
    if encoder.op == "OneHotEncoder":
        return f"{text}, and encoded it as all zeros"
    default = written(evidence.provenance.read(encoder.outputs[0]).item(stray.way[-1].at))
    refused = f", which {stray.failed.title} refuses" if stray.failed else ""
    return f"{text}, and gave its default {default}{refused}"


def _advice(stray: Stray) -> str:
    advice = "use only its categories, spelled exactly as they are"
    if stray.failed is None:
        return f"{advice}; nothing needs to change if unknown values are expected"
    if stray.failed is stray.encoder:
        return (
            f"{advice}; to encode unknown values as all zeros, set the node's attribute zeros to 1, as "
            'handle_unknown="ignore" does in scikit-learn'
        )
    return f"{advice}, or fit the encoder again with this one"


@rule("other", "use one of the encoder's categories")
def word(self: Rule, evidence: Evidence, stray: Stray) -> Finding:
    encoder, first, last = stray.encoder, stray.way[0], stray.way[-1]
    values = evidence.provenance.read(last.value)
    given, known = values.item(last.at), classical.known_for(encoder.spec, values)
    nearest = classical.nearest(given, known)
    listed = f"it knows {words.listing([written(key) for key in known], _MOST_CATEGORIES) or 'no category'}"
    strays = dict.fromkeys(map(written, np.asarray(values[classical.unknown(encoder.spec, values)]).tolist()))
    others = [each for each in strays if each != written(given)]
    return self.finding(
        _message(evidence, stray, given),
        "error" if stray.failed else "note",
        help=_advice(stray),
        symptom=Place.at(stray.failed or encoder),
        origin=Place.at(encoder),
        inputs=evidence.inputs([first]),
        cause=(_source(evidence, first), listed + "".join(f"; the nearest is {written(k)}" for k in nearest)),
        also=(f"it does not know {words.listing(others)} either",) if others else (),
        routes=(route_of(list(stray.way)),),
        roots=(first,),
    )
