"""Plotly figures of a value and of the whole run. Large data is cut down here, before it is sent."""

import math
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.summary import Summary
from onnxscope.base.tensors import Array
from onnxscope.comparing.plots import BAD, DOUBTFUL, NEUTRAL, figure, label, points
from onnxscope.diagnosis.report import Report
from onnxscope.render.grid import Window
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace

MEASURES = {"size": "elements", "range": "largest magnitude", "time": "milliseconds, unfused"}
_SIDE, _BINS, _POINTS = 160, 60, 1200
_WAVEFORM = 256  # samples, from which two rows are taken for two channels of sound
_ODD = (("NaN", np.isnan, BAD, "x"), ("Inf", np.isinf, DOUBTFUL, "triangle-up"))
_OFF_THE_LINE = (  # with the edge of the plot that each is marked at
    ("NaN", np.isnan, BAD, "x", 1),
    ("+Inf", np.isposinf, DOUBTFUL, "triangle-up", 1),
    ("−Inf", np.isneginf, DOUBTFUL, "triangle-down", 0),
)


def kinds(array: Any) -> list[str]:
    if not isinstance(array, np.ndarray) or array.dtype == object or array.size < 2:
        return []
    planar = array.ndim > 1 and min(array.shape[-2:]) > 1
    coloured = array.ndim > 2 and planar and 3 in (array.shape[-3], array.shape[-1])
    is_waveform = not planar or (array.shape[-2] == 2 and array.shape[-1] >= _WAVEFORM)
    usual = ["line", *["heatmap"] * planar, "histogram"] if is_waveform else ["heatmap", "histogram", "line"]
    return [*usual, *["image"] * coloured]


def axes_shown(array: Any, kind: str) -> int:
    """How many of the last axes are drawn whole. A line runs along the last one that is longer than 1."""
    if kind == "line":
        return next((at for at, size in enumerate(reversed(array.shape), 1) if size > 1), int(array.ndim))
    return {"heatmap": 2, "image": 3}.get(kind, getattr(array, "ndim", 0))


def leading(array: Array, kind: str, window: Window) -> tuple[int, ...]:
    return window.inside(array.shape)[: array.ndim - axes_shown(array, kind)]


def part_shown(array: Array, kind: str, window: Window) -> Array:
    part = tensors.as_numbers(np.asarray(array[leading(array, kind, window)]))
    return part.reshape(-1) if kind == "line" else part


def of_value(array: Array, kind: str, window: Window) -> Any:
    part = part_shown(array, kind, window)
    with np.errstate(all="ignore"):
        made = {"histogram": _histogram, "line": _line, "heatmap": _heatmap, "image": _image}[kind](part)
    if kind in ("line", "heatmap"):
        made.data[0].update(xhoverformat="d", yhoverformat="d" if kind == "heatmap" else "")
        _keep_whole_numbers(made, part, "y" if kind == "line" else "z")
    return made.update_layout(shapes=pointer(array, kind, window))


def _keep_whole_numbers(made: Any, part: Array, axis: str) -> None:
    """Plotly would round 30522 to 30.52k under the mouse, and JavaScript has no integers past 2**53."""
    low, high = _finite_range(part)
    if max(-low, high) <= 2**53:
        if part.dtype.kind in "iu" or np.array_equal(part, np.round(part), equal_nan=True):
            made.data[0].update({f"{axis}hoverformat": "d"})
    elif part.dtype.kind in "iu" and np.shape(made.data[0][axis]) == part.shape:
        made.data[0].update(text=part.astype(str).tolist(), hoverinfo="x+text" if axis == "y" else "x+y+text")


def pointer(array: Array, kind: str, window: Window, x: str = "x", y: str = "y") -> list[dict[str, Any]]:
    """The shape that marks a place that was sought. `x` and `y` name the axes of the plot."""
    if not window.is_found or kind == "histogram":
        return []
    at = window.inside(array.shape)[-axes_shown(array, kind) :]
    style = {"xref": x, "line": {"color": DOUBTFUL, "width": 2}}
    if kind == "line":
        return [
            style
            | {
                "type": "line",
                "x0": at[0],
                "x1": at[0],
                "yref": f"{y} domain",
                "y0": 0,
                "y1": 1,
                "layer": "below",
            }
        ]
    row, column = at[:2] if kind == "image" and array.shape[-3] != 3 else at[-2:]
    ring = {
        "type": "circle",
        "xsizemode": "pixel",
        "ysizemode": "pixel",
        "x0": -8,
        "x1": 8,
        "y0": -8,
        "y1": 8,
    }
    return [style | ring | {"yref": y, "xanchor": column, "yanchor": row}]


def _histogram(numbers: Array) -> Any:
    finite = numbers[np.isfinite(numbers)].astype(np.float64).clip(-1e300, 1e300)
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    room = max(abs(low), abs(high), 1) * 1e-6 if math.isclose(low, high) else 0
    is_few_integers = numbers.dtype.kind in "iu" and high - low < _BINS and max(-low, high) < 2**50
    bins, room = (int(high - low) + 1, 0.5) if is_few_integers else (_BINS, room)
    counts, edges = np.histogram(finite, bins, (low - room, high + room))
    bars = {
        "type": "bar",
        "x": ((edges[1:] + edges[:-1]) / 2).tolist(),
        "y": counts.tolist(),
        "xhoverformat": "d" if is_few_integers else "",
        "yhoverformat": "d",
        "marker": {"color": NEUTRAL},
        "showlegend": False,
    }
    marks = []
    for name, test, colour, symbol in _ODD:
        if n := int(test(numbers).sum()):
            marks.append(
                points(f"{n:,} {name}", colour, symbol, [(float(edges[-1]), n, f"{n:,} {name}")], 12)
            )
    return figure([bars, *marks], "value", "count", bargap=0.05, showlegend=bool(marks))


def _blocks(plane: Array, steps: tuple[int, ...]) -> Array:
    """The largest entry of each block, so that one NaN or one spike is never skipped."""
    for axis, step in enumerate(steps):
        plane = np.maximum.reduceat(plane, np.arange(0, plane.shape[axis], step), axis)
    return plane


def _odd_places(plane: Array, steps: tuple[int, int]) -> list[dict[str, Any]]:
    marks = []
    for name, test, colour, symbol in _ODD:
        places = np.argwhere(_blocks(test(plane), steps)) * steps
        if len(places := places[:: -(-len(places) // _POINTS) or 1]):
            marks.append(points(name, colour, symbol, [(int(x), int(y), name) for y, x in places], 8))
    return marks


def _line(numbers: Array) -> Any:
    """NaN and Inf leave a gap, and are marked at the edge of the plot, where they have no height."""
    step = -(-numbers.size // _POINTS)
    x, y = np.arange(numbers.size), np.where(np.isfinite(numbers), numbers, np.nan).astype(float)
    if step > 1:
        starts = x[::step]
        x = np.repeat(starts, 2)
        y = np.stack([np.fmax.reduceat(y, starts), np.fmin.reduceat(y, starts)], 1).reshape(-1)
    line = {
        "type": "scatter",
        "mode": "lines+markers" if numbers.size <= 64 or np.isnan(y).any() else "lines",
        "x": x.tolist(),
        "y": [None if math.isnan(number) else number for number in y.tolist()],
        "line": {"color": NEUTRAL, "width": 1},
        "marker": {"color": NEUTRAL, "size": 3},
        "showlegend": False,
    }
    marks = []
    for name, test, colour, symbol, edge in _OFF_THE_LINE:
        if places := (np.flatnonzero(_blocks(test(numbers), (step,))) * step).tolist():
            rows = [(at, edge, f"{name} at {at}" if step == 1 else f"{name} from {at} on") for at in places]
            marks.append(points(name, colour, symbol, rows, 8) | {"yaxis": "y2"})
    reduced = _reduced(f"the highest and lowest of every {step}") if step > 1 else ""
    edges = {"overlaying": "y", "range": [-0.03, 1.03], "visible": False}
    return figure([line, *marks], f"index{reduced}", "value", yaxis2=edges, showlegend=bool(marks))


def _extremes(plane: Array, steps: tuple[int, int]) -> Array:
    """Of each block, the finite entry that is farthest from the median; NaN where it has none."""
    numbers = np.where(np.isfinite(plane), plane, np.nan).astype(np.float64)
    if steps == (1, 1) or np.isnan(numbers).all():
        return numbers[:: steps[0], :: steps[1]]
    high = low = numbers
    for axis, step in enumerate(steps):
        starts = np.arange(0, plane.shape[axis], step)
        high, low = np.fmax.reduceat(high, starts, axis), np.fmin.reduceat(low, starts, axis)
    middle = np.nanmedian(numbers)
    return np.where(high - middle >= middle - low, high, low)


def _reduction(steps: tuple[int, int]) -> str:
    return "" if steps == (1, 1) else _reduced(f"the most extreme of each {steps[0]}×{steps[1]}")


def _reduced(how: str) -> str:
    """The rest of an axis title, on lines that fit a narrow inspector."""
    return f" (reduced:<br>{how})"


def _finite_range(numbers: Array) -> tuple[float, float]:
    finite = numbers[np.isfinite(numbers)]
    return (finite.min().item(), finite.max().item()) if finite.size else (0.0, 1.0)


def _heatmap(plane: Array) -> Any:
    down, across = steps = (-(-plane.shape[0] // _SIDE), -(-plane.shape[1] // _SIDE))
    low, high = _finite_range(plane)
    cells = {
        "type": "heatmap",
        "z": _extremes(plane, steps),
        "zmin": low,
        "zmax": high if high > low else low + 1,
        "dx": across,
        "dy": down,
        "colorscale": "Viridis",
        "colorbar": {"thickness": 10},
    }
    marks = _odd_places(plane, steps)
    rows, columns = ({"dtick": 1} if size <= 8 else {} for size in plane.shape)  # no ticks between cells
    axes = {"xaxis": columns, "yaxis": {"autorange": "reversed", **rows}}
    return figure([cells, *marks], f"last axis{_reduction(steps)}", "", **axes, showlegend=bool(marks))


def _image(block: Array) -> Any:
    channels = block if block.shape[0] == 3 else np.moveaxis(block, -1, 0)
    step = -(-max(channels.shape[1:]) // _SIDE)
    shown = np.stack([_extremes(channel, (step, step)) for channel in channels], -1)
    low, high = _finite_range(block)
    scaled = np.nan_to_num((shown - low) / ((high - low) or 1)) * 255
    marks = _odd_places(channels.astype(np.float64).sum(0), (step, step))
    picture = {"type": "image", "z": scaled.astype(np.uint8).tolist(), "dx": step, "dy": step}
    caption = f"scaled from {words.span(low, high, 3)}{_reduction((step, step))}"
    return figure([picture, *marks], caption, "", showlegend=bool(marks))


def _measured(trace: Trace, step: Step, measure: str) -> float:
    if measure == "time":
        return step.seconds * 1000
    if measure == "size":
        return max((math.prod(value.shape) for value in step.outputs), default=0)
    ends = [end for summary in _of_floats(trace, step) for end in summary[:2] if end is not None]
    return max(map(abs, ends), default=0)


def _of_floats(trace: Trace, step: Step) -> list[Summary]:
    return [trace.summary(value) for value in step.outputs if tensors.is_float(value.content.element)]


def timeline(trace: Trace, measure: str, report: Report | None) -> Any:
    """One measure over the steps, under a strip that marks what has no height."""
    steps = [step for step in trace.steps if not step.spec.is_constant]
    stretch = -(-len(steps) // _POINTS) or 1
    heights = {step: _measured(trace, step, measure) for step in steps}
    peaks = [max(steps[at : at + stretch], key=heights.__getitem__) for at in range(0, len(steps), stretch)]

    def row(step: Step, height: float | str) -> tuple[int, float | str, str]:
        results = ", ".join(value.label for value in step.outputs) or "failed"
        return step.index, height, f"{label(step.title)}<br>{label(results)}"

    non_finite = [step for step in steps if not all(summary.finite for summary in _of_floats(trace, step))]
    findings = report.findings if report else []
    origins = [f.origin.step for f in findings if f.severity != "note" and f.origin and f.origin.step]
    events = [
        ("empty", DOUBTFUL, "triangle-down", [s for s in steps if any(v.is_empty for v in s.outputs)]),
        ("NaN or Inf", DOUBTFUL, "triangle-up", non_finite),
        ("fails", BAD, "x", [step for step in steps if step.error]),
        ("origin", BAD, "diamond", origins),
    ]
    strip = [
        points(name, colour, symbol, [row(s, name) for s in chosen[:: -(-len(chosen) // 300)]])
        | {"yaxis": "y2"}
        for name, colour, symbol, chosen in events
        if chosen
    ]
    dots = [row(step, heights[step]) for step in peaks if heights[step] > 0]
    border = 1 - 0.07 * len(strip)
    return figure(
        [points(measure, NEUTRAL, "circle", dots, 5), *strip],
        "step (click a point to go there)",
        MEASURES[measure],
        xaxis={"dtick": 1} if len(trace.steps) <= 8 else {},  # no ticks between steps
        yaxis={**axis_scale([heights[step] for step in peaks]), "domain": [0, border - 0.03]},
        yaxis2={"type": "category", "domain": [min(border, 0.99), 1], "automargin": True, "showgrid": False},
        hovermode="closest",
        showlegend=False,
    )


def axis_scale(heights: list[float]) -> dict[str, Any]:
    """A log axis with ticks at powers of ten, or a plain one if the heights are too close for that."""
    powers = [math.log10(height) for height in heights if height > 0] or [0]
    span = max(powers) - min(powers)
    return {"type": "log", "dtick": math.ceil(span / 7)} if span >= 1.5 else {"rangemode": "tozero"}
