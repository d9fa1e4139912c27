"""Numbers that were counted or searched for in data are told in words."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import model

FEEDS = {"ids": np.array([[7, 49, 49], [1, 2, 3]]), "scores": np.float32([0.1, 0.6, 0.7, 0.2])}
IS_SEP = "e = Equal(ids, sep) c = Cast<to = 7>(e) "
PASSES = "e = Greater(scores, half) c = Cast<to = 7>(e) "


def graph(nodes):
    return model(f"""g (int64[b, t] ids, float[k] scores) => (float[?] y)
        <int64 sep = {{49}}, float half = {{0.5}}, int64[1] zero = {{0}}, int64[1] one = {{1}},
         int64 axis = {{1}}, int64[1] flat = {{-1}}, int64[1] second = {{1}}> {{
            {nodes}
            all = Reshape(n, flat) end = Gather(all, second) y = Slice(scores, zero, end)
        }}""")


@pytest.mark.parametrize(
    ("nodes", "told"),
    [
        (IS_SEP + "n = ArgMax<axis = 1>(c)", "end is 0, because no element of ids[1,:] equals 49"),
        (IS_SEP + "n = ReduceSum(c, one)", "end is 0, because no element of ids[1,:] equals 49"),
        (IS_SEP + "n = ReduceSum<keepdims = 0>(c, zero)", "because one element of ids[:,1] equals 49"),
        (IS_SEP + "n = CumSum(c, axis)", "end is 1, because one element of ids[0,:2] equals 49"),
        (IS_SEP + "n = ArgMax<axis = 0>(c)", "the first element of ids[:,1] that is equal to 49 is at 0"),
        (
            "e = Equal(sep, ids) o = Not(e) c = Cast<to = 7>(o) n = ReduceSum(c, one)",
            "end is 3, because 3 elements of ids[1,:] are not equal to 49",
        ),
        (
            PASSES + "s = ReduceSum(c) m = Add(s, one) n = Concat<axis = 0>(m, m)",
            "end = (the number of elements of scores above 0.5) + 1, "
            "where 2 elements of scores are above 0.5",
        ),
        (
            "r = Unsqueeze(scores, zero) e = Less(half, r) z = NonZero(e) n = Shape(z)",
            "end is 2, because 2 elements of scores are above 0.5",
        ),
        ("n = ArgMin<axis = 1>(ids)", "end is 0, the position of the smallest element of ids[1,:]"),
    ],
)
def test_a_count_or_a_search_is_told_in_words(nodes, told):
    with onnxscope.debug(graph(nodes), FEEDS) as dbg:
        assert told in str(dbg.why("y", 0))


def test_a_row_of_a_transposed_mask_is_not_called_a_row_of_the_input():
    feeds = FEEDS | {"ids": np.array([[7, 49], [1, 49]])}
    with onnxscope.debug(graph(IS_SEP + "u = Transpose(c) n = ReduceSum(u, one)"), feeds) as dbg:
        assert dbg.trace["end"].tolist() == [2]
        assert "ids[1,:]" not in str(dbg.why("y", 0))
