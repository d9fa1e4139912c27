"""The Values tab, and the controls above the figures of the Plot and Timeline tabs, as HTML."""

from collections.abc import Iterable

from onnxscope.render import grid, notices
from onnxscope.render.index import Index
from onnxscope.render.inspector import UNFUSED
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.trace.steps import Step, Value


def values(
    index: Index, step: Step | None, value: Value, window: grid.Window, remark: Markup | None
) -> Markup:
    return join([grid.neighbours(step, value), grid.grid(index, value, window, remark)])


def side_by_side(step: Step | None, value: Value, heading: Markup, table: Markup) -> Markup:
    return join([grid.neighbours(step, value), heading, table])


def plot(step: Step | None, value: Value, heading: Markup, kinds: list[str], kind: str) -> Markup:
    """What stands above the plot of a value."""
    return join(
        [
            grid.neighbours(step, value),
            heading,
            _choices("plot", kinds, kind) if kinds else notices.hint("There is nothing to plot."),
        ]
    )


def timeline(measures: list[str], measure: str, hint: str = "") -> Markup:
    hint = UNFUSED if measure == "time" else hint
    return join([_choices("measure", measures, measure), bool(hint) and notices.hint(hint)])


def _choices(command: str, options: Iterable[str], chosen: str) -> Markup:
    buttons = [
        button(option.title(), command, cls="os-on" * (option == chosen), name=option) for option in options
    ]
    return tag("div", buttons, cls="os-row os-choices")
