"""The advised inputs differ from the given ones as little as can be, and the advice states what is known."""

import numpy as np
import pytest

import onnxscope
from onnxscope.runtime import pool
from onnxscope.trials.least import ever_fewer
from tests.support.models import floats, model, session

TABLE = "float[5] table = {1, 2, 3, 4, 5}"


@pytest.fixture(autouse=True, scope="module")
def _shared_workers():
    with pool.reusing():
        yield


def advice(text, feeds, **keywords):
    report = onnxscope.check(model(text, **keywords), feeds)
    return report.findings[0].help, report.working_inputs


@pytest.mark.parametrize("seed", range(20))
def test_halving_ends_at_a_list_from_which_nothing_can_go(seed):
    random = np.random.default_rng(seed)
    ways = [set(random.choice(40, random.integers(1, 5), replace=False).tolist()) for _ in range(3)]
    *_, least = ever_fewer(range(40), lambda kept: any(way <= set(kept) for way in ways))
    assert set(least) in ways and not any(way < set(least) for way in ways)


@pytest.mark.parametrize("order", ["t = Add(x, u) y = MatMul(t, w)", "t = MatMul(x, w) y = Add(t, u)"])
def test_a_wrong_width_leaves_a_batch_alone_that_another_feed_is_stretched_to(order):
    text = f"g (float[b,n] x, float[k,1] u) => (float[b,1] y) <float[3,1] w = {{1, 2, 3}}> {{ {order} }}"
    said, feeds = advice(text, [floats(2, 4), floats(1, 1)])
    assert said.startswith(("change x.shape[1] from 4 to 3 (", "the inputs are at fault: change x.shape[1]"))
    assert (feeds["x"].tolist(), feeds["u"].shape) == ([[1, 2, 3], [5, 6, 7]], (1, 1))


def test_only_the_ids_that_are_refused_change():
    text = f"g (int64[b,n] ids) => (float[b,n] y) <{TABLE}> {{ y = Gather(table, ids) }}"
    said, feeds = advice(text, np.int64([[0, -1, 4], [9, 2, -7]]))
    assert feeds["ids"].tolist() == [[0, -1, 4], [4, 2, 0]]
    assert "change ids[1,0] from 9 to 4 and ids[1,2] from -7 to 0 (tried" in said


@pytest.mark.parametrize("offset", [0, 2])
def test_the_other_columns_of_a_table_keep_their_numbers(offset):
    text = f"""g (float[b,2] x) => (float[b] y) <{TABLE}, int64 first = {{0}}, int64 by = {{{offset}}}> {{
        column = Gather<axis = 1>(x, first) ids = Cast<to = 7>(column) moved = Add(ids, by)
        y = Gather(table, moved) }}"""
    given = np.float32([[1, 700.5]] * 12)
    given[[7, 9, 11], 0] = 30
    wanted = np.where(given == 30, 4 - offset, given)
    said, feeds = advice(text, given)
    assert feeds["x"].tolist() == wanted.tolist() and "change 3 elements of x, such as x[7,0] from 30" in said


def test_every_divisor_of_zero_changes_and_no_negative_one():
    text = "g (int64[n] x, int64[n] period) => (int64[n] y) { y = Mod(x, period) }"
    period = np.int64([3, -2, 5, 0] * 6)
    assert advice(text, [period + 9, period])[1]["period"].tolist() == [3, -2, 5, 1] * 6


def test_a_bound_on_several_settings_changes_only_the_one_that_needs_it():
    text = f"""g (int64[3] at) => (float[2] y) <{TABLE}, int64[2] which = {{0, 1}}, int64 one = {{1}}> {{
        used = Gather(at, which) next = Add(used, one) y = Gather(table, next) }}"""
    assert advice(text, np.int64([8, 9, 50]))[1]["at"].tolist() == [3, 3, 50]


def test_every_unknown_category_changes_and_no_row_is_dropped():
    text = """g (string[n] x) => (float[n,2] y) {
        y = ai.onnx.ml.OneHotEncoder<cats_strings = ["north", "south"], zeros = 0>(x) }"""
    given = np.array(["north", "South", "south", "nort"], object)
    said, feeds = advice(text, {"x": given}, domains=', "ai.onnx.ml" : 1')
    assert feeds["x"].tolist() == ["north", "south", "south", "north"] and "from “South” to “south”" in said


HALVED = "p = MaxPool<kernel_shape = [4], strides = [4]>(x) y = Add(p, w)"


@pytest.mark.parametrize(
    ("nodes", "size", "said"),
    [
        ("s = Slice(x, cut, end, axis) y = Conv(s, w)", 36, "does not), since the model needs at least 37"),
        ("n = Shape<start = 2>(x) s = Slice(w, zero, n, axis) y = Concat<axis = 1>(s, x)", 9, "at most 3"),
        ("y = Reshape(x, rows)", 13, "8, 16 and 24 work), since the model needs a multiple of 8"),
        (HALVED, 30, "(tried: 12 to 15 work, and 11 and 16 do not), since the model takes only 12 to 15"),
    ],
)  # fmt: skip
def test_the_condition_is_stated_where_the_formulas_know_it(nodes, size, said):
    text = f"""g (float[1,1,n] x) => (float[?,?,?] y) <float[1,1,3] w = {{1, 2, 3}}, int64[1] cut = {{34}},
        int64[1] zero = {{0}}, int64[1] end = {{9999}}, int64[1] axis = {{2}}, int64[3] rows = {{1, -1, 8}}>
        {{ {nodes} }}"""
    assert said in advice(text, floats(1, 1, size))[0]


def test_a_row_says_where_the_runs_have_stopped():
    text = "g (int64 n) => (int64 y) <int64 one = {1}> { less = Sub(n, one) y = Div(n, less) }"
    assert "(tried: 2 to 5 work, and 1 does not; 6 was not run)" in advice(text, np.int64(1))[0]


DEMANDS = model(f"""g (float[b,c,h] x, float[k,1,1] gain, int64[b,n] ids, int64[m] period) =>
        (float[?,?,?] y, float[?,?] e, int64[?] r)
    <{TABLE}, float[1,2,4] w = {{1, 2, 3, 4, 5, 6, 7, 8}}, int64 top = {{7}}> {{
    f = Conv(x, w) y = Mul(f, gain) e = Gather(table, ids) r = Div(top, period) }}""")


def spoiled(seed):
    """Feeds for DEMANDS with some of its four demands broken."""
    random = np.random.default_rng(seed)
    channels, short, stray, zero = (bool((seed + 1) >> bit & 1) for bit in range(4))
    batch = int(random.integers(2, 5))
    shape = (
        batch,
        int(random.choice([3, 4, 5])) if channels else 2,
        int(random.integers(2, 4)) + 4 * (not short),
    )
    ids, period = random.integers(-5, 5, (batch, 3)), random.choice([-3, 2, 5], 4)
    ids.flat[random.integers(ids.size, size=2 * stray)] = 11
    period[random.integers(4, size=2 * zero)] = 0
    return {"x": floats(*shape), "gain": floats(1, 1, 1), "ids": ids, "period": period}


def with_one_part_undone(given, advised):
    for name, old in given.items():
        new = advised[name]
        for axis in np.flatnonzero(np.not_equal(old.shape, new.shape)):
            yield advised | {name: new.take(np.arange(old.shape[axis]), axis, mode="wrap")}
        for at in np.flatnonzero(old != new) if old.shape == new.shape else ():
            undone = new.copy()
            undone.flat[at] = old.flat[at]
            yield advised | {name: undone}


@pytest.mark.parametrize("seed", range(15))
def test_no_part_of_an_advised_change_can_be_undone(seed):
    given, plain = spoiled(seed), session(DEMANDS)
    advised = onnxscope.check(DEMANDS, given).working_inputs
    plain.run(None, advised)
    assert len(advised["x"]) == len(advised["ids"]) == len(given["x"])
    parts = list(with_one_part_undone(given, advised))
    assert parts
    for feeds in parts:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            plain.run(None, feeds)
