"""ONNX's operator tests: stepping passes what plain ONNX Runtime passes, and provenance explains it."""

import math

import numpy as np
import pytest
from onnx import defs

import onnxscope
from onnxscope.operators.call import SHAPES
from onnxscope.operators.terms import Ref
from onnxscope.provenance.links import Provenance
from tests.support.formulas import evaluate
from tests.support.models import session
from tests.support.operator_cases import feeds_of, matches, operator_cases

pytestmark = [pytest.mark.xdist_group("operators"), pytest.mark.timeout(600)]

# Tests that plain ONNX Runtime passes and stepping does not, with the reason.
ROUNDING = (
    "a float16 function written out as nodes: stepping rounds after each, and a whole run carries float32"
)
KNOWN = {"test_attention_4d_causal_fp16_expanded": ROUNDING} | {
    f"test_logsoftmax_small_log_probability_float16_axis_{axis}_expanded{version}": ROUNDING
    for axis in (0, 1, -1)
    for version in ("", "_ver18")
}


def passes_plainly(case):
    try:
        return matches(session(case.model).run(None, feeds_of(case)), case.data_sets[0][1], case)
    except Exception:
        return False


def unexplained(trace):
    """The axes and small elements whose formula does not give what was recorded."""
    provenance = Provenance(trace)
    for step in trace.steps:
        for value in step.outputs:
            refs = [Ref("axis", value, axis) for axis in range(len(value.shape))]
            if value.is_tensor and value.dtype == np.int64 and math.prod(value.shape) <= 8:
                refs += [Ref("element", value, at) for at in range(math.prod(value.shape))]
            for ref in refs:
                link = provenance.link(ref)
                recorded = value.shape[ref.at] if ref.kind == "axis" else trace.read(value).item(ref.at)
                if link.kind == "guess" or evaluate(link.write()) != recorded:
                    yield f"{step.op}: {ref.name} is {recorded}, not {link.kind} {link.write()}"


@pytest.fixture(scope="module")
def outcomes():
    """For each test that plain ONNX Runtime passes: whether stepping does, and what provenance gets wrong."""
    found = {}
    for case in filter(passes_plainly, operator_cases()):
        with onnxscope.record(case.model, feeds_of(case)) as trace:
            passed = matches(trace.outputs, case.data_sets[0][1], case)
            found[case.name] = passed, trace.failures, list(unexplained(trace))
    return found


def test_stepping_passes_what_plain_onnx_runtime_passes(outcomes):
    failed = {name: failures for name, (passed, failures, _) in outcomes.items() if not passed}
    print(
        f"stepping passes {len(outcomes) - len(failed)} of the {len(outcomes)} that plain ONNX Runtime passes"
    )
    assert len(outcomes) > 1000
    assert {name: failures for name, failures in failed.items() if name not in KNOWN} == {}
    assert len(failed) <= len(outcomes) / 100


def test_every_formula_gives_the_recorded_number(outcomes):
    assert {name: wrong[0] for name, (_, _, wrong) in outcomes.items() if wrong} == {}


def test_every_released_standard_operator_has_a_rule():
    interpreted = {"Constant", "If"}
    operators = {
        schema.name
        for schema in defs.get_all_schemas_with_history()
        if not schema.domain and schema.since_version <= 28
    }
    assert operators - interpreted - SHAPES.keys() == set()
