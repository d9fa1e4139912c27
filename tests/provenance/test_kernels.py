"""A rule finds a requirement broken exactly where ONNX Runtime's kernel refuses, and gives its shapes."""

import numpy as np
import pytest
from onnx import ValueInfoProto, helper, numpy_helper

import onnxscope
from onnxscope.provenance.links import Provenance
from tests.support.kernel_cases import CASES, variants

OPSETS = {"": 21, "com.microsoft": 1, "ai.onnx.ml": 3}


def side_by_side(cases):
    """One model with a node for each case, since stepping goes on beside a failure."""
    nodes, weights = [], []
    for number, case in enumerate(cases):
        names = [f"x{number}_{at}" if given is not None else "" for at, given in enumerate(case.operands)]
        weights += [
            numpy_helper.from_array(np.asarray(given), name)
            for name, given in zip(names, case.operands, strict=True)
            if name
        ]
        domain, _, op = case.kind.rpartition("::")
        made = [f"y{number}_{at}" for at in range(case.outputs)]
        nodes.append(helper.make_node(op, names, made, f"n{number}", domain=domain, **case.attributes))
    outputs = [ValueInfoProto(name=node.output[0]) for node in nodes]
    opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
    graph = helper.make_graph(nodes, "g", [], outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def disagreement(step, prediction):
    broken = [conflict.text for conflict in prediction.conflicts]
    if bool(broken) == all(requirement.met for requirement in prediction.requirements):
        return "its conflicts are not its unmet requirements"
    if bool(broken) != bool(step.error):
        return f"the rule says {broken}, and the kernel {step.error}"
    predicted = [tuple(size.number for size in dims) for dims in prediction.shapes]
    real = [value.shape for value in step.outputs]
    return f"{predicted} is not {real}" if predicted[: len(real)] != real else ""


@pytest.mark.parametrize("case", CASES, ids=[case.kind for case in CASES])
def test_rule_and_kernel_agree(case):
    cases = [case, *variants(case)]
    with onnxscope.record(side_by_side(cases), {}) as trace:
        provenance = Provenance(trace)
        steps = sorted(trace.steps, key=lambda step: int(step.node[1:]))
        assert steps[0].error is None
        wrong = [
            f"{each.change}: {found}"
            for each, step in zip(cases, steps, strict=True)
            if (found := disagreement(step, provenance.predict(step)))
        ]
    assert not wrong, "\n".join(wrong)
