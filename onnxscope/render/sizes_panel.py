"""The Sizes tab: a slider for each dimension, what is predicted, the conditions and the map, as HTML."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeVar

import numpy as np

from onnxscope.base import words
from onnxscope.model.graph import Model, Node
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.sizing.condition import Condition
from onnxscope.sizing.evaluation import Point, Values, in_words
from onnxscope.sizing.forecast import PROSPECTS, Chart, Forecast, Prospect
from onnxscope.sizing.ledger import Check
from onnxscope.sizing.sizes import Sizes

_HEADINGS: dict[Prospect, str] = {
    "works": "By the formulas, it would run.",
    "fails": "It would fail.",
    "empty": "An output would be empty.",
    "silent": "It would be silently wrong.",
    "unknown": "Cannot tell.",
}
_RELATIONS = {
    "==": "must equal",
    "!=": "must not be",
    "<": "must be below",
    "<=": "must be at most",
    ">": "must be above",
    ">=": "must be at least",
    "multiple-of": "must be a multiple of",
}
T = TypeVar("T")

WORDS: dict[Prospect, str] = {
    "works": "works",
    "fails": "fails",
    "empty": "empty output",
    "silent": "silently wrong",
    "unknown": "cannot tell",
}


def sliders(spans: dict[str, range]) -> Markup:
    """Without their values and strips, so that a slider is not replaced while it is dragged."""
    rows = []
    for name, span in spans.items():
        slider = tag("input", type="range", min=span[0], max=span[-1], aria_label=name)
        ends = [tag("small", span[0]), tag("small", span[-1])]
        line = tag("div", tag("div", cls="os-strip"), slider, ends, cls="os-line-of-sizes")
        field = tag("input", type="number", min=0, aria_label=f"{name}, as a number")
        label = tag("span", name, title=name)
        rows.append(tag("div", label, line, field, cls="os-dimension", data_dimension=name))
    return join(rows)


def panel(
    conditions: str,
    forecast: Forecast | None,
    point: dict[str, int],
    given: dict[str, int],
    lines: dict[str, Chart],
    plane: Chart | None,
) -> Markup:
    following = ", ".join(
        f"{name} = {size}" + ("" if size == given[name] else f" ({given[name]} in this run)")
        for name, size in point.items()
        if name not in lines
    )
    thinned = _in_steps({name: line.sizes[name] for name, line in lines.items()})
    return join(
        bool(lines) and legend([*lines.values(), *([plane] if plane else [])]),
        bool(thinned) and tag("p", f"The strips show {words.listing(thinned)}.", cls="os-dim"),
        bool(following) and tag("p", f"Following the sliders: {following}", cls="os-dim"),
        bool(lines) and _prediction(forecast),
        conditions,
        plane and _map(plane, point),
    )


def stopped() -> Markup:
    return tag("p", "The analysis of sizes was stopped. ", button("Start it again", "resume_sizes"))


def _in_steps(spans: dict[str, range]) -> list[str]:
    return [f"{name} in steps of {span.step}" for name, span in spans.items() if span.step > 1]


def _prediction(forecast: Forecast | None) -> Markup:
    if forecast is None:
        return tag("p", "Move a slider to predict every shape, without running anything.", cls="os-forecast")
    lines = [tag("div", _what_happens(check, forecast)) for check in forecast.checks]
    if forecast.doubt:
        lines.append(tag("div", f"Whether a run would finish is unknown: {forecast.doubt}.", cls="os-dim"))
    prospect = forecast.prospect
    heading = tag("b", _HEADINGS[prospect])
    return tag("div", heading, lines, cls=f"os-forecast os-would-{prospect}", data_prospect=prospect)


def _what_happens(check: Check, forecast: Forecast) -> Markup:
    text = check.text or "its operands would not fit"
    if check.kind == "fails" and check.relation in _RELATIONS:
        left, right = (words.number(Values(forecast.point)(side)) for side in (check.left, check.right))
        text = f"its operands would not fit ({left} {_RELATIONS[check.relation]} {right})"
    elif check.kind == "silent":
        text = f"it {text}"
    return join(check.node and [_link(check.node), ": "], text)


def _link(node: Node) -> Markup:
    return button(str(node), "show_node", cls="os-link", node=node.id)


def conditions(sizes: Sizes, model: Model) -> Markup:
    """This may walk the graph, so it is made once, in the background."""
    listed = [_condition(condition, model) for condition in sizes.conditions]
    return tag(
        "section",
        tag("h4", "Conditions") if listed else tag("p", sizes.headline()),
        listed,
        [tag("p", f"Examined: {sizes.examined}.", cls="os-dim")] if sizes.examined else [],
        [tag("p", tag("b", "Unknown: "), line) for line in sizes.unknown],
        [tag("p", remark[:1].upper() + remark[1:], cls="os-dim") for remark in sizes.remarks],
        cls="os-conditions",
    )


def _condition(condition: Condition, model: Model) -> Markup:
    otherwise: list[str] = [condition.otherwise]
    for node in model.by_name.get(condition.node or "", ())[:1]:
        before, found, after = condition.otherwise.partition(str(node))
        otherwise = [before, _link(node), after] if found else otherwise
    lines = [tag("div", "else ", otherwise), tag("div", condition.evidence, cls="os-dim")]
    return tag("div", tag("b", condition.text), lines, cls=f"os-condition os-would-{condition.effect}")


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


def _map(chart: Chart, point: Point) -> Markup:
    """A map with its axes, and a ring on `point`."""
    (across, columns), (up, rows) = chart.sizes.items()
    left, bottom = _share(point[across], columns), _share(point[up], rows)
    is_inside = 0 <= left <= 1 and 0 <= bottom <= 1
    ring = is_inside and tag("i", style=f"left:{left:.2%};bottom:{bottom:.2%}")
    axes = [[name, sizes.start, sizes.step, len(sizes)] for name, sizes in chart.sizes.items()]
    notes = _in_steps(chart.sizes)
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
