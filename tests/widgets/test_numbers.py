"""Whole numbers are never rounded, and a step has one number everywhere."""

import numpy as np
import pytest

import onnxscope
from onnxscope.base import words
from onnxscope.comparing.facts import Facts
from tests.support.models import floats, model
from tests.support.views import Headless, chain, text_of

HUGE = 2**62 + 1


@pytest.mark.parametrize(
    ("number", "written"),
    [
        (30522, "30522"),
        (30522.0, "30522"),
        (30522.4, "30522.4"),
        (np.int64(HUGE), "4611686018427387905"),
        (1 / 3, "0.3333"),
        (3e38, "3e+38"),
        (float("-inf"), "-inf"),
        (float("nan"), "nan"),
    ],
)
def test_only_fractions_and_vast_floats_are_rounded(number, written):
    assert words.rounded(number) == written


def test_the_ends_of_a_range_differ_and_a_time_has_no_exponent():
    assert words.span(1.00001, 1.00002) == "1.00001 to 1.00002"
    assert [words.milliseconds(s) for s in (1.234, 0.00999, 0.00042)] == ["1,234 ms", "10 ms", "0.42 ms"]


@pytest.mark.parametrize(("kind", "top"), [("int64", 30522), ("int64", HUGE), ("float", 30522)])
def test_a_range_of_whole_numbers_is_exact_in_every_tab_and_in_a_comparison(kind, top):
    ids = np.array([101, *[2000] * 10, top], "f" if kind == "float" else kind)
    page = Headless(model(f"g ({kind}[12] x) => ({kind}[12] y) {{ y = Identity(x) }}"), {"x": ids})
    for tab in ("node", "values", "plot", "variables"):
        page.do("tab", name=tab)
        assert f"101 to {top}" in page.panel, tab
    assert f"from 101 to {top}" in Facts.of(page.dbg.trace, page.dbg.current).lines()[0]


def test_wide_integers_that_are_one_apart_differ():
    first, second = (
        model(f"g (int64[1] x) => (int64[1] y) <int64[1] k = {{{k}}}> {{ y = Add(x, k) }}") for k in (0, 1)
    )
    (found,) = onnxscope.compare(first, second, {"x": np.array([HUGE])}).differences
    assert "by up to 1 " in found.message


def test_a_slow_step_is_timed_in_plain_digits():
    page = Headless(*chain(2))
    page.dbg.trace.steps[0].seconds = 1.2
    page.do("goto", step=0)
    assert "step 0 · 1,200 ms" in page.panel and page.view.cursor["counter"] == "0 of 0…1"


def test_a_condition_shows_its_value_in_the_graph():
    text = """g (float[1,1] x) => (bool y, bool[1,1] z) <float zero = {0}> {
        s = ReduceSum<keepdims = 0>(x)
        y = Greater(s, zero)
        z = Less(x, zero)
    }"""
    page = Headless(model(text), {"x": floats(1, 1) * 0 + 2})
    page.do("view", name="all")
    drawn = text_of(page.view.scene["svg"])
    assert "= True" in drawn and "1×1 = False" in drawn
