"""Each cause and each piece of advice has the ground that it really has."""

import numpy as np

import onnxscope
from tests.support.models import case, model


def test_what_further_runs_showed_is_observed_and_the_rest_is_a_guess():
    """The runtime rewrites `1 / x * k` as `k / x`, which differs for integers."""
    graph = model("""g (int64[3] x) => (int64[3] y) <int64 one = {1}, int64[3] k = {10, 20, 30}> {
        b = Add(x, one) share = Div(one, b) scaled = Mul(share, k) y = Neg(scaled) }""")
    report = onnxscope.check(graph, [2, 3, 4])
    first, guess = report.findings[0].causes
    assert (first.ground, guess.ground) == ("observed", "possible")
    assert any(run is report.evidence.reruns["none"] for run in first.observations)


def test_a_shared_name_is_blamed_on_the_run_without_it():
    report = onnxscope.check(*case("one-dim-name-for-two-lengths"))
    (cause,) = report.findings[0].causes
    (run,) = cause.observations
    assert run is report.evidence.reruns["renamed"]
    assert not run.failed


def test_a_swap_of_ids_is_only_possible():
    graph = model("""g (int64[1,2] a, int64[1,2] b) => (float[1,2] y)
        <float[2] few = {1, 2}, float[6] many = {1, 2, 3, 4, 5, 6}> {
        p = Gather(few, a) q = Gather(many, b) y = Add(p, q) }""")
    (finding,) = onnxscope.check(graph, {"a": np.int64([[4, 5]]), "b": np.int64([[0, 1]])}).findings
    assert [claim.ground for claim in finding.causes if "swapped" in claim.text] == ["possible"]
