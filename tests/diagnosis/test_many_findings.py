"""Many like findings become one, and the work of a diagnosis grows as the trace does."""

import numpy as np
import pytest

import onnxscope
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.report import diagnose
from onnxscope.provenance.links import Provenance
from onnxscope.render.banner import banner
from tests.support.models import floats, model

CONSTANTS = "int64[1] one = {1}, int64[1] two = {2}, int64[1] five = {5}, float zero = {0}"


def diagnosed(graph):
    with onnxscope.record(graph, floats(3)) as trace:
        return diagnose(Evidence(trace, None))


def tapped(count, first, tap, declared="float[?]"):
    """A chain that begins with `first`, and has an output at every link."""
    outputs = ", ".join(f"{declared} y{at}" for at in range(count))
    nodes = " ".join(f"v{at + 1} = Neg(v{at}) y{at} = {tap.format(f'v{at + 1}')}" for at in range(count))
    return model(f"g (float[n] x) => ({outputs}) <{CONSTANTS}> {{ v0 = {first} {nodes} }}")


def looped(count, body):
    return model(f"""g (float[n] x) => (float[?] y) <int64 trips = {{{count}}}, {CONSTANTS}> {{
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[?] a) => (bool go, float[?] c) {{
            {body} }}> }}""")


@pytest.mark.parametrize("count", [5, 2000])
def test_like_outputs_give_one_finding_that_counts_them(count):
    report = diagnosed(tapped(count, "Neg(x)", "Slice({}, one, one)"))
    (found,) = report.to_dict()["findings"]
    line = f"first of {count:,} like findings, and the only one shown; the next ones begin at Y1, Y2 and Y3"
    assert found["also"] == [f"this is the {line}"]
    assert line in str(report) and line in str(banner(report, None))
    assert [place["node"] for place in found["other_symptoms"]] == [f"Y{at}" for at in range(1, count)]
    assert "harmless" not in str(report)


def test_a_few_like_findings_are_each_told():
    findings = diagnosed(tapped(4, "Neg(x)", "Slice({}, one, one)")).findings
    assert [found.origin.node for found in findings] == ["Y0", "Y1", "Y2", "Y3"]


def test_what_was_not_followed_back_is_not_put_down_to_the_origin():
    (found,) = diagnosed(tapped(40, "Div(x, zero)", "Abs({})")).findings
    assert found.also == (
        "it reaches y1, y2, y3 and 28 more too",
        "the same symptom shows at 8 further values, where it was not followed back: "
        "y32, y33, y34 and 5 more",
    )


def test_harmless_outputs_do_not_hide_a_like_one_that_is_a_fault():
    outputs = ", ".join(f"float[?] y{at}" for at in range(40))
    nodes = " ".join(f"y{at} = Identity(nothing)" for at in range(40))
    graph = model(f"""g (float[n] x) => ({outputs}, float[?] bad, float[?] full)
        <{CONSTANTS}, float[0] nothing = {{}}> {{
        {nodes} cut = Slice(x, one, one) bad = Identity(cut) full = Neg(x) }}""")
    assert [found.origin.node for found in diagnosed(graph).findings] == ["CUT"]


def test_a_failure_of_another_kind_is_found_after_many_like_ones():
    body = """c = Neg(a) bad = Reshape(a, five)
        late = Constant<value_int = 49>() at = Div(i, late) far = Mul(at, late) item = Gather(a, far)"""
    findings = diagnosed(looped(50, body)).findings
    assert [(found.symptom.node, found.symptom.path[0].iteration) for found in findings] == [
        ("BAD", 0),
        ("ITEM", 49),
    ]


GROWING = {
    "a failure in each iteration": lambda n: looped(n, "c = Neg(a) d = Reshape(a, five)"),
    "a misread target in each": lambda n: looped(n, "s = Shape(a) z = Sub(s, s) c = Reshape(a, z)"),
    "a stretched row in each": lambda n: looped(n, "s = Slice(a, two, five) c = Add(a, s)"),
    "an empty mean in each": lambda n: looped(n, "e = Slice(a, one, one) r = ReduceMean(e) c = Add(a, r)"),
    "a failure at each link": lambda n: tapped(n, "Neg(x)", "Reshape({}, five)"),
    "an empty output at each": lambda n: tapped(n, "Slice(x, one, one)", "Abs({})"),
    "a misdeclared output at each": lambda n: tapped(n, "Neg(x)", "Abs({})", "float[7]"),
}


@pytest.mark.parametrize("name", GROWING)
def test_four_times_the_symptoms_take_at_most_four_times_the_questions(name, monkeypatch):
    asked, link = [], Provenance.link
    monkeypatch.setattr(Provenance, "link", lambda self, ref: asked.append(1) or link(self, ref))
    assert diagnosed(GROWING[name](40)).findings
    few = len(asked)
    diagnosed(GROWING[name](160))
    assert len(asked) - few <= 4 * few


def test_outputs_with_origins_of_their_own_are_not_said_to_be_reached_by_the_first():
    source = model("g (float[1] x) => (float[1] a, float[1] b) { a = Log(x) b = Log(x) }")
    (found,) = onnxscope.check(source, {"x": np.float32([-1])}, tries=False).findings
    assert found.also == ("the same happens at B, and shows in b",)
