"""Short messages to the user, as HTML."""

from onnxscope.render.markup import Markup, button, tag


def notice(text: str, tone: str) -> Markup:
    """The outcome of a command, which the user can dismiss. `tone` is a verdict or `note`."""
    dismiss = button("×", "dismiss", title="Dismiss")
    return tag("div", tag("span", text), dismiss, cls=f"os-notice os-{tone}")


def paragraph(text: str) -> Markup:
    return tag("p", text)


def hint(text: str) -> Markup:
    """Dim text in the place of something that is not there to show."""
    return tag("p", text, cls="os-dim")


def error(text: str) -> Markup:
    return tag("p", text, cls="os-error")
