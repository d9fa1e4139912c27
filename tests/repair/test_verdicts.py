"""What `fix` writes, and what "cures", "agrees" and "verified" stand for."""

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.trials import budget
from tests.support.models import model, session


def numbers(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


FLATTEN = model("g (float[1,2,2] x) => (float[1,4] y) <int64[2] s = {1, 4}> { y = Reshape(x, s) }")
MEAN = model("""g (float[1,5,2] x) => (float[1,2] y) <int64[1] one = {1}, float n = {5}> {
    total = ReduceSum<keepdims = 0>(x, one) y = Div(total, n) }""")
# x[arange(len(x))], with arange frozen as [0], gives every row the first one.
FIRST_ROW = """g ({0}[1,2] x) => (float[1,2] flat, float[1,2] y)
    <int64[1] rows = {{0}}, int64[2] s = {{1, 2}}> {{
    c = Cast<to = 1>(x) flat = Reshape(c, s) picked = Gather(c, rows) y = Add(picked, c) }}"""


def test_an_unverified_model_is_written_only_on_request(fix):
    status, said, run = fix(MEAN, numbers(1, 8, 2))
    assert (status, run, said["verified"], said["trusted"]) == (1, None, False, False)
    assert "constant 5" in said["doubts"][0]
    status, said, run = fix(MEAN, numbers(1, 8, 2), unverified=True)
    assert (status, said["verified"], run(np.ones((1, 10, 2), "f")).tolist()) == (0, False, [[2, 2]])


def test_save_refuses_an_unverified_model_and_says_what_would_verify_it(tmp_path):
    result = onnxscope.fix(MEAN, numbers(1, 8, 2))
    with pytest.raises(onnxscope.OnnxscopeError, match=r"unverified.*reference=.*unverified=True"):
        result.save(tmp_path / "fixed.onnx")
    assert not list(tmp_path.iterdir()) and "healthy" not in str(result)
    assert result.save(tmp_path / "fixed.onnx", unverified=True).exists()


def test_a_callable_verifies_or_contradicts():
    x = numbers(1, 8, 2)
    assert onnxscope.fix(MEAN, x, lambda x: x.sum(1) / 5).verified
    assert "Div Y: 5 → length" in str(onnxscope.fix(MEAN, x, lambda x: x.mean(1)))
    wrong = onnxscope.fix(MEAN, x, lambda x: x.max(1))
    assert not wrong.repaired and "already differs from the reference" in wrong.declined
    only_at_five = onnxscope.fix(MEAN, x, lambda x: x.mean(1) if x.shape[1] == 5 else x.max(1))
    assert not only_at_five.repaired and "constant 5" in only_at_five.declined


@pytest.mark.parametrize(("exported", "constant"), [(4, 4), (4, 0.5), (4, 24), (1, 1), (1, 6), (3, 0.33333)])
def test_the_original_cannot_verify_a_number_that_is_frozen_in_it_too(exported, constant):
    source = model(f"""g (float[{exported},2,3] x) => (float[{exported},6] y)
        <float n = {{{constant}}}, int64[2] s = {{{exported}, -1}}> {{ d = Div(x, n) y = Reshape(d, s) }}""")
    result = onnxscope.fix(source, numbers(8, 2, 3))
    assert result.repaired and not result.trusted and "batch" in result.to_dict()["doubts"][0]


def test_the_numbers_of_a_gelu_and_a_mask_are_no_doubt():
    source = model("""g (float[1,4] x) => (float[1,4] y)
        <float root = {1.41421}, float one = {1}, float half = {0.5}, int64[2] s = {1, 4}> {
        d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) h = Mul(m, half)
        g = Sigmoid(x) k = Sub(one, g) p = Mul(h, k) y = Reshape(p, s) }""")
    assert onnxscope.fix(source, numbers(3, 4)).verified


@pytest.mark.parametrize(("kind", "dtype"), [("int64", np.int64), ("float", np.float32)])
@pytest.mark.parametrize("with_expected", [False, True])
def test_equal_rows_do_not_verify_a_batch(kind, dtype, with_expected):
    x = np.ones((3, 2), dtype)
    expected = {"flat": x.astype("f"), "y": 2 * x.astype("f")} if with_expected else None
    result = onnxscope.fix(model(FIRST_ROW.format(kind)), x, expected)
    assert not result.repaired and "parts of the batch" in result.declined


def test_expected_values_verify_only_their_own_output():
    x = numbers(3, 2)
    assert not onnxscope.fix(model(FIRST_ROW.format("float")), x, {"flat": x}).repaired
    source = model("g (float[1,4] x) => (float[1,4] a, float[1,4] b) { a = Neg(x) b = Relu(x) }")
    result = onnxscope.fix(source, x := numbers(1, 6), {"a": -x})
    assert result.repaired and not result.trusted and "The numbers of b are unverified" in str(result)


def test_expected_values_belong_to_their_inputs():
    x = numbers(3)
    negate = model("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    with onnxscope.debug(negate, x, reference={"y": x}) as debugger:
        assert debugger.report.verdict == "suspect"
        debugger.set_value("x", x * 2)
        assert debugger.report.verdict == "healthy" and "belong to other inputs" in str(debugger.report)
        debugger.set_value("x", x)
        assert debugger.report.verdict == "suspect"


@pytest.mark.parametrize("factor", [1, 1.00005, 1.0005, 1.05])
def test_check_and_fix_have_one_tolerance(factor):
    x = numbers(5, 2, 2)
    expected = [x.reshape(5, 4) * np.float32(factor)]
    freed = model("g (float[n,2,2] x) => (float[n,4] y) <int64[2] s = {-1, 4}> { y = Reshape(x, s) }")
    agrees = onnxscope.check(freed, x, reference=expected).verdict == "healthy"
    assert onnxscope.fix(FLATTEN, x, expected).verified == agrees == (factor < 1.0001)


def test_a_guard_that_makes_a_fault_of_its_own_is_no_cure():
    source = model("g (double[3] x) => (double[3] y) { y = Log(x) }", 7)  # whose Clip takes no float64
    assert onnxscope.check(source, np.float64([0, 1, 2])).findings[0].fix is None
    result = onnxscope.fix(source, np.float64([0, 1, 2]))
    assert not result.repaired and "fault of its own" in result.trials[0].message


def test_a_guard_and_a_change_of_form_are_judged_by_their_promises(fix):
    status, said, run = fix(model("g (float[2] x) => (float[2] y) { y = Log(x) }"), np.float32([0, 1]))
    assert (status, said["verified"], said["trusted"]) == (0, False, True) and run(np.float32([0, 1]))[1] == 0
    unsorted = model("g (float[2] x) => (float[2] y) { y = Neg(r) r = Relu(x) }")
    assert onnxscope.fix(unsorted, np.float32([0, 1])).trusted


def test_no_file_is_written_for_a_note_while_the_fault_stays(fix):
    source = model("""g (float[n] x) => (float[3] y)
        <int64[1] first = {-1}, int64[1] last = {-9223372036854775807}, int64[1] axis = {0},
         float[3] table = {0.3, 0.1, 0.7}> { r = Slice(x, first, last, axis, first) y = Add(r, table) }""")
    status, said, run = fix(source, numbers(5), unverified=True)
    assert (status, run, said["changes"]) == (1, None, [])


def test_a_large_batch_is_one_try_and_a_refusal_names_the_limit_that_ended_it(tmp_path):
    x = numbers(512, 2, 2)
    saved = onnxscope.fix(FLATTEN, x).save(tmp_path / "fixed.onnx")
    assert np.array_equal(session(onnx.load(saved)).run(None, {"x": x})[0], x.reshape(-1, 4))
    for limit in ("tries", "work"):
        limits = onnxscope.Limits(**{limit: 2})
        assert f"--limit {limit}=" in onnxscope.fix(FLATTEN, x, limits=limits).declined


def test_a_slow_machine_comes_to_the_same_report(monkeypatch):
    """Here the clock races, up to just below its limit."""
    graph = model("g (float[n] x) => (float[2,3] y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }")
    limits = onnxscope.Limits(work=6)
    usual = str(onnxscope.check(graph, numbers(5), limits=limits))
    ticks = iter(np.linspace(0, 59, 1000))
    monkeypatch.setattr(budget, "monotonic", lambda: next(ticks, 59))
    assert str(onnxscope.check(graph, numbers(5), limits=limits)) == usual and "--limit work=" in usual


def test_good_inputs_let_check_see_a_mixed_batch():
    source = model("""g (float[batch,4] x) => (float[batch,4] y) <int64[2] by = {2, -1}> {
        n = Neg(x) f = Flatten<axis = 0>(n) r = Reshape(f, by) t = Softmax(r)
        s = Shape(x) y = Reshape(t, s) }""")
    assert onnxscope.check(source, numbers(4, 4)).verdict == "healthy"
    assert onnxscope.check(source, numbers(4, 4), good=numbers(2, 4)).findings[0].rule == "mixed-batch"


def test_the_widget_never_shows_an_unverified_repair_in_green():
    with onnxscope.debug(MEAN, numbers(1, 8, 2)) as debugger:
        debugger.try_fix()
        assert debugger.report.verdict == "healthy"
        assert 'data-verdict="suspect"' in debugger.widget.banner and "not verified" in debugger.widget.banner
        assert "os-stripe os-suspect" in debugger.snapshot().svg
    with onnxscope.debug(FLATTEN, numbers(3, 2, 2)) as debugger:
        assert debugger.try_fix().applied.verified
        assert 'data-verdict="healthy"' in debugger.widget.banner


def test_the_original_cannot_tell_a_bias_from_the_only_row_of_a_table():
    time_major = model("g (float[1,2,2] x) => (float[1,2,2] y) <float[1,1,2] p = {0, 1}> { y = Add(x, p) }")
    x = numbers(5, 2, 2)
    assert not onnxscope.fix(time_major, x).verified
    assert onnxscope.fix(time_major, x, lambda x: x + np.float32([0, 1])).verified


def test_a_refusal_names_the_axis_of_a_table_that_is_no_mere_repeat():
    learned = model("""g (float[2,3] x) => (float[2,3] y) <float[2,3] p = {0.3, -1.7, 0.9, 0.3, -1.7, 0.9}> {
        y = Add(x, p) }""")
    assert "needs axis 1 of the constant p" in onnxscope.fix(learned, numbers(3, 5)).declined
