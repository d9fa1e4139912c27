"""Geometry is checked on the SVG that is sent, not on the layout's own numbers."""

import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import onnxscope
from onnxscope.render.picture import Picture
from tests.support.models import case, floats, model
from tests.support.views import tangle

SVG = "{http://www.w3.org/2000/svg}"


def pictured(source, feeds):
    with onnxscope.debug(source, feeds) as dbg:
        picture = Picture(dbg.trace)
        picture.position = len(dbg.trace.steps)
        picture.set_report(dbg.report)
        return picture


def rectangle(element, x, y):
    left, top, width, height = (float(element.get(key, 0)) for key in ("x", "y", "width", "height"))
    return x + left, y + top, x + left + width, y + top + height


def along(path):
    """Points all along an edge."""
    points, here, t = [], None, np.linspace(0, 1, 30)[:, None]
    for command, text in re.findall(r"([MVC])([-\d. e+]+)", path.partition("m")[0]):
        numbers = np.array(text.split(), float)
        if command == "M":
            here = numbers
            continue
        if command == "V":
            end = np.array([here[0], numbers[0]])
            points.append(np.linspace(here, end, 2 + int(abs(end[1] - here[1]) / 8)))
        else:
            b, c, end = numbers.reshape(3, 2)
            points.append(
                (1 - t) ** 3 * here + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * end
            )
        here = end
    return np.concatenate(points)


def assert_tidy(group, frame=None):
    """Check one graph, and the bodies that are open in it. Returns how many boxes that were."""
    boxes, labels, count = [], [], 0
    for box in group.findall(f"{SVG}g[@data-box]"):
        x, y = map(float, re.findall(r"[-\d.]+", box.get("transform")))
        boxes.append(rectangle(box.find(f"{SVG}rect[@class='os-shape']"), x, y))
        labels += [rectangle(pill, x, y) for pill in box.findall(f"{SVG}g[@class='os-slot']/*/{SVG}rect")]
        for body in box.findall(f"{SVG}g[@transform]"):
            left, top = map(float, re.findall(r"[-\d.]+", body.get("transform")))
            count += assert_tidy(body, (-left, 0, boxes[-1][2] - x - left, boxes[-1][3] - y - top))
    for a, b in itertools.combinations(boxes + labels, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], "they overlap"
    for left, top, right, bottom in boxes + labels if frame else ():
        assert frame[0] <= left and frame[1] <= top and right <= frame[2] and bottom <= frame[3]
    edges = [along(edge.get("d")) for edge in group.findall(f"{SVG}path")]
    x, y = np.concatenate([np.zeros((0, 2)), *edges]).T
    for left, top, right, bottom in boxes:
        assert not ((x > left) & (x < right) & (y > top + 0.5) & (y < bottom - 0.5)).any(), "an edge crosses"
    return count + len(boxes)


def drawn(picture):
    return ElementTree.fromstring(picture.svg()).find(f"{SVG}g")


@pytest.mark.parametrize("seed", range(12))
def test_nothing_overlaps_in_random_graphs(seed):
    picture = pictured(*tangle(seed, 20 + 12 * seed, named=seed % 3 > 0))
    for node in picture.trace.model.nodes[::25]:
        assert assert_tidy(drawn(picture)) == len(picture.boxes)
        picture.reveal(node)
    picture.show("all")
    assert assert_tidy(drawn(picture)) == len(picture.trace.model.nodes) + 2


@pytest.mark.parametrize(
    "name",
    [
        "crop-window-empty",
        "function-second-call-crops-all",
        "loop-tile-by-zero-in-sequence",
        "maskrcnn-no-detections",
        "unet-odd-size-skip-concat",
    ],
)
def test_nothing_overlaps_in_exported_models_with_their_bodies_open(name):
    picture = pictured(*case(name))
    assert picture.view == "cause"
    assert 3 <= assert_tidy(drawn(picture)) <= 9
    for view in ("modules", "all"):
        picture.show(view)
        for step in picture.trace.steps:
            if step.path:
                picture.reveal(step.spec)
        assert assert_tidy(drawn(picture)) == len(picture.boxes)


def centres(picture):
    return {box.subtitle: box.x for box in picture.scene.boxes}


@pytest.mark.parametrize("seed", range(6))
def test_a_longest_path_runs_straight(seed):
    picture = pictured(*tangle(seed, 30))
    longest, straight = {}, {}
    for box in picture.scene.boxes:
        sources = [edge.source for edge in picture.scene.edges if edge.target is box]
        longest[box] = 1 + max((longest[source] for source in sources), default=0)
        straight[box] = 1 + max((straight[source] for source in sources if source.x == box.x), default=0)
    assert max(straight.values()) == max(longest.values()) > 5


def test_the_data_runs_straight_though_the_way_through_its_shape_is_longer():
    text = """g (float[2,3] x) => (float[2,3] y) <int64[1] one = {1}> {
        a = Relu(x)
        s = Shape(a)
        t = Mul(s, one)
        u = Div(t, one)
        b = Reshape(a, u)
        y = Tanh(b)
    }"""
    picture = pictured(model(text), {"x": floats(2, 3)})
    picture.show("all")
    x = centres(picture)
    assert x["A"] == x["B"] == x["Y"] != x["S"] == x["T"] == x["U"]
    assert assert_tidy(drawn(picture)) == 7


def test_a_side_chain_stays_in_one_column_when_a_long_edge_joins_it():
    picture = pictured(*case("crop-window-empty"))
    picture.show("modules")
    x = centres(picture)
    assert x["/Pad"] == x["/Slice_1"] == x["/Slice_2"] == x["/fine/Conv"]
