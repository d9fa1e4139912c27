"""The stored cases: the right verdict and origin, no alarm on good inputs, and a snapshot of each message.

To write the snapshots again after a deliberate change, run pytest with UPDATE_SNAPSHOTS=1.
"""

import json
import os
import re

import pytest

import onnxscope
from onnxscope.diagnosis.report import diagnose
from onnxscope.diagnosis.rules import RULES
from tests.support.models import CASES, case, session

ABOUT_SIZES = ("zero-dim", "zero-in-shape", "shape-mismatch", "index-out-of-range")
# The search changes sizes and single numbers. These need other data, so it finds no inputs that work.
DECIDED_BY_DATA = {"class-without-members-in-loop", "last-token-off-by-one", "zero-count-divides-in-branch"}


def rounded(text):
    """The last digits of a computed number depend on the processor."""
    return re.sub(r"-?\d+\.\d+(e-?\d+)?", lambda number: f"{float(number[0]):.2g}", text)


def check_the_advice(name, report, wanted):
    """Every fix of a fault was tried, and the working inputs work in this process's own ONNX Runtime."""
    fixes = [finding.fix for finding in report.findings if finding.fix and finding.severity != "note"]
    assert "untried" not in [fix.outcome for fix in fixes]
    if report.working_inputs is not None:
        session(CASES[name] / "model.onnx").run(None, report.working_inputs)
    elif wanted["runtime"] != "ok" and wanted["kind"] in ABOUT_SIZES and (CASES[name] / "good.npz").exists():
        assert name in DECIDED_BY_DATA


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    wanted = json.loads((CASES[name] / "expected.json").read_text())
    report = onnxscope.check(*case(name))
    json.dumps(report.to_dict(), allow_nan=False)
    assert diagnose(report.evidence).to_dict() == diagnose(report.evidence).to_dict()
    kind, findings = wanted["kind"], report.with_notes().findings
    origins = {wanted["origin_node"], *wanted["also_acceptable_origins"]}

    if wanted["runtime"] != "ok":
        assert report.verdict == "fails"
    elif kind != "portability":
        assert report.verdict == ("healthy" if kind == "healthy" else "suspect")
    if fragile := wanted.get("portability_node"):
        assert fragile in [finding.origin.node for finding in findings if finding.kind == "portability"]
    if kind != "healthy" and not (kind == "portability" and fragile):
        first = findings[0]
        assert (first.origin and first.origin.node) in origins
        assert not wanted["depends_on_inputs"] or set(wanted["depends_on_inputs"]) & set(first.inputs)
        assert first.origin or first.kind == kind or wanted["failing_node"]
        said = "\n".join(line for _, line in [("", first.message), *first.rows()])
        assert [fact for fact in wanted.get("says", []) if not re.search(fact, said)] == []
        assert [untruth for untruth in wanted.get("never_says", []) if re.search(untruth, said)] == []
    check_the_advice(name, report, wanted)
    symptoms = {place.node for finding in findings for place in finding.symptoms}
    assert {step.node for step in report.evidence.trace.failures} <= symptoms
    assert kind == "load-error" or wanted["failing_node"] in {None, *symptoms}
    if (CASES[name] / "good.npz").exists():
        assert onnxscope.check(*case(name, "good.npz")).verdict == "healthy"

    told = rounded("\n\n".join(map(str, findings)).replace(report.evidence.runtime, "ONNX Runtime")) + "\n"
    snapshot = CASES[name] / "message.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(told, encoding="utf-8")
    assert told == snapshot.read_text(encoding="utf-8")


def test_every_rule_has_an_explanation():
    for rule in RULES.values():
        assert rule.summary.endswith(".")
        assert len(rule.explanation) > len(rule.summary) + 40
