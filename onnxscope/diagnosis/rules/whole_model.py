"""The whole model behaves differently from its single nodes, for a reason that no other rule explains.

A runtime checks some things only when it loads a whole model, such as the names of the nodes, the types of
the outputs, and the branches that this run does not take. The finding quotes the runtime's message.

The outputs of the whole model may also differ from those that onnxscope gets node by node. That is only a
note if rounding can explain it. A whole run fuses nodes and keeps float16 values in float32, and a graph
that rounds, sorts or quantizes can magnify a difference in the last bit.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.comparing import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.runtime.failure import Failure
from onnxscope.trace.content import Outcome
from onnxscope.trace.steps import Step

_VERBS = {"compile": "does not load the model", "crash": "dies on the whole model"}


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    plain = evidence.plain
    if plain is None or explained.plain_run or evidence.lowest_bad_level:
        return
    if plain.failure:
        differs = not _is_seen_in_stepping(evidence, plain.failure)
    else:
        differs = not explained.steps and bool(fidelity.difference(evidence.trace, plain))
    if differs:
        yield Symptom("whole-model", plain)


def _is_seen_in_stepping(evidence: Evidence, failure: Failure) -> bool:
    """Whether a failed step or a bad feed is what the plain run stumbled on."""
    if failure.stage != "compile" or not evidence.trace.backend.has_onnxruntimes_core:
        faults = evidence.trace.feeds.faults
        return bool(evidence.failures) or any(fault.problem != "dimension" for fault in faults)
    if failure.reason == "inference":
        return bool(evidence.failures)
    blamed = evidence.blamed and evidence.blamed.step
    if evidence.blamed is None and any(_has_a_bad_weight(evidence, step) for step in evidence.failures):
        return True  # a whole model's weights are checked when it is loaded, and a step's when it runs
    return any(step is blamed or step.stage == "compile" for step in evidence.failures)


def _has_a_bad_weight(evidence: Evidence, step: Step) -> bool:
    return bool(evidence.conflicts(step)) and not evidence.provenance.feeds_behind(evidence.involved(step))


def _fails(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    verb, complete = _VERBS.get(failure.stage, "fails on the whole model"), evidence.trace.complete
    advice = "" if complete else "record to the end, since the cause may lie further on"
    if failure.reason == "duplicate-node-name":
        advice = "give each node a name of its own, or none"
    nodes_work = complete and not evidence.failures
    return self.finding(
        f"{evidence.runtime} {verb}: {words.shorten(failure.message, 400)}",
        kind=self.kind if failure.stage == "compile" else "other",
        help=advice,
        reason=failure.reason,
        place=evidence.blamed,
        also=("every node that this run reaches works by itself",) if nodes_work else (),
    )


def _likely_cause(plain: Outcome) -> str:
    if not (providers := plain.providers.beside_cpu):
        return "the model may be sensitive to rounding"
    return f"to see whether a node differs on {words.listing(providers)}, use compare with providers="


@rule("load-error")
def word(self: Rule, evidence: Evidence, plain: Outcome) -> Finding:
    if plain.failure:
        return _fails(self, evidence, plain.failure)
    return self.finding(
        f"A plain run gives other results than stepping: {fidelity.difference(evidence.trace, plain)}",
        "note" if plain.is_finite else "warning",
        kind="portability",
        help=f"the values shown are the stepped ones; {_likely_cause(plain)}",
    )
