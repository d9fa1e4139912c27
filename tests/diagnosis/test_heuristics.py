"""The choices that the diagnosis makes where more than one node could be blamed."""

import numpy as np
import pytest

import onnxscope
from onnxscope.comparing import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.report import diagnose
from onnxscope.runtime.failure import Failure
from onnxscope.trace.content import Content, Outcome
from tests.support.models import floats, model

STAGES = {
    "halve": "MaxPool<kernel_shape = [2], strides = [2]>({})",
    "double": 'Resize({}, "", twice)',
    "pad": "Pad({}, three)",
    "clamp": "Slice({}, far, farther, axis)",
    "select": "Compress<axis = 2>({}, mask)",
}


@pytest.mark.parametrize(
    ("size", "stages", "origin"),
    [
        (12, "halve pad double", "pad"),  # an even halving is no surprise
        (11, "halve double pad", "halve"),  # an odd one is
        (8, "pad halve double", "halve"),
        (11, "halve select", "select"),
        (12, "halve clamp", "clamp"),
        (11, "select clamp", "clamp"),
        (12, "clamp halve double", "clamp"),
        (6, "halve double pad", "pad"),  # it adds just the 3 that the sides differ by
        (12, "double clamp", "clamp"),
    ],
)
def test_the_likeliest_change_of_a_size_is_its_origin(size, stages, origin):
    names = ["x", *stages.split()]
    body = " ".join(f"{name} = {STAGES[name].format(names[at])}" for at, name in enumerate(names[1:]))
    graph = model(f"""g (float[1,1,?] x, bool[3] mask) => (float[1,1,?] y)
        <float[3] twice = {{1, 1, 2}}, int64[6] three = {{0, 0, 3, 0, 0, 0}}, int64[1] far = {{1}},
         int64[1] farther = {{99}}, int64[1] axis = {{2}}> {{ {body} y = Add({names[-1]}, x) }}""")
    report = onnxscope.check(graph, {"x": floats(1, 1, size), "mask": [True, True, True]})
    assert report.findings[0].origin.node == origin.upper()


def rules_when_the_optimized_run_differs(op):
    graph = model(f"g (float[100] x) => (float[100] y) {{ y = {op}(x) }}")
    trace = onnxscope.record(graph, floats(100))
    same, other = (Outcome(None, [Content.of(trace["y"] * np.float32(scale))]) for scale in (1, 2))
    reruns = {"none": same, "basic": other} if fidelity.departs(trace, other) else {}  # as in an examination
    report = diagnose(Evidence(trace, other, reruns))
    return [(finding.rule, finding.severity) for finding in report.findings]


@pytest.mark.parametrize("op", ["Floor", "Ceil", "Round", "Sign", "Sin"])
def test_the_optimizer_is_not_blamed_where_a_node_amplifies_rounding(op):
    assert rules_when_the_optimized_run_differs(op) == [("whole-model", "note")]


def test_the_optimizer_is_blamed_where_no_node_does():
    assert rules_when_the_optimized_run_differs("Abs") == [("optimizer-fault", "error")]


def test_a_fused_node_is_taken_for_its_first_part_that_fails():
    graph = model("""g (float[?,?] x, float[3,2] w, float[2] b) => (float[?,2] y) {
        product = MatMul(x, w) sum = Add(product, b) y = Relu(sum) }""")
    trace = onnxscope.record(graph, [floats(1, 4), floats(3, 2), floats(2)])
    report = diagnose(Evidence(trace, Outcome(Failure("run", "no", nodes=("Y",)))))
    assert report.remarks[0].endswith("fails at PRODUCT: no")
