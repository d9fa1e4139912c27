"""The Plotly figure of the error against the reference, over the steps."""

import math
from dataclasses import dataclass
from typing import Any

from onnxscope.base import words
from onnxscope.comparing.plots import BAD, DOUBTFUL, GOOD, NEUTRAL, figure, label, points
from onnxscope.comparing.records import Pair
from onnxscope.render.pairs import Pairs
from onnxscope.trace.steps import Step

_POINTS = 600  # of each kind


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
    """Steps are counted from 1, as the widget counts them."""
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
    return step.index + 1, scale.height(pair.error), f"{label(step.title, 50)}<br>{theirs}<br>error {error}"


def _tolerance(allowed: float, steps: int) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "lines+text",
        "name": "allowed",
        "text": [f"allowed: {allowed:.2g}", ""],
        "textposition": "top right",
        "x": [0.5, steps + 0.5],
        "y": [allowed, allowed],
        "line": {"color": NEUTRAL, "width": 1, "dash": "dash"},
        "hoverinfo": "skip",  # which also keeps a click from it
    }


def _origin(step: Step) -> dict[str, Any]:
    """It has a strip of its own, since its result may have no pair."""
    row = (step.index + 1, "origin", label(step.title, 50))
    return points("origin", DOUBTFUL, "diamond", [row], 11) | {"yaxis": "y2"}
