"""A plot of a large value loses no extreme, and says that it was reduced."""

import numpy as np
import pytest

from onnxscope.render import figures
from onnxscope.render.grid import Window


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("spike", [5000.0, -5000.0])
def test_one_odd_row_survives_in_a_heatmap(seed, spike):
    plane, row = np.ones((384, 8), np.float32), np.random.default_rng(seed).integers(384)
    plane[row] = spike
    made = figures.of_value(plane, "heatmap", Window())
    cells = np.array(made.data[0].z)
    assert (cells[row // 3] == spike).all() and (cells != 1).sum() == 8
    assert "reduced" in made.layout.xaxis.title.text


def test_nan_and_inf_are_marked_and_hide_no_neighbour():
    plane = np.zeros((400, 400))
    plane[1, 1], plane[2, 2], plane[301, 7] = np.nan, 9, np.inf
    cells, nan, inf = figures.of_value(plane, "heatmap", Window()).data
    assert cells.z[0][0] == 9 and (nan.x, nan.y, inf.x, inf.y) == ((0,), (0,), (6,), (300,))


def test_a_small_heatmap_is_not_reduced():
    assert "reduced" not in figures.of_value(np.eye(4), "heatmap", Window()).layout.xaxis.title.text


def test_one_bright_pixel_survives_in_an_image():
    image = np.zeros((3, 500, 500), np.float32)
    image[0, 251, 333] = 7
    made = figures.of_value(image, "image", Window())
    assert np.array(made.data[0].z).sum() == 255 and "reduced" in made.layout.xaxis.title.text


def test_a_line_has_gaps_for_nan_and_inf_which_are_marked_at_the_edges():
    line, *marks = figures.of_value(np.float32([5, np.nan, 6, np.inf, -np.inf]), "line", Window()).data
    assert line.y == (5, None, 6, None, None)
    assert [(m.name, m.x, m.y, m.yaxis) for m in marks] == [
        ("NaN", (1,), (1,), "y2"),
        ("+Inf", (3,), (1,), "y2"),
        ("−Inf", (4,), (0,), "y2"),
    ]


def test_a_long_line_keeps_both_extremes():
    numbers = np.full(50_000, 3.0)
    numbers[[777, 778, 779]] = -40, np.nan, 90
    made = figures.of_value(numbers, "line", Window())
    assert (min(made.data[0].y), max(made.data[0].y)) == (-40, 90) and 0 not in made.data[0].y
    assert "reduced" in made.layout.xaxis.title.text
