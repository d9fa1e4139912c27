"""The lines of a report that are about the run as a whole: its caveats, and what was checked."""

from onnxscope.base import words
from onnxscope.comparing.places import Places
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.model.overrides import overrides
from onnxscope.operators.terms import Ref, empty_axes
from onnxscope.runtime.backend import INT32
from onnxscope.runtime.providers import ProviderUse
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
    return remarks + _on_the_providers(evidence) + _on_the_session(trace)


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
    if session.plugins:
        remarks.append(
            f"the session ran on the plugin {words.listing(session.plugins)}, which onnxscope cannot load: "
            f"this ran on {words.listing(trace.backend.provider_names)}, and says nothing of the plugin"
        )
    if session.dropped:
        remarks.append(f"these options of its providers are dropped: {words.listing(session.dropped, 8)}")
    return remarks


def remarks_on(evidence: Evidence, findings: list[Finding]) -> list[str]:
    remarks = [*caveats(evidence), *_on_the_plain_run(evidence, findings), *_on_the_cpu(evidence)]
    if evidence.agreement:
        is_browsers = evidence.native and evidence.native.deviates
        is_failing = bool(evidence.failures and evidence.refusal and not is_browsers)
        remarks += _on_the_reference(evidence.agreement, is_failing)
        remarks += _on_unused_feeds(evidence.agreement)
    guilty = {ref for finding in findings for ref in finding.births}
    all_were_followed = not any(finding.unfollowed for finding in findings)
    if all_were_followed and (harmless := _harmless(evidence, guilty)):
        noun = "other empty tensor" if guilty else "empty tensor"
        remarks.append(f"{words.count(harmless, f'{noun} is', f'{noun}s are')} harmless")
    return remarks


def _on_the_plain_run(evidence: Evidence, findings: list[Finding]) -> list[str]:
    plain, subject = evidence.plain, _the_plain_run(evidence)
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


def in_both_runs(evidence: Evidence) -> ProviderUse:
    return evidence.trace.backend.used | _in_the_plain_run(evidence)


def _in_the_plain_run(evidence: Evidence) -> ProviderUse:
    return evidence.plain.providers if evidence.plain else ProviderUse()


def _the_plain_run(evidence: Evidence) -> str:
    return f"a plain run on {_in_the_plain_run(evidence).label(evidence.runtime)}"


def _on_the_providers(evidence: Evidence) -> list[str]:
    """Where the runs did not take place as they were asked to."""
    backend, both = evidence.trace.backend, in_both_runs(evidence)
    if backend.web:
        return _on_the_browser(evidence)
    remarks = [backend.installation_fault, both.shortfall(backend.provider_names)]
    skipped = [name for name in _in_the_plain_run(evidence).beside_cpu if name not in backend.used.ran]
    if skipped and backend.used.ran:
        remarks.append(
            f"the steps ran on {words.listing(backend.used.ran)}, because {words.listing(skipped)} took "
            "none of them; to run each node there, use compare with providers= or --with-provider"
        )
    if both.beside_cpu and not both.is_exact:
        remarks.append(f"{evidence.runtime} does not say which provider took a node; 1.24 and later do")
    return list(filter(None, remarks))


def places(evidence: Evidence) -> Places:
    return Places.of(evidence.trace.backend, evidence.placed, _in_the_plain_run(evidence))


def _on_the_browser(evidence: Evidence) -> list[str]:
    """The line on the plain run names the runtime, if there is one."""
    remarks = [] if evidence.plain else [f"the steps ran on {evidence.runtime}"]
    unasked = evidence.native.unasked if evidence.native else ()
    if nodes := list(dict.fromkeys(f"{step.op} {step.node}" for step in unasked)):
        remarks.append(f"not compared, as they make noise or the CPU cannot run them: {words.listing(nodes)}")
    return [*places(evidence).remarks(), *remarks]


def _on_the_cpu(evidence: Evidence) -> list[str]:
    """Whether the whole model fails there too."""
    native = evidence.native
    if not (native and native.whole and (native.whole.failed or evidence.plain_failure)):
        return []
    ending = f"fails: {words.shorten(native.whole.message, 300)}" if native.whole.failed else "finishes"
    is_alike = native.whole.message == evidence.refusal
    return [f"a plain run on {native.runtime} on the CPU {'fails in the same way' if is_alike else ending}"]


def _on_the_reference(agreement: Agreement, is_failing: bool) -> list[str]:
    """The lines of a report that are no finding."""
    if agreement.refused:
        return list(agreement.remarks)
    if agreement.slip and not agreement.outputs:
        return [f"against {agreement.who}, {agreement.slip.text}: {agreement.slip.help}"]
    if agreement.refusal:
        return [agreement.refusal]
    if agreement.cpu_agrees:
        return [f"it agrees with {agreement.who} on the CPU, and not in the browser", *agreement.remarks]
    if is_failing and agreement.who == "PyTorch":
        return ["PyTorch takes these inputs, so the fault came in with the export"]
    if agreement.differing or not agreement.outputs:
        return list(agreement.remarks)
    names = words.listing([pair.value.name for pair in agreement.outputs])
    worst, tolerance = max(pair.error for pair in agreement.outputs), agreement.tolerance
    matched = agreement.matched and agreement.matched[0].lower() + agreement.matched[1:]
    remarks = [*filter(None, [matched]), *agreement.remarks]
    if not worst:
        return [f"the same as in {agreement.who}: {names}", *remarks]
    allowed = (
        f"{tolerance.precision} over {words.count(tolerance.depth, 'step')} allows {tolerance.whole:.2g}"
    )
    seen = (
        f"in agreement with {agreement.who}: {names}, with a relative error of {worst:.2g}, where {allowed}"
    )
    return [seen, *remarks]


def _on_unused_feeds(agreement: Agreement) -> list[str]:
    """Where they explain no difference, they still limit what the comparison shows."""
    if agreement.unused is None or agreement.is_unfair:
        return []
    return [
        f"{agreement.who} never used {words.listing(agreement.unused.feeds)}, which the file computes with"
    ]


def what_was_checked(evidence: Evidence) -> list[str]:
    """A line on what held, and one on what was not looked at."""
    held = [*_on_the_run(evidence), *_on_the_outputs(evidence)]
    left_out = ["other inputs"]
    if not evidence.plain:
        left_out.append("a plain run of the whole model")
    if not evidence.trace.complete:
        left_out.append("the steps that were not recorded")
    if not (evidence.agreement and evidence.agreement.outputs):
        left_out.append(
            "whether the file's numbers are right" if evidence.native else "whether the numbers are right"
        )
    checked = [f"checked: {words.listing(held, len(held))}"] if held else []
    return [*checked, f"not checked: {words.listing(left_out)}"]


def _on_the_run(evidence: Evidence) -> list[str]:
    trace, held = evidence.trace, []
    if trace.feeds.given and not (trace.feeds.faults or trace.feeds.generated):
        held.append("the inputs fit the model")
    if trace.steps and not evidence.failures:
        held.append("no step fails")
    if evidence.plain and not evidence.plain.failed:
        held.append(f"{_the_plain_run(evidence)} finishes")
    if (native := evidence.native) and trace.steps:
        nodes = "each compared node" if native.unasked else "each node"
        held.append(f"on the same operands {nodes} agrees with {native.runtime} on the CPU")
    return held


def _on_the_outputs(evidence: Evidence) -> list[str]:
    trace = evidence.trace
    outputs = [value for value in trace.results if value]
    if not outputs or len(outputs) < len(trace.results):
        return []
    absent = [] if any(value.is_empty for value in outputs) else ["is empty"]
    floats = [value for value in outputs if numerics.holds_floats(value)]
    plain_agrees = evidence.plain is None or evidence.plain_is_finite
    if floats and plain_agrees and all(numerics.is_finite(trace, value) for value in floats):
        absent.append("has NaN or Inf")
    return [f"no output {' or '.join(absent)}"] if absent else []
