"""Plotly figures of the reference's tensor, the file's and their difference. Each is cut down by itself."""

from typing import Any

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.comparing.plots import BAD, DOUBTFUL, NEUTRAL, figure
from onnxscope.render import figures
from onnxscope.render.grid import Window

_GRID = {"gridcolor": "rgba(128,128,128,0.2)", "zeroline": False, "automargin": True, "exponentformat": "e"}
_AROUND_ZERO = [[0, NEUTRAL], [0.5, "rgba(128,128,128,0.12)"], [1, BAD]]
_Layout = dict[str, Any]


def kinds(ours: Array, theirs: Array) -> list[str]:
    """An image is left out: each would have a scale of its own, which hides a wrong scale."""
    return [kind for kind in figures.kinds(ours) if kind in figures.kinds(theirs) and kind != "image"]


def side_by_side(name: str, ours: Array, theirs: Array, kind: str, window: Window) -> Any:
    """Heatmaps stand in a row, and lines and histograms in a column. The two tensors share their scale."""
    parts = {name: _part(theirs, kind, window), "file": _part(ours, kind, window)}
    if ours.shape == theirs.shape:
        parts["difference"] = _difference(parts["file"], parts[name])
    panels = [figures.of_value(part, kind, Window()) for part in parts.values()]
    layout: _Layout = {"annotations": []}
    for at, (title, panel) in enumerate(zip(parts, panels, strict=True)):
        layout |= _axes(panel, at, len(panels), kind)
        layout["annotations"].append(_heading(title, *_domains(at, len(panels), kind == "heatmap")))
    traces = [trace for panel in panels for trace in panel.data]
    _name_each_mark_once(traces)
    if kind == "heatmap":
        _share_colours([panel.data[0] for panel in panels])
    else:
        for panel in panels[2:]:
            panel.data[0].update(
                marker_color=DOUBTFUL, **({"line_color": DOUBTFUL} if kind == "line" else {})
            )
    caption = " / ".join(
        dict.fromkeys(panel.layout.xaxis.title.text.replace("<br>", " ") for panel in panels)
    )
    layout["annotations"].append(_caption(caption, 56 if kind == "heatmap" else 18))
    margin = {"l": 30, "r": 8, "t": 20, "b": 76 if kind == "heatmap" else 38}
    return figure(traces, "", "", margin=margin, legend={"x": 1, "xanchor": "right", "y": 1.06}, **layout)


def _part(array: Array, kind: str, window: Window) -> Array:
    at = window.inside(array.shape)[: array.ndim - figures.axes_shown(array, kind)]
    return tensors.as_numbers(np.asarray(array[at]))


def _difference(ours: Array, theirs: Array) -> Array:
    """Equal infinities, and two NaN, are 0 apart."""
    with np.errstate(all="ignore"):
        difference = np.subtract(ours, theirs, dtype=np.result_type(ours, theirs, "f"))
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
