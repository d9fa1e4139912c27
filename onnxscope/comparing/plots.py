"""Plotly figures of comparisons and sweeps. Plotly is imported only when one is asked for."""

import html
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from onnxscope.base import words

GOOD, BAD, DOUBTFUL, NEUTRAL = "#2e9e5b", "#e5484d", "#e08a00", "#4c8dd6"
_MOST_POINTS = 3000


def label(text: str, width: int = 80) -> str:
    """Plotly reads tags in its texts, and placeholders such as %{x} too."""
    return html.escape(words.shorten(words.plain(text), width), quote=False).replace("%{", "%&#123;")


def figure(traces: Sequence[dict[str, Any]], x: str, y: str, **layout: Any) -> Any:
    import plotly.graph_objects as go

    grid = {"gridcolor": "rgba(128,128,128,0.2)", "zeroline": False, "automargin": True}
    made = go.Figure(list(traces), {"template": "none", "margin": {"l": 48, "r": 12, "t": 28, "b": 48}})
    made.update_layout(
        paper_bgcolor="rgba(0,0,0,0)",  # with grey text, it suits a light and a dark page
        plot_bgcolor="rgba(0,0,0,0)",
        font={"color": "#808891"},
        xaxis={**grid, "title": x},
        yaxis={**grid, "title": y},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    )
    return made.update_layout(**layout)


def points(
    name: str, colour: str, symbol: str, rows: Sequence[tuple[Any, Any, str]], size: int = 9
) -> dict[str, Any]:
    """Markers from rows of x, y and the text to show on hover."""
    x, y, text = zip(*rows, strict=True) if rows else ((), (), ())
    style = {"type": "scatter", "mode": "markers", "hoverinfo": "text"}
    marker = {"color": colour, "symbol": symbol, "size": size}
    return {**style, "name": name, "x": x, "y": y, "text": text, "marker": marker}


def signal_to_noise(rows: Sequence[tuple[int, str, float, float, str]]) -> Any:
    """From rows of step index, title, signal to noise, largest error and kind of difference."""
    noisy = sorted((row for row in rows if row[2] < float("inf")), key=lambda row: row[2])[:_MOST_POINTS]
    measured = [
        (at, snr, f"{label(title)}<br>{snr:.1f} dB, error up to {words.rounded(error, 3)}")
        for at, title, snr, error, _ in noisy
    ]
    failing = [row for row in rows if row[4] in ("shape", "failure")]
    broken = [(at, 0, f"{label(title)}<br>{kind}") for at, title, *_, kind in failing]
    traces = [
        points("differs in value", NEUTRAL, "circle", measured, 6),
        points("other shape, or fails", BAD, "x", broken[:_MOST_POINTS]),
    ]
    return figure(traces, "step", "signal to noise (dB)", showlegend=True)


def outcomes(swept: str, rows: Sequence[tuple[Any, str, Any, str]], second: str = "") -> Any:
    """From rows of the swept value, the verdict, the group or a second swept value, and the message."""
    styles = {
        "healthy": (GOOD, "circle"),
        "suspect": (DOUBTFUL, "diamond"),
        "fails": (BAD, "x"),
        "unknown": (NEUTRAL, "square"),
        "error": (BAD, "square"),
    }
    marked: dict[str, list[tuple[Any, Any, str]]] = defaultdict(list)
    for x, verdict, group, message in rows:
        place = label(x) if isinstance(x, str) else x, group if second else label(group, 40)
        marked[verdict].append((*place, f"{label(str(x))}: {label(message, 120)}"))
    traces = [points(verdict, *style, marked[verdict]) for verdict, style in styles.items()]
    yaxis = {} if second else {"type": "category"}
    return figure(traces, label(swept), label(second), showlegend=True, yaxis=yaxis)
