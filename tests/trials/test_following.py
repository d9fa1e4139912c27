"""A report follows its own advice, and names the faults that the first one has hidden."""

import numpy as np
import pytest

import onnxscope
from onnxscope.runtime import pool
from onnxscope.trials.runner import Runner
from tests.support.models import floats, model

TABLE = "float[5] table = {1, 2, 3, 4, 5}"


@pytest.fixture(autouse=True, scope="module")
def _shared_workers():
    with pool.reusing():
        yield


def further(text, feeds, **options):
    report = onnxscope.check(model(text), feeds, **options)
    return [line for finding in report.findings for line in finding.also if "(tried" in line]


CHAIN = """g (float[2] x) => (float[2] y) <float[2] one = {1, 1}, float[2] far = {99, 99}> {
    wide = Cast<to = 11>(x) same = Mul(wide, one) narrow = Cast<to = 1>(same)
    a = Acos(narrow) d = Sub(a, far) y = LAST(d) }"""
ABOVE_ONE = np.float32([1.0000001, 1.0000001])


def test_a_hidden_fault_is_named_with_what_cures_it():
    shows, cure = further(CHAIN.replace("LAST", "Neg"), ABOVE_ONE)
    assert shows.startswith("after the fix, another fault shows (tried): ") and "begins at Acos A" in shows
    assert cure.startswith("for that one, clamp the argument of Acos A") and "is then healthy)" in cure


def test_the_chain_goes_on_to_a_third_fault():
    *_, third = further(CHAIN.replace("LAST", "Log"), ABOVE_ONE)
    assert third.startswith("after that, another fault shows (tried): ") and "begins at Log Y" in third


def test_the_chain_has_the_budget_of_its_report():
    report = onnxscope.check(model(CHAIN.replace("LAST", "Log")), ABOVE_ONE, limits=onnxscope.Limits(tries=2))
    assert "Log Y" not in str(report) and "the limit of 2 runs was reached" in str(report)


def test_a_fix_that_ends_all_faults_costs_no_further_run(monkeypatch):
    runs, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: runs.append(given[2:]) or run(*given))
    graph = model("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=99)
    assert (
        onnxscope.check(graph, floats(2)).findings[0].fix.outcome == "cures" and runs.count(("report",)) == 1
    )


def test_a_fault_behind_two_others_is_named():
    text = """g (float[1] x, float[1] z) => (float[1] y, float[1] p) <float[1] far = {99}> {
        p = Acos(x) wide = Cast<to = 11>(z) q = Mul(wide, far) n = Cast<to = 1>(q)
        d = Sub(p, n) y = Log(d) }"""
    (line,) = further(text, [ABOVE_ONE[:1], floats(1)])
    assert line.startswith("after the fixes, another fault shows") and "Log Y" in line


def test_a_change_of_two_parts_says_what_the_second_is_for():
    text = """g (float[n] x, int64[2] ids) => (float[?] y) <int64[2] t = {2, 3}, int64[1] flat = {-1}> {
        r = Reshape(x, t) f = Reshape(r, flat) y = Gather(f, ids) }"""
    (line,) = further(text, [floats(5), np.int64([1, 40])])
    assert line.startswith("if you only change x.shape[0] from 5 to 6, another fault shows (tried): Gather Y")


def test_a_fault_of_the_file_behind_one_of_the_inputs_is_named():
    text = f"""g (int64[3] ids) => (float[?] y) <{TABLE}, int64[1] at = {{40}}> {{
        e = Gather(table, ids) y = Gather(e, at) }}"""
    lines = further(text, np.int64([1, 9, 2]))
    assert lines[0].startswith("after you change ids[1] from 9 to 4, another fault shows (tried): Gather Y")


def test_an_id_out_of_range_behind_a_wrong_dtype_is_named_once():
    graph = model(f"g (int64[2] ids) => (float[2] y) <{TABLE}> {{ y = Gather(table, ids) }}")
    report = onnxscope.check(graph, np.int32([1, 9]))
    assert str(report).count("got the index 9") == 1 and report.working_inputs["ids"].tolist() == [1, 4]


def test_a_fault_that_the_change_of_size_brings_along_is_not_named():
    text = """g (float[n] x) => (float[?] y) <int64[1] six = {6}, int64[1] five = {5}> {
        r = Reshape(x, six) y = Reshape(x, five) }"""
    assert not any("after you" in line for line in further(text, floats(5)))


def test_the_fault_that_keeps_a_model_from_loading_is_named_behind_a_wrong_width():
    text = """g (float[b,c] x) => (float[?,?] y) <float[2,2] w = {1, 2, 3, 4}, float[3,1] v = {1, 2, 3}> {
        a = MatMul(x, w) y = MatMul(a, v) }"""
    said = "after you change x.shape[1] from 3 to 2, another fault shows (tried): MatMul Y cannot multiply"
    assert further(text, floats(4, 3))[0].startswith(said)
