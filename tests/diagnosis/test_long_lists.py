"""Messages keep the entry that differs, and tell a count in words."""

import numpy as np

import onnxscope
from tests.support.models import floats, model

NAMES = list("abcde")


def test_the_one_feed_whose_batch_differs_is_named():
    inputs = ", ".join(f"float[batch] {name}" for name in NAMES)
    graph = model(f"g ({inputs}) => (float[?] y) {{ y = Sum(a, b, c, d, e) }}")
    assert "3 in e" in str(onnxscope.check(graph, dict.fromkeys(NAMES, floats(2)) | {"e": floats(3)}))


def test_the_one_operand_that_does_not_broadcast_is_shown():
    inputs = ", ".join(f"float[n{name}] {name}" for name in NAMES)
    graph = model(f"g ({inputs}) => (float[?] y) {{ y = Sum(a, b, c, d, e) }}")
    report = onnxscope.check(graph, dict.fromkeys(NAMES, floats(2)) | {"e": floats(3)})
    assert "[2] with [3]" in report.findings[0].message


def test_a_search_that_finds_nothing_gets_its_own_help():
    graph = model("""g (int64[n] ids) => (int64[?] y) <int64 sep = {49}, int64[1] zero = {0}>
        { e = Equal(ids, sep) c = Cast<to = 7>(e) at = ArgMax(c) y = Slice(ids, zero, at) }""")
    [found] = onnxscope.check(graph, {"ids": np.array([1, 2, 3])}).findings
    assert found.help.endswith("equal to 49: handle the case that there is none")
