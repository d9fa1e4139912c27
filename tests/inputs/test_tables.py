"""A table of named columns, such as a DataFrame, as the inputs."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import floats, model


class Table:
    columns = ("x", "y", "z")

    def __array__(self, dtype=None, copy=None):
        return floats(2, 3)

    def __getitem__(self, name):
        return floats(2, 3)[:, self.columns.index(name)]


@pytest.mark.parametrize(
    ("dims", "wanted"),
    [
        ("N,3", [[1, 2, 3], [4, 5, 6]]),
        ("N,M", [[1, 2, 3], [4, 5, 6]]),
        ("N,1", [[1], [4]]),
        ("N", [1, 4]),
    ],
)
def test_one_input_takes_the_column_of_its_name_only_if_it_has_room_for_no_more(dims, wanted):
    source = model(f"g (float[{dims}] x) => (float[{dims}] out) {{ out = Identity(x) }}")
    with onnxscope.record(source, Table()) as trace:
        np.testing.assert_array_equal(trace.read(trace.results[0]), np.float32(wanted), strict=True)
