"""Positions are no data: they count on with the length, and so set its limit."""

import numpy as np
import pytest

import onnxscope
from onnxscope.sizing.requirements import require
from tests.inputs.test_generated import TEXT, with_tables
from tests.support.models import floats, model, session


def limits(*arguments):
    found = onnxscope.sizes(*arguments)
    assert found.unknown == []
    return [(condition.text, condition.confirmed) for condition in found.conditions]


def test_positions_count_on_and_made_up_ids_do_not():
    counting = np.arange(16)[None]
    feeds = {"input_ids": counting + 80, "position_ids": counting, "kinds": 0 * counting}
    assert limits(TEXT, feeds) == limits(TEXT) == [("n ≤ 40", True)]
    assert onnxscope.sweep(TEXT, feeds, {"n": [40, 41]}).working == [40]


@pytest.mark.parametrize("ids", [None, np.array([[0, 17, 5, 2]])])
def test_positions_that_count_the_tokens_which_are_no_padding(ids):
    graph = with_tables(
        """g (int64[1,n] ids) => (float[1,n,2] y) <int64 one = {1}> {
        padded = Equal(ids, one) real = Not(padded) mask = Cast<to = 7>(real) sums = CumSum(mask, one)
        kept = Mul(sums, mask) at = Add(kept, one) a = Gather(words, ids) b = Gather(places, at)
        y = Add(a, b) }""",
        words=20,
        places=514,
    )
    assert limits(graph, ids) == [("n ≤ 512", True)]


BUCKETS = """g (float[n] x) => (float[n,n,2] y)
    <int64 zero = {0}, int64 one = {1}, int64 four = {4}, int64 last = {LAST}, int64[1] back = {1}> {
    n = Size(x) r = Range(zero, n, one) column = Unsqueeze(r, back) signed = Sub(r, column) d = Abs(signed)
    f = Cast<to = 1>(d) log = Log(f) whole = Cast<to = 7>(log) far = Add(whole, four) capped = Min(far, last)
    near = Less(d, four) bucket = Where(near, d, capped) y = Gather(table, bucket) }"""


def test_buckets_of_relative_positions():
    assert limits(with_tables(BUCKETS.replace("LAST", "7"), table=8)) == []
    short = with_tables(BUCKETS.replace("LAST", "8"), table=8)  # log(55) is the first above 4
    found = onnxscope.sizes(short, floats(9))
    assert [found.accepts({"x": (n,)}) for n in (55, 56)] == [True, None]
    session(short).run(None, {"x": floats(55)})
    with pytest.raises(Exception, match="bounds"):
        session(short).run(None, {"x": floats(56)})


DECODER = with_tables(
    """g (float[1,new,2] embeds, int64[1,total] mask, int64[1,new] position_ids, float[1,past,2] past_key)
    => (float[1,?,2] keys, int64[1,?] seen) <int64 zero = {0}, int64 one = {1}> {
    at = Gather(places, position_ids) key = Add(embeds, at) keys = Concat<axis = 1>(past_key, key)
    s = Shape(keys) n = Gather(s, one) r = Range(zero, n, one) seen = GatherElements<axis = 1>(mask, all)
    first = Constant<value_ints = [0]>() all = Unsqueeze(r, first) }""",
    places=32,
)


def test_a_mask_that_may_be_longer_still_follows_its_cache():
    found = onnxscope.sizes(DECODER)
    assert require(found, [("past", range(1, 32))]).accepted is True
    assert require(found, [("past", range(1, 40))]).counterexample == {"new": 1, "total": 33, "past": 32}
    assert onnxscope.sweep(DECODER, found.analysis.dimensions.feeds, {"past": [9, 31, 32]}).working == [9, 31]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("g (float[n,4] x) => (float[n,4] y) <int64[2] s = {1, -1}> { y = Reshape(x, s) }", 2),
        ("g (float[n] x) => (float[?] y) <int64[1] a = {8}, int64[1] b = {-8}> { y = Slice(x, a, b) }", 1),
    ],
)
def test_a_size_that_gives_garbage_or_nothing_is_not_accepted(text, first):
    required = require(onnxscope.sizes(model(text)), [("n", range(1, 9))])
    assert (required.accepted, required.counterexample) == (False, {"n": first})
