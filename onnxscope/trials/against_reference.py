"""Hold a recorded run against its reference."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing import outputs
from onnxscope.comparing.kinds import RUNNING, Detail, Reference, ReferenceFailedError
from onnxscope.comparing.measure import Scale, Tolerance
from onnxscope.comparing.records import Agreement
from onnxscope.comparing.scales import Scales
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.trials.output_slips import output_slip


def agreement_of(
    evidence: Evidence, reference: Reference, memory: int, halt: threading.Event, detail: Detail
) -> Agreement:
    """Inner values are looked at if an output differs, or if `detail` asks for values. Raises HaltedError."""
    trace = evidence.trace
    agreement = Agreement(reference.who, Tolerance.of(trace, reference.precision))
    ours = plain_outputs(evidence)
    runs = trace.complete and not (evidence.plain.failed if evidence.plain else evidence.failures)
    try:
        theirs = reference.results(trace.feeds.values)
    except ReferenceFailedError as error:
        if runs:
            raise
        return replace(agreement, refusal=str(error))
    if not theirs:
        raise OnnxscopeError("The reference returns no tensor, so there is nothing to compare with.")
    positions = outputs.assigned(ours, theirs)
    agreement = replace(agreement, expected={name: theirs[at][1] for name, at in positions.items()})
    if not runs:
        return agreement
    scales = Scales(trace, agreement.tolerance).of_outputs()
    agreement = _with_outputs(agreement, evidence, ours, scales)
    if (
        agreement.differing
        and trace.feeds.generated
        and trace.feeds.values
        and not reference.takes_other_feeds
    ):
        remark = (
            "the expected outputs were held against generated inputs: give the inputs that they belong to"
        )
        agreement = replace(agreement, remarks=(*agreement.remarks, remark))
    bound = agreement.tolerance.whole
    if agreement.differing and outputs.all_agree(
        _stepped_outputs(evidence), agreement.expected, bound, scales
    ):
        return replace(agreement, stepping_agrees=True)
    if agreement.differing and detail != "module":
        slip = output_slip(ours, agreement.expected, bound, agreement.who)
        agreement = replace(agreement, slip=slip)
    if agreement.differing or detail == "values":
        with RUNNING:  # the module's weights are read between its runs, and another run would disturb that
            return reference.looked_into(agreement, trace, positions, memory, halt, detail)
    return agreement


def _with_outputs(
    agreement: Agreement, evidence: Evidence, ours: dict[str, Any], scales: dict[str, Scale]
) -> Agreement:
    pairs, left_out = [], []
    for name, value in zip(ours, evidence.trace.results, strict=True):
        if value and name in agreement.expected and isinstance(ours[name], np.ndarray):
            theirs, bound = agreement.expected[name], agreement.tolerance.whole
            label, who = f"the output {name}", agreement.who
            pairs.append(outputs.pair(value, ours[name], theirs, label, bound, who, scales[name]))
        else:
            left_out.append(name)
    remarks = [f"not compared with {agreement.who}: {words.listing(left_out)}"] if left_out else []
    return replace(agreement, outputs=tuple(pairs), remarks=tuple(remarks))


def _stepped_outputs(evidence: Evidence) -> dict[str, Any]:
    names = [declared.name for declared in evidence.model.graph.outputs]
    return dict(zip(names, evidence.trace.outputs, strict=True))


def plain_outputs(evidence: Evidence) -> dict[str, Any]:
    """What the user's own program gets. Stepping stands in for an output that was too large to fetch."""
    found = _stepped_outputs(evidence)
    for name, content in zip(list(found), evidence.plain.outputs if evidence.plain else (), strict=False):
        if content.kind == "tensor" and content.data is not None:
            found[name] = tensors.decode(content.element, content.shape, content.data)
    return found
