"""A fault of the runtime's optimizer is put down to its pass, and cut out for a bug report."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.runtime import pool
from onnxscope.trials import passes
from onnxscope.trials.runner import Runner
from tests.support.models import case, floats, model, session

# The runtime rewrites `1 / b * k` as `k / b`, which differs for integers.
WRONG = model("""g (int64[3] x) => (int64[3] y) <int64 one = {1}, int64[3] k = {10, 20, 30}> {
    a = Abs(x) b = Add(a, one) share = Div(one, b) scaled = Mul(share, k)
    c = Neg(scaled) side = Neg(x) d = Add(c, side) y = Abs(d) }""")
INTEGERS = np.int64([2, 3, 4])
# One rule removes the Cast, and the next one still reads its result.
UNLOADABLE = model("""g (float[2,3] x) => (float[2,3] y) <float one = {1}> {
    e = Exp(x) r = Relu(e) mid = Cast<to = 1>(r) d = Div(one, one)
    s = Mul(mid, d) t = Tanh(s) y = Neg(t) }""")


@pytest.fixture(autouse=True, scope="module")
def _shared_workers():
    with pool.reusing():
        yield


def test_the_pass_is_named_and_its_advice_holds_in_a_users_own_session():
    (finding,) = onnxscope.check(WRONG, INTEGERS).findings
    said = 'the runtime is at fault: give InferenceSession disabled_optimizers=["DivMulFusion"] (tried, and'
    assert finding.help.startswith(said) and "as well" not in finding.help
    own = type(session(WRONG))(WRONG.SerializeToString(), disabled_optimizers=finding.disabled_optimizers)
    assert own.run(None, {"x": INTEGERS})[0].tolist() == [2, 3, 4]


def test_it_is_said_if_either_of_two_passes_will_do():
    said = onnxscope.check(UNLOADABLE, floats(2, 3)).findings[0].help
    assert "DivMulFusion" in said and "CastElimination" in said and "does as well (tried)" in said


def test_it_is_said_if_only_a_set_will_do(monkeypatch):
    """This stands for a runtime on which a second pass makes the same mistake."""
    run = Runner.run

    def with_a_twin(runner, change, *more):
        is_half = "DivMulFusion" in change.disabled and "ConstantFolding" not in change.disabled
        return run(runner, passes.replace(change, disabled=()) if is_half else change, *more)

    monkeypatch.setattr(Runner, "run", with_a_twin)
    (finding,) = onnxscope.check(WRONG, INTEGERS).findings
    assert set(finding.disabled_optimizers) == {"DivMulFusion", "ConstantFolding"}
    assert "but not if one of these is left on" in finding.help


def test_a_rule_that_is_not_listed_is_found_as_the_pass_that_holds_it(monkeypatch):
    monkeypatch.setattr(passes, "_RULES", ())
    assert onnxscope.check(WRONG, INTEGERS).findings[0].disabled_optimizers == (
        "Level1_RuleBasedTransformer",
    )


@pytest.mark.parametrize("options", [{"tries": False}, {"limits": onnxscope.Limits(tries=2)}])
def test_without_a_pass_the_level_is_advised(options):
    said = "the runtime is at fault: set SessionOptions.graph_optimization_level to ORT_DISABLE_ALL (tried"
    assert onnxscope.check(WRONG, INTEGERS, **options).findings[0].help.startswith(said)


def test_a_pass_that_only_brings_out_an_overflow_is_not_at_fault():
    finding = onnxscope.check(*case("optimizer-exposes-fp16-overflow")).findings[0]
    assert "MatMulAddFusion" in finding.disabled_optimizers and "runtime is at fault" not in str(finding)


def test_an_optimizer_that_trusts_a_false_annotation_is_not_at_fault():
    graph = model("g (float[n] x) => (int64[1] y) <float[2] r> { r = Relu(x) y = Shape(r) }")
    (finding,) = onnxscope.check(graph, floats(5)).findings
    assert (finding.rule, finding.fix.outcome) == ("stale-annotation", "cures")
    assert "y[0] is 2 instead of 5" in str(finding)


@pytest.mark.parametrize(
    ("graph", "feed", "options", "operators", "printed"),
    [
        (WRONG, INTEGERS, {}, ["Div", "Mul"], "Differs: 'scaled' in 3 of 3 values, by up to 6"),
        (WRONG, INTEGERS, {"tries": False}, ["Div", "Mul"], "With ORT_DISABLE_ALL:"),
        (UNLOADABLE, floats(2, 3), {}, ["Cast", "Div", "Mul"], "is not a graph input"),
    ],
)
def test_the_reproducer_is_small_and_shows_both_runs(tmp_path, graph, feed, options, operators, printed):
    with onnxscope.debug(graph, feed, **options) as debugger:
        made = debugger.save_repro(tmp_path / "bug")
    kept = [node.op_type for node in onnx.load(made.folder / "model.onnx").graph.node]
    assert made.verified and set(operators) <= set(kept) and len(kept) <= len(operators) + 2
    done = subprocess.run(
        [sys.executable, made.folder / "run.py"], capture_output=True, text=True, check=False
    )
    assert printed in done.stdout + done.stderr and done.stdout.index("With ") < done.stdout.index("as usual")
