"""The lines of a report that are about the run as a whole."""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.providers import on_the_providers, the_plain_run
from onnxscope.diagnosis.wording.reference import on_the_reference
from onnxscope.model.overrides import overrides
from onnxscope.operators.terms import Ref, empty_axes
from onnxscope.runtime.backend import INT32
from onnxscope.trace.trace import Trace

_VERBS = {"compile": "does not load the model", "crash": "dies"}


def caveats(evidence: Evidence) -> list[str]:
    """In what way this is not the user's own run."""
    trace = evidence.trace
    remarks = [f"this is after your edits: {words.listing(trace.changes)}"] if trace.changes else []
    if trace.feeds.generated:
        made = [
            f"{name} {words.brackets(getattr(value, 'shape', ()))}"
            for name, value in trace.feeds.given.items()
        ]
        remarks.append(
            f"the inputs were generated ({words.listing(made)}); pass real ones, or set sizes with "
            "dims= or --dim"
        )
    if trace.backend.runtime == INT32:
        remarks.append(
            "this is a simulation: ONNX Runtime ran the nodes, with int64 values narrowed to int32"
        )
    return remarks + on_the_providers(evidence) + _on_the_session(trace)


def _on_the_session(trace: Trace) -> list[str]:
    """Which of a session's options apply here, and which are known not to."""
    session = trace.backend.session
    if session is None:
        return []
    remarks = []
    fixed = {each.name or each.denotation: each.size for each in overrides(trace.model, session.shapes)}
    if fixed:
        sizes = words.listing([f"{name} at {size}" for name, size in fixed.items()])
        remarks.append(f"the session's options fix the dimension {sizes}, which the file leaves free")
    if options := [f"{name}={value}" for name, value in (session.fields | session.entries).items()]:
        used = "apply to the plain run" if trace.backend.is_onnxruntime else "are dropped on this runtime"
        remarks.append(f"the session's options {used}: {words.listing(options, 8)}")
    if session.dropped:
        remarks.append(f"these options of its providers are dropped: {words.listing(session.dropped, 8)}")
    return remarks


def remarks_on(evidence: Evidence, findings: list[Finding]) -> list[str]:
    remarks = [*caveats(evidence), *_on_the_plain_run(evidence, findings)]
    if evidence.agreement:
        remarks += on_the_reference(evidence.agreement, bool(evidence.failures and evidence.refusal))
    guilty = {ref for finding in findings for ref in finding.births}
    all_were_followed = not any(finding.unfollowed for finding in findings)
    if all_were_followed and (harmless := _harmless(evidence, guilty)):
        noun = "other empty tensor" if guilty else "empty tensor"
        remarks.append(f"{words.count(harmless, f'{noun} is', f'{noun}s are')} harmless")
    return remarks


def _on_the_plain_run(evidence: Evidence, findings: list[Finding]) -> list[str]:
    plain, subject = evidence.plain, the_plain_run(evidence)
    if plain and plain.failed:
        where = f" at {evidence.blamed.node}" if evidence.blamed else ""
        return [f"{subject} {_VERBS.get(plain.stage, 'fails')}{where}: {words.shorten(plain.message, 300)}"]
    if plain and evidence.failures:
        return [f"{subject} does not fail: its optimizer drops or rewrites the failing node"]
    if plain and any(finding.severity != "note" for finding in findings):
        return [f"{subject} finishes"]  # a healthy report lists it among what was checked
    return []


def _harmless(evidence: Evidence, guilty: set[Ref]) -> int:
    """How many empty tensors have their zero from no guilty birth."""
    if evidence.failures and not guilty:
        return 0  # the run did not get far enough to tell
    named = evidence.trace.named.values()
    empties = [value for values in named for value in values if 0 in value.content.shape and value.is_tensor]
    tainted = set(guilty)
    for value in sorted(empties, key=lambda value: (value.at, value.step is not None)) if guilty else ():
        for ref in empty_axes(value):
            if any(parent in tainted for parent in evidence.zeros.parents(ref)):
                tainted.add(ref)
    names = {value.name for value in empties if value.role != "alias"}
    return len(names - {ref.value.name for ref in tainted})
