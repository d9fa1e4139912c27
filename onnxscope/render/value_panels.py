"""The Values tab, and the controls above the figures of the Plot and Timeline tabs, as HTML."""

from collections.abc import Iterable
from typing import Any

from onnxscope.render import figures, grid, notices
from onnxscope.render.index import Index
from onnxscope.render.inspector import UNFUSED
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.trace.steps import Step, Value


def values(index: Index, step: Step | None, value: Value, window: grid.Window) -> Markup:
    return join([grid.neighbours(step, value), grid.grid(index, value, window)])


def plot(index: Index, step: Step | None, value: Value, window: grid.Window, array: Any, kind: str) -> Markup:
    """What stands above the plot of `array`, which is the value or one item of it."""
    kinds = figures.kinds(array)
    return join(
        [
            grid.neighbours(step, value),
            grid.heading(index, value, array, window, figures.axes_shown(array, kind)),
            _choices("plot", kinds, kind) if kinds else notices.hint("There is nothing to plot."),
        ]
    )


def timeline(measure: str) -> Markup:
    return join([_choices("measure", figures.MEASURES, measure), measure == "time" and notices.hint(UNFUSED)])


def _choices(command: str, options: Iterable[str], chosen: str) -> Markup:
    buttons = [
        button(option.title(), command, cls="os-on" * (option == chosen), name=option) for option in options
    ]
    return tag("div", buttons, cls="os-row os-choices")
