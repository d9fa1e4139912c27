"""The timeline of a block's calls, as a Plotly figure. Many calls are cut down here, before they are sent."""

import math
from itertools import cycle
from typing import Any, NamedTuple

from onnxscope.comparing.plots import BAD, DOUBTFUL, NEUTRAL, figure, label, points
from onnxscope.render.call_listing import Listing, PortName, label_of, range_of, time_of
from onnxscope.render.figures import axis_scale
from onnxscope.watching.records import Note

MEASURES = {"time": "milliseconds", "size": "elements", "range": "finite values"}
_POINTS, _MARKS = 600, 150  # of all models together, and of each kind of trouble
_STROKE = "rgba(128,128,128,0.45)"
_STYLES = (  # Red and amber are left to the bad calls.
    (NEUTRAL, "circle"),
    ("#a371f7", "square"),
    ("#1fa7a0", "diamond"),
    ("#808891", "star"),
    ("#d668b0", "pentagon"),
)


class _Point(NamedTuple):
    note: Note
    low: float
    high: float


def timeline(listing: Listing, measure: str, port: PortName | None) -> Any:
    """One trace for each model, under a strip that marks the bad calls, which may have no height."""
    measured = [point for note in listing.notes if (point := _measured(note, measure, port))]
    stretch = 1 if len(measured) <= _POINTS else math.ceil(2 * len(measured) / _POINTS)
    traces = _traces(listing, measured, stretch, measure, port)
    strip = _strip(listing)
    thinned = f" (the lowest and the highest of each {stretch} are drawn)" if stretch > 1 else ""
    border = 1 - 0.12 * len(strip)
    return figure(
        [*traces, *strip],
        f"call{thinned}",
        MEASURES[measure],
        xaxis=_call_axis(listing),
        yaxis={**_scale(measure, measured), "domain": [0, border - 0.03]},
        yaxis2={"type": "category", "domain": [min(border, 0.99), 1], "automargin": True, "showgrid": False},
        margin={"l": 60, "r": 16, "t": 44, "b": 42},
        legend={"x": 0, "y": 1, "yref": "container", "yanchor": "top"},
        hovermode="closest",
        showlegend=True,
        **_first_bad(listing),
    )


def _measured(note: Note, measure: str, name: PortName | None) -> _Point | None:
    if measure == "time":
        return None if note.seconds is None else _Point(note, note.seconds * 1000, note.seconds * 1000)
    port = name.of(note) if name else None
    if port is None:
        return None
    if measure == "size":
        size = math.prod(port.shape)
        return None if port.dtype in ("", "map") else _Point(note, size, size)
    low, high = port.summary[:2]
    return None if low is None or high is None else _Point(note, low, high)


def _traces(
    listing: Listing, measured: list[_Point], stretch: int, measure: str, port: PortName | None
) -> list[dict[str, Any]]:
    """A model keeps its colour and its symbol from measure to measure."""
    by_model: dict[str, list[_Point]] = {note.model.name: [] for note in listing.notes}
    for point in measured:
        by_model[point.note.model.name].append(point)
    traces = []
    for (name, own), style in zip(by_model.items(), cycle(_STYLES)):
        rows = [row for point in _thinned(own, stretch) for row in _rows(point, measure, port)]
        trace = points(label(name, 40), *style, rows, 7 if len(measured) < 100 else 5)
        if measure == "range":
            trace |= {"mode": "lines+markers", "line": {"color": _STROKE, "width": 1}}
        if rows:
            traces.append(trace)
    return traces


def _thinned(own: list[_Point], stretch: int) -> list[_Point]:
    """Both extremes of each stretch are kept, so that no spike is skipped."""
    kept = {}
    for at in range(0, len(own), stretch):
        part = own[at : at + stretch]
        for point in (min(part, key=lambda point: point.low), max(part, key=lambda point: point.high)):
            kept[point.note.index] = point
    return [kept[index] for index in sorted(kept)]


def _rows(point: _Point, measure: str, name: PortName | None) -> list[tuple[Any, Any, str]]:
    note = point.note
    port = name.of(note) if name and measure != "time" else None
    text = _hover(note, f"{label_of(port)} {range_of(port)}" if port else time_of(note))
    if measure == "range":  # a stroke from the lowest to the highest, and a break before the next
        return [(note.index, point.low, text), (note.index, point.high, text), (None, None, "")]
    return [(note.index, round(point.high, 4), text)]


def _hover(note: Note, detail: str) -> str:
    return f"call {note.index}, {label(note.model.name, 40)}<br>{label(detail)}"


def _strip(listing: Listing) -> list[dict[str, Any]]:
    notes = listing.notes
    kinds = [
        ("running", NEUTRAL, "circle-open", [note for note in notes if note.index in listing.running]),
        ("NaN or empty", DOUBTFUL, "triangle-up", [note for note in notes if note.oddity]),
        ("wrong logits", DOUBTFUL, "diamond", [note for note in notes if note.departs]),
        ("fails", BAD, "x", [note for note in notes if note.error]),
    ]
    strip = []
    for name, colour, symbol, found in kinds:
        shown = found[:: math.ceil(len(found) / _MARKS) or 1]
        rows = [(note.index, name, _hover(note, note.trouble or name)) for note in shown]
        if rows:
            strip.append(points(name, colour, symbol, rows) | {"yaxis": "y2", "showlegend": False})
    return strip


def _call_axis(listing: Listing) -> dict[str, Any]:
    """Its range is that of all calls, so a call stays in its place when the measure changes."""
    first, last = listing.notes[0].index, listing.notes[-1].index
    room = max(0.5, (last - first) / 60)
    ticks = {"dtick": 1} if last - first <= 12 else {}  # none between calls
    return {"range": [first - room, last + room], "tickformat": "d", "title_standoff": 2, **ticks}


def _scale(measure: str, measured: list[_Point]) -> dict[str, Any]:
    if measure == "time":
        return axis_scale([point.high for point in measured])
    return {"rangemode": "tozero"} if measure == "size" else {}


def _first_bad(listing: Listing) -> dict[str, Any]:
    """A line through the first bad call, with its name above it."""
    if (note := listing.first_bad) is None:
        return {}
    colour, x = BAD if note.error else DOUBTFUL, note.index
    is_late = 2 * x > listing.notes[0].index + listing.notes[-1].index
    line = {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    name = {"x": x, "y": 1, "yref": "paper", "yanchor": "bottom", "xanchor": "right" if is_late else "left"}
    text = f"<b>{listing.first_label}: {x}</b>"
    return {
        "shapes": [line | {"line": {"color": colour, "width": 1.5}}],
        "annotations": [name | {"text": text, "showarrow": False}],
    }
