"""A report stays readable when a node has very many operands."""

import onnxscope
from tests.support.models import floats, model


def test_a_long_sum_is_abridged():
    longer = model("""g (float[n] x) => (float[?] y) <float[1] w = {1}> { q = SplitToSequence(x)
        r = SequenceInsert(q, w) c = ConcatFromSequence<axis = 0>(r) y = Add(c, x) }""")
    cause = onnxscope.check(longer, {"x": floats(300)}, tries=False).findings[0].cause[0]
    assert cause.endswith("1 + 1 + 1 + … 296 more … + 1 + 1 = 301")
