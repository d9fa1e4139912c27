"""What the Values and Plot tabs say of a value when there is a reference, as HTML."""

from onnxscope.base import words
from onnxscope.comparing.records import Pair
from onnxscope.render import notices
from onnxscope.render.markup import Markup, button, join
from onnxscope.render.pairs import Pairs
from onnxscope.trace.steps import Value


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
