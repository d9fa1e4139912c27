"""A value beside the reference's: figures and a table of both tensors and their difference."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.comparing.plots import BAD, DOUBTFUL, GOOD, NEUTRAL, figure, label, points
from onnxscope.comparing.records import ON_THE_CPU, Pair
from onnxscope.render import figures
from onnxscope.render.grid import Window, cell, place_of
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.pairs import Pairs
from onnxscope.trace.steps import Step

_GRID = {"gridcolor": "rgba(128,128,128,0.2)", "zeroline": False, "automargin": True, "exponentformat": "e"}
_AROUND_ZERO = [[0, NEUTRAL], [0.5, "rgba(128,128,128,0.12)"], [1, BAD]]
_Layout = dict[str, Any]
_POINTS = 600  # of each kind
_cell = partial(cell, digits=6, letters=24)


def kinds(ours: Array, theirs: Array) -> list[str]:
    """An image is left out: each would have a scale of its own, which hides a wrong scale."""
    return [kind for kind in figures.kinds(ours) if kind in figures.kinds(theirs) and kind != "image"]


def _beside(name: str) -> str:
    """The heading of the model's own tensor."""
    if name == ON_THE_CPU.removeprefix("the "):
        return "browser"
    return "this file" if name.lower().endswith((".onnx", ".ort")) else "file"


def side_by_side(name: str, ours: Array, theirs: Array, kind: str, window: Window) -> Any:
    """Heatmaps stand in a row, and lines and histograms in a column. The two tensors share their scale."""
    own = _beside(name)
    parts = {name: figures.part_shown(theirs, kind, window), own: figures.part_shown(ours, kind, window)}
    if ours.shape == theirs.shape:
        parts["difference"] = _difference(parts[own], parts[name])
    panels = [figures.of_value(part, kind, Window()) for part in parts.values()]
    layout: _Layout = {"annotations": [], "shapes": []}
    for at, (title, panel) in enumerate(zip(parts, panels, strict=True)):
        layout |= _axes(panel, at, len(panels), kind)
        if at or ours.shape == theirs.shape:
            layout["shapes"] += figures.pointer(ours, kind, window, panel.data[0].xaxis, panel.data[0].yaxis)
        title += _other_part(ours, theirs, kind, window) * (at == 0)
        layout["annotations"].append(_heading(title, *_domains(at, len(panels), kind == "heatmap")))
    traces = [trace for panel in panels for trace in panel.data]
    _name_each_mark_once(traces)
    if kind == "heatmap":
        _share_colours([panel.data[0] for panel in panels])
    else:
        colours = {"marker_color": DOUBTFUL} | ({"line_color": DOUBTFUL} if kind == "line" else {})
        for panel in panels[2:]:
            panel.data[0].update(**colours)
    titles = dict.fromkeys(panel.layout.xaxis.title.text.replace("<br>", " ") for panel in panels)
    layout["annotations"].append(_caption(" / ".join(titles), 56 if kind == "heatmap" else 18))
    margin = {"l": 30, "r": 8, "t": 20, "b": 76 if kind == "heatmap" else 38}
    return figure(traces, "", "", margin=margin, legend={"x": 1, "xanchor": "right", "y": 1.06}, **layout)


def _other_part(ours: Array, theirs: Array, kind: str, window: Window) -> str:
    """Which part of the reference's tensor is drawn, if its shape does not have the chosen one."""
    own, other = (figures.leading(array, kind, window) for array in (ours, theirs))
    return "" if own == other else f" {words.brackets([*other, '…'])}"


def _difference(ours: Array, theirs: Array) -> Array:
    """Equal infinities, and two NaN, are 0 apart."""
    with np.errstate(all="ignore"):
        difference = tensors.subtract(ours, theirs)
    return np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, difference)


def _domains(at: int, count: int, in_a_row: bool) -> tuple[list[float], list[float]]:
    gap = 0.03 if in_a_row else 0.17
    share = (1 + gap) / count
    start, end = at * share, min(1, (at + 1) * share - gap)
    return ([start, end], [0, 1]) if in_a_row else ([0, 1], [1 - end, 1 - start])


def _axes(panel: Any, at: int, count: int, kind: str) -> _Layout:
    """Move a panel's traces to axes of their own. A line has a second y axis, for its NaN and Inf."""
    across, up = _domains(at, count, kind == "heatmap")
    x, y, edge = (f"{number}" if number > 1 else "" for number in (at + 1, 2 * at + 1, 2 * at + 2))
    for trace in panel.data:
        trace.update(xaxis=f"x{x}", yaxis=f"y{edge if trace.yaxis == 'y2' else y}")
    below = _GRID | {"domain": across, "anchor": f"y{y}", "dtick": panel.layout.xaxis.dtick}
    beside = _GRID | {"domain": up, "anchor": f"x{x}", "dtick": panel.layout.yaxis.dtick}
    if at == 1 or (at == 2 and kind != "histogram"):
        below["matches"] = "x"
    if at == 1 or (at == 2 and kind == "heatmap"):
        beside["matches"] = "y"
    if kind == "heatmap":
        below |= {"showgrid": False, "tickangle": 0}
        beside |= {"showgrid": False, "autorange": "reversed", "showticklabels": at == 0}
    else:
        beside |= {"nticks": 3}
        below |= {"showticklabels": at >= (2 if kind == "line" and count > 2 else 1)}
    axes = {f"xaxis{x}": below, f"yaxis{y}": beside}
    if kind == "line":
        axes[f"yaxis{edge}"] = {"overlaying": f"y{y}", "range": [-0.03, 1.03], "visible": False}
    return axes


def _share_colours(maps: list[Any]) -> None:
    """One scale under the two tensors, and one around zero under their difference."""
    first, second, *differences = maps
    scale = {"zmin": min(first.zmin, second.zmin), "zmax": max(first.zmax, second.zmax)}
    first.update(**scale, colorbar=_colour_bar(0, 0.62 if differences else 1))
    second.update(**scale, showscale=False)
    for cells in differences:
        reach = float(np.nan_to_num(np.abs(np.asarray(cells.z, float))).max()) or 1
        ticks = {"tickvals": [-reach, reach], "ticktext": [f"−{reach:.2g}", f"+{reach:.2g}"]}
        bar = _colour_bar(0.66, 0.32) | ticks
        cells.update(zmin=-reach, zmax=reach, colorscale=_AROUND_ZERO, colorbar=bar)


def _colour_bar(left: float, length: float) -> _Layout:
    place = {"x": left, "xanchor": "left", "len": length, "y": 0, "yanchor": "top", "ypad": 24}
    return place | {"orientation": "h", "thickness": 8, "outlinewidth": 0, "tickangle": 0, "xpad": 14}


def _name_each_mark_once(traces: list[Any]) -> None:
    named = set()
    for trace in traces:
        trace.showlegend = bool(trace.name) and trace.name not in named
        named.add(trace.name)


def _heading(title: str, across: list[float], up: list[float]) -> _Layout:
    return _text(f"<b>{title}</b>") | {"x": sum(across) / 2, "y": up[1], "yanchor": "bottom"}


def _caption(text: str, below: int) -> _Layout:
    return _text(text) | {"x": 0.5, "y": 0, "yanchor": "top", "yshift": -below}


def _text(text: str) -> _Layout:
    return {"text": text, "xref": "paper", "yref": "paper", "xanchor": "center", "showarrow": False}


@dataclass(frozen=True)
class _Scale:
    """A log axis from one power of ten to another. 0 has a row below it, and infinity one above."""

    low: int
    high: int
    stride: int  # powers between ticks

    @staticmethod
    def around(errors: list[float]) -> "_Scale":
        powers = [min(max(math.log10(error), -30), 30) for error in errors if 0 < error < math.inf]
        low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
        stride = math.ceil((high - low) / 8)
        return _Scale(low, high + (low - high) % stride, stride)

    def height(self, error: float) -> float:
        if error == 0:
            return 10.0 ** (self.low - self.stride)
        if not math.isfinite(error):
            return 10.0 ** (self.high + self.stride)
        return min(max(error, 10.0**self.low), 10.0**self.high)

    def axis(self, errors: list[float]) -> dict[str, Any]:
        powers = range(self.low, self.high + 1, self.stride)
        ticks = {10.0**power: f"1e{power}" if power else "1" for power in powers}
        ticks |= {self.height(end): text for end, text in ((0, "0"), (math.inf, "∞")) if end in errors}
        ends = [math.log10(min(ticks)) - self.stride / 3, math.log10(max(ticks)) + self.stride / 3]
        return {"type": "log", "tickvals": list(ticks), "ticktext": list(ticks.values()), "range": ends}


def error_over_steps(pairs: Pairs, steps: int) -> Any:
    made = sorted((pair for pair in pairs.by_value.values() if pair.value.step), key=lambda p: p.value.at)
    allowed, origin = pairs.agreement.tolerance.whole, pairs.origin
    errors = [allowed, *(pair.error for pair in made)]
    scale = _Scale.around(errors)
    kinds = [
        ("agrees", GOOD, "circle", [pair for pair in made if pair.agrees]),
        ("differs", BAD, "x", [pair for pair in made if not (pair.agrees or pair.value is pairs.gap)]),
        ("gap", DOUBTFUL, "diamond-open", [pair for pair in made if pair.value is pairs.gap]),
    ]
    traces = [
        points(name, colour, symbol, [_row(pair, pairs, scale) for pair in _peaks(chosen)], 7)
        for name, colour, symbol, chosen in kinds
        if chosen
    ]
    return figure(
        [_tolerance(allowed, steps), *traces, *([_origin(origin)] if origin else [])],
        "step (click a point to go there)",
        "relative error",
        xaxis={"dtick": 1} if steps <= 8 else {},  # no ticks between steps
        yaxis=scale.axis(errors) | {"domain": [0, 0.92 if origin else 1]},
        yaxis2={"type": "category", "domain": [0.94, 1], "showgrid": False},
        hovermode="closest",
        showlegend=False,
        margin={"t": 8},
    )


def coverage(pairs: Pairs) -> str:
    """What the points stand for."""
    if not pairs.agreement.pairs:
        return f"Only the outputs were held against {pairs.who}."
    compared = f"{words.count(len(pairs.by_value), 'value')} compared with {pairs.who}."
    if pairs.who == ON_THE_CPU:
        compared += " Each node had the same operands there, and the outputs are those of whole runs."
    if len(pairs.by_value) > _POINTS:
        return f"{compared} Where points crowd, the worst of each stretch is drawn."
    return f"{compared} A step without a point was not compared."


def _peaks(pairs: list[Pair]) -> list[Pair]:
    """The first, and the worst of each stretch."""
    stretch = -(-len(pairs) // _POINTS)
    stretches = (pairs[at : at + stretch] for at in range(0, len(pairs), stretch))
    return list(dict.fromkeys([pairs[0], *(max(some, key=lambda pair: pair.error) for some in stretches)]))


def _row(pair: Pair, pairs: Pairs, scale: _Scale) -> tuple[int, float, str]:
    step = pair.value.step
    assert step
    theirs = "the output of a plain run" if pairs.is_output(pair) else f"against {label(pair.label, 50)}"
    if pair.value is pairs.gap:
        theirs = f"right in itself, but used in place of<br>{label(pair.label, 50)}"
    error = f"{pair.error:.2g}" if math.isfinite(pair.error) else "∞: other integers, shapes, NaN or Inf"
    return step.index, scale.height(pair.error), f"{label(step.title, 50)}<br>{theirs}<br>error {error}"


def _tolerance(allowed: float, steps: int) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "lines+text",
        "name": "allowed",
        "text": [f"allowed: {allowed:.2g}", ""],
        "textposition": "top right",
        "x": [-0.5, steps - 0.5],
        "y": [allowed, allowed],
        "line": {"color": NEUTRAL, "width": 1, "dash": "dash"},
        "hoverinfo": "skip",  # which also keeps a click from it
    }


def _origin(step: Step) -> dict[str, Any]:
    """It has a strip of its own, since its result may have no pair."""
    row = (step.index, "origin", label(step.title, 50))
    return points("origin", DOUBTFUL, "diamond", [row], 11) | {"yaxis": "y2"}


def table(name: str, ours: Array, theirs: Array, window: Window, height: int) -> Markup:
    """The page from the window's place on. `name` heads the reference's column."""
    if ours.shape != theirs.shape:
        return _of_other_shapes(name, ours, theirs, window, height)
    if not ours.size:
        return tag("p", "Both hold nothing.", cls="os-dim")
    at = window.position(ours.shape)
    head = tag("tr", [tag("th", title) for title in ("at", name, _beside(name), "difference")])
    rows = []
    for position in _page(at, ours.size, height):
        our, their = ours.item(position), theirs.item(position)
        cells = [_cell(their), _cell(our), _cell(_difference_cell(our, their), digits=3)]
        is_here = position == at and ours.size > 1
        rows.append(tag("tr", _index(position, ours.shape), cells, cls="os-here" if is_here else None))
    return join(tag("div", _table(head, rows), cls="os-scroll"), _turns(at, ours.shape, height))


def _of_other_shapes(name: str, ours: Array, theirs: Array, window: Window, height: int) -> Markup:
    """No element stands for another, so each tensor has a table of its own."""
    tables = []
    for title, array in ((name, theirs), (_beside(name), ours)):
        page = _page(window.position(array.shape), array.size, height)
        rows = [tag("tr", _index(at, array.shape), _cell(array.item(at))) for at in page]
        tables.append(_table(tag("tr", tag("th", f"{title} {words.brackets(array.shape)}", colspan=2)), rows))
    turns = _turns(window.position(ours.shape), ours.shape, height)
    return join(tag("div", tables, cls="os-scroll os-beside"), turns)


def _table(head: Markup, rows: list[Markup]) -> Markup:
    return tag("table", head, rows, cls="os-grid os-both")


def _page(at: int, size: int, height: int) -> range:
    start = max(0, min(at, size - height))
    return range(start, min(start + height, size))


def _turns(at: int, shape: tuple[int, ...], height: int) -> Markup:
    size = math.prod(shape)
    page = _page(at, size, height)
    up = page.start > 0 and button("↑ Rows", "place", at=place_of(max(0, page.start - height), shape))
    down = page.stop < size and button("↓ Rows", "place", at=place_of(page.stop, shape))
    return tag("div", up, down, cls="os-row")


def _index(position: int, shape: tuple[int, ...]) -> Markup:
    """It may be broken after a comma, which leaves a narrow tab to the numbers."""
    return tag("th", Markup(words.brackets(place_of(position, shape)).replace(",", ",<wbr>")))


def _difference_cell(ours: Any, theirs: Any) -> Any:
    """The file's number less the reference's. Equal infinities, and two NaN, are 0 apart."""
    if not all(isinstance(item, int | float | complex) for item in (ours, theirs)):
        return "same" if ours == theirs else "differs"
    both_nan = all(isinstance(item, float) and math.isnan(item) for item in (ours, theirs))
    return 0 if ours == theirs or both_nan else ours - theirs
