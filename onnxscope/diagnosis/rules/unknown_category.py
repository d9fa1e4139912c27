"""A value is not among the categories that an encoder was fitted on.

This concerns the encoders of models from scikit-learn and similar libraries. A OneHotEncoder with the
attribute `zeros = 0` refuses such a value. Other encoders put zeros or a default in its place. That may be
intended, so it is only a note, unless a later node fails on the default.
"""

from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.categories import Stray
from onnxscope.diagnosis.wording.operands import whence, written
from onnxscope.operators import categories
from onnxscope.operators.terms import Ref

_MOST_CATEGORIES = 10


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
    given, known = values.item(last.at), categories.known_for(encoder.spec, values)
    nearest = categories.nearest(given, known)
    listed = f"it knows {words.listing([written(key) for key in known], _MOST_CATEGORIES) or 'no category'}"
    strays = dict.fromkeys(
        map(written, np.asarray(values[categories.unknown(encoder.spec, values)]).tolist())
    )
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
