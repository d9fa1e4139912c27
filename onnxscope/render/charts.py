"""Draw the accepted sizes: a strip for one dimension, and a map for two."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeVar

import numpy as np

from onnxscope.render.markup import Markup, tag
from onnxscope.sizing.charting import Chart
from onnxscope.sizing.condition import in_words
from onnxscope.sizing.evaluation import Point
from onnxscope.sizing.forecast import PROSPECTS, Prospect

T = TypeVar("T")

WORDS: dict[Prospect, str] = {
    "works": "works",
    "fails": "fails",
    "empty": "empty output",
    "silent": "silently wrong",
    "unknown": "cannot tell",
}


def cells(chart: Chart) -> Markup:
    """One unit for each size, with the small sizes at the lower left."""
    rows, columns = chart.prospects.shape
    usual = int(np.bincount(chart.prospects.ravel()).argmax())
    paths = {usual: [f"M0 0h{columns}v{rows}H0z"]}
    for top, height, row in _runs(map(bytes, chart.prospects[::-1].astype(np.uint8))):
        for left, width, prospect in _runs(row):
            if prospect != usual:
                paths.setdefault(prospect, []).append(f"M{left} {top}h{width}v{height}h-{width}z")
    drawn = [
        tag("path", tag("title", WORDS[PROSPECTS[at]]), d="".join(parts), cls=f"os-would-{PROSPECTS[at]}")
        for at, parts in paths.items()
    ]
    label = f"The prospects for {' and '.join(chart.sizes)}"
    box = f"0 0 {columns} {rows}"
    return tag("svg", drawn, viewBox=box, preserveAspectRatio="none", role="img", aria_label=label)


def _runs(items: Iterable[T]) -> Iterator[tuple[int, int, T]]:
    """The start, the length and the item of each stretch of equal items."""
    start = 0
    for item, same in groupby(items):
        length = len(list(same))
        yield start, length, item
        start += length


def legend(charts: Iterable[Chart]) -> Markup:
    shown = sorted({int(at) for chart in charts for at in np.unique(chart.prospects)})
    keys = [tag("span", tag("i", cls=f"os-would-{PROSPECTS[at]}"), WORDS[PROSPECTS[at]]) for at in shown]
    return tag("div", keys, cls="os-keys")


def plane(chart: Chart, point: Point) -> Markup:
    """A map with its axes, and a ring on `point`."""
    (across, columns), (up, rows) = chart.sizes.items()
    left, bottom = _share(point[across], columns), _share(point[up], rows)
    is_inside = 0 <= left <= 1 and 0 <= bottom <= 1
    ring = is_inside and tag("i", style=f"left:{left:.2%};bottom:{bottom:.2%}")
    axes = [[name, sizes.start, sizes.step, len(sizes)] for name, sizes in chart.sizes.items()]
    notes = [f"{name} in steps of {sizes.step}" for name, sizes in chart.sizes.items() if sizes.step > 1]
    notes += [in_words(chart.others, chart.others)] if chart.others else []
    return tag(
        "figure",
        tag("div", [tag("span", text) for text in (rows[0], up, rows[-1])], cls="os-up"),
        tag("div", cells(chart), ring, cls="os-cells", data_map={"axes": axes}),
        tag("div", [tag("span", text) for text in (columns[0], across, columns[-1])], cls="os-across"),
        bool(notes) and tag("figcaption", f"With {', '.join(notes)}"),
        cls="os-map",
    )


def _share(size: int, sizes: range) -> float:
    return ((size - sizes.start) / sizes.step + 0.5) / len(sizes)
