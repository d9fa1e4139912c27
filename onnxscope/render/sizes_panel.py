"""The Sizes tab: a slider for each dimension, what is predicted, the conditions and the map, as HTML."""

from collections.abc import Container, Iterable, Iterator
from itertools import groupby, pairwise
from typing import TypeVar

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Array
from onnxscope.model.graph import Model, Node
from onnxscope.render.markup import Markup, breakable, button, join, tag
from onnxscope.sizing.condition import Condition
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.evaluation import Point, Values, in_words
from onnxscope.sizing.forecast import PROSPECTS, Chart, Forecast, Prospect, is_long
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
_KINDS = [*WORDS.items(), ("some", "only some work")]  # those of PROSPECTS, and one for a blurred stretch
_SOME = len(PROSPECTS)


def sliders(spans: dict[str, range], dimensions: Dimensions) -> Markup:
    """Without their values and strips, so that a slider is not replaced while it is dragged."""
    rows = []
    for name, span in spans.items():
        slider = tag("input", type="range", min=span[0], max=span[-1], aria_label=name)
        ends = [tag("small", span[0]), tag("small", span[-1])]
        line = tag("div", tag("div", cls="os-strip"), slider, ends, cls="os-line-of-sizes")
        field = tag("input", type="number", min=0, aria_label=f"{name}, as a number")
        axes = [axis.name for axis in dimensions.axes[name]]
        label = tag("span", name, tag("small", breakable(axes[0])), title=f"{name}: {words.listing(axes)}")
        number = tag("div", _seek(name, -1), field, _seek(name, 1), cls="os-seek")
        rows.append(
            tag(
                "div",
                label,
                line,
                number,
                tag("div", cls="os-close-up"),
                cls="os-dimension",
                data_dimension=name,
            )
        )
    return join(rows)


def _seek(name: str, direction: int) -> Markup:
    sign, which = ("›", "larger") if direction > 0 else ("‹", "smaller")
    title = f"The next {which} {name} that works"
    return button(
        sign, "next_size", title=title, attributes={"aria_label": title}, name=name, direction=direction
    )


def panel(
    conditions: str,
    forecast: Forecast | None,
    point: dict[str, int],
    dimensions: Dimensions,
    lines: dict[str, Chart],
    keys: Markup,
    figure: Markup | None,
) -> Markup:
    given, names = dimensions.given, dimensions.explained
    following = ", ".join(
        f"{names[name]} = {size}" + ("" if size == given[name] else f" ({given[name]} in this run)")
        for name, size in point.items()
        if name not in lines
    )
    thinned = _in_steps({name: line.sizes[name] for name, line in lines.items()})
    return join(
        bool(lines) and keys,
        bool(thinned) and tag("p", f"The strips show {words.listing(thinned)}.", cls="os-dim"),
        bool(following) and tag("p", f"Following the sliders: {following}", cls="os-dim"),
        bool(lines) and _prediction(forecast),
        conditions,
        figure,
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


def strip(line: Chart) -> Markup:
    return _cells(line, _blurred(line))


def _blurred(line: Chart) -> Array:
    """On a long strip, sizes that work now and then would be hairlines, so their stretch gets one colour."""
    kinds = line.prospects.copy()
    working = np.flatnonzero(kinds[0] == PROSPECTS.index("works"))
    gaps = [(a, b) for a, b in pairwise(working) if 1 < b - a <= kinds.size // 8]
    if is_long(*line.sizes.values()) and len(gaps) > 2:
        for start, end in gaps:
            kinds[0, start : end + 1] = _SOME
        for (start, end), (next_start, _) in pairwise(gaps):
            if next_start - end <= kinds.size // 8:
                kinds[0, start:next_start] = _SOME
    return kinds


def close_up(line: Chart, point: Point) -> Markup:
    """Each size near the slider's, to click on."""
    ((name, sizes),) = line.sizes.items()
    if (line.prospects == PROSPECTS.index("works")).all():
        return tag("small", f"Each size from {sizes[0]} to {sizes[-1]} works.")
    ring = tag("i", style=f"left:{_share(point[name], sizes):.2%};bottom:50%")
    axes = {"axes": [[name, sizes.start, 1, len(sizes)]]}
    row = tag(
        "div",
        _cells(line, line.prospects),
        ring,
        cls="os-cells",
        data_map=axes,
        style=f"--os-count:{len(sizes)}",
    )
    return join(tag("small", sizes[0]), row, tag("small", sizes[-1]))


def _cells(chart: Chart, kinds: Array) -> Markup:
    """One unit for each size, with the small sizes at the lower left."""
    rows, columns = kinds.shape
    usual = int(np.bincount(kinds.ravel()).argmax())
    paths = {usual: [f"M0 0h{columns}v{rows}H0z"]}
    for top, height, row in _runs(map(bytes, kinds[::-1].astype(np.uint8))):
        for left, width, prospect in _runs(row):
            if prospect != usual:
                paths.setdefault(prospect, []).append(f"M{left} {top}h{width}v{height}h-{width}z")
    drawn = [
        tag("path", tag("title", _KINDS[at][1]), d="".join(parts), cls=f"os-would-{_KINDS[at][0]}")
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


def legend(strips: Iterable[Chart], others: Iterable[Chart]) -> Markup:
    drawn = [*map(_blurred, strips), *(chart.prospects for chart in others)]
    shown = sorted({int(at) for kinds in drawn for at in np.unique(kinds)})
    keys = [tag("span", tag("i", cls=f"os-would-{_KINDS[at][0]}"), _KINDS[at][1]) for at in shown]
    return tag("div", keys, cls="os-keys")


def plane(chart: Chart, point: Point, dimensions: Dimensions, periodic: Container[str]) -> Markup:
    """A map with a ring on `point`. Of the `periodic` dimensions it has one size in each period."""
    names = dimensions.explained
    (across, columns), (up, rows) = chart.sizes.items()
    left, bottom = _share(point[across], columns), _share(point[up], rows)
    sparse = [name for name in chart.sizes if name in periodic]
    is_inside = (
        0 <= left <= 1 and 0 <= bottom <= 1 and all(point[name] in chart.sizes[name] for name in sparse)
    )
    ring = is_inside and tag("i", style=f"left:{left:.2%};bottom:{bottom:.2%}")
    axes = [[name, sizes.start, sizes.step, len(sizes)] for name, sizes in chart.sizes.items()]
    notes = _in_steps(chart.sizes)
    others = {names[name]: size for name, size in chart.others.items()}
    notes += [in_words(others, others)] if others else []
    between = " The sizes between these steps are left out, and some of them do not work." if sparse else ""
    return tag(
        "figure",
        tag("div", [tag("span", text) for text in (rows[0], names[up], rows[-1])], cls="os-up"),
        tag("div", _cells(chart, chart.prospects), ring, cls="os-cells", data_map={"axes": axes}),
        tag("div", [tag("span", text) for text in (columns[0], names[across], columns[-1])], cls="os-across"),
        bool(notes) and tag("figcaption", f"With {', '.join(notes)}.{between}"),
        cls="os-map",
    )


def _share(size: int, sizes: range) -> float:
    return ((size - sizes.start) / sizes.step + 0.5) / len(sizes)
