"""Say whose fault a finding is, where the tries have shown it.

That other inputs happen to run does not make the given ones guilty. They must also break something that the
file declares or holds: a type, the size of another feed, the rows of a table, the width of its windows.
"""

from dataclasses import replace

from onnxscope.base.claims import observed
from onnxscope.diagnosis.families.browser import is_the_browsers
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.rules import RULES
from onnxscope.inputs.resizing import differing_axes
from onnxscope.trials.case import same_bits
from onnxscope.trials.search import Found

_OF_THE_RUNTIME_TOO = ("opset-too-new", "no-kernel")  # another runtime would take the file as it is


def with_blame(finding: Finding, report: Report, found: Found | None) -> Finding:
    """`found` are the inputs that were seen to work."""
    fix, advice = finding.fix, finding.advice
    if finding.severity == "note" or any(" at fault" in claim.text for claim in advice[:1]):
        return finding
    if is_the_browsers(report.evidence, finding):
        return finding
    on_inputs = [claim for claim in advice[:1] if found and found.observation in claim.observations]
    if fix and fix.outcome == "cures" and (whose := _shown_by_fix(finding, report)):
        said = observed(whose, fix.judgement, shown="and the fix cures it")
        meanwhile = [replace(claim, text=f"meanwhile, {claim.text}") for claim in on_inputs]
        return replace(finding, advice=(said, *advice[len(on_inputs) :], *meanwhile))
    if found and on_inputs and _breaks_the_files_terms(finding, report, found):
        said = replace(advice[0], text=f"the inputs are at fault: {advice[0].text}")
        return replace(finding, advice=(said, *advice[1:]))
    return finding


def _shown_by_fix(finding: Finding, report: Report) -> str:
    """A guard changes what is computed, and a static file only keeps its word. Neither shows a fault."""
    assert finding.fix
    if finding.fix.repair_feeds:
        return "the inputs are at fault"
    is_open = finding.fix.promise == "guard" or finding.rule in _OF_THE_RUNTIME_TOO
    has_bad_feeds = finding.kind != "load-error" and report.evidence.trace.feeds.faults
    is_about_feeds = finding.kind == "bad-feed" or has_bad_feeds
    return "" if is_open or is_about_feeds else "the file is at fault"


def _breaks_the_files_terms(finding: Finding, report: Report, found: Found) -> bool:
    given, working = report.evidence.trace.feeds.values, found.candidate.feeds
    if finding.kind == "bad-feed" and finding.rule == "size-mismatch":
        # One feed must yield to another. A sound model hardly ties a feed's own axes to each other.
        return bool(set(finding.inputs) - {axis.feed for axis in differing_axes(given, working)})
    if finding.kind == "bad-feed":
        return finding.rule != "feed-shape"  # which may be a static export
    if not differing_axes(given, working):
        return sum(not same_bits(given[name], working.get(name)) for name in given) == 1
    has_limit = RULES[finding.rule].complaint == "too long" or finding.rule == "input-too-short"
    return has_limit and found.is_one_of_many and finding.symptom is not None and not finding.symptom.path
