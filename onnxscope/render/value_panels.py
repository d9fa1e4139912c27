"""The Values tab and the controls of the Plot and Timeline tabs, with or without a reference, as HTML."""

from collections.abc import Iterable

from onnxscope.base import words
from onnxscope.comparing.records import Pair
from onnxscope.render import grid, notices
from onnxscope.render.index import Index
from onnxscope.render.inspector import UNFUSED
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.pairs import Pairs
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


def remark(pairs: Pairs | None, value: Value, shows_both: bool) -> Markup | None:
    """How a value agrees, and the switch between both tensors and the file's alone."""
    if pairs is None:
        return None
    pair = pairs.by_value.get(value)
    if pair is None:
        return pairs.unpaired()
    if pair.theirs is None:
        advice = f"The tensor of {pairs.who} was not kept. Raise memory= to see it here."
        return join([pairs.line(pair), notices.hint(advice)])
    switch = button(
        "Show the file's alone" if shows_both else "Show both", "both", cls="os-link", on=not shows_both
    )
    return join([pairs.line(pair, " ", switch), shows_both and _caveat(pairs, pair)])


def _caveat(pairs: Pairs, pair: Pair) -> Markup | None:
    if pair.theirs is not None and pair.theirs.shape != pair.value.shape:
        shapes = f"{words.brackets(pair.value.shape)}, and in {pairs.who} {words.brackets(pair.theirs.shape)}"
        return notices.hint(f"Its shape is {shapes}, so there is no difference to show.")
    if pairs.is_output(pair) and pairs.agreement.stepping_agrees and not pair.agrees:
        return notices.hint("The file's numbers below were made node by node, and those do agree.")
    return None
