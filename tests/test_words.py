"""A list that is cut keeps the entry that differs."""

import pytest

from onnxscope.base import words


@pytest.mark.parametrize("odd", range(9))
def test_the_entry_that_differs_is_never_cut(odd):
    names, sizes = list("ABCDEFGHI"), [3 if at == odd else 2 for at in range(9)]
    listed = words.listing(names, by=sizes)
    assert names[odd] in listed
    assert listed.endswith(" and 6 more")
    assert names[odd] in words.abridged(names, 2, by=sizes)


def test_cuts_are_marked_and_the_order_is_kept():
    assert words.abridged(list("abcdefg"), 3, by=[1, 1, 1, 1, 2, 1, 1]) == ["a", "b", "…", "e", "…"]
    assert words.abridged(list("ab"), 3, by=[1, 1]) == ["a", "b"]
    assert words.listing(list("abcde"), by=[2, 2, 2, 2, 3]) == "a, b, e and 2 more"
    assert words.listing(list("abcde")) == "a, b, c and 2 more"
