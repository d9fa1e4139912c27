"""Which feeds could have changed places."""

import numpy as np

from onnxscope.inputs.resizing import could_be_swapped, swappable, swapped

FEEDS = {"a": np.int64([1]), "b": np.int64([1]), "c": np.int64([2, 3]), "x": np.float32([1]), "items": [1]}


def test_only_different_arrays_of_one_dtype_could_be_swapped():
    assert list(swappable(FEEDS)) == [("a", "c"), ("b", "c")]


def test_each_input_must_take_the_array_of_the_other():
    dtypes = {"a": np.float32, "c": np.float32, "x": np.int64}

    def takes(name, array):
        return array.dtype == dtypes[name]

    assert could_be_swapped(FEEDS, "c", "x", takes)
    assert not could_be_swapped(FEEDS, "a", "c", takes)


def test_a_swap_keeps_the_order_and_leaves_the_given_feeds_alone():
    feeds = {"a": 1, "b": 2, "c": 3}
    assert list(swapped(feeds, "c", "a").items()) == [("a", 3), ("b", 2), ("c", 1)]
    assert feeds == {"a": 1, "b": 2, "c": 3}


def test_equal_numbers_in_other_dtypes_could_be_swapped():
    assert could_be_swapped(FEEDS, "a", "x", lambda name, array: True)
