"""The style sheets and scripts that the widget and the static pages share."""

from functools import cache
from importlib.resources import files

from onnxscope.render.markup import Markup


@cache
def asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("static", name).read_text(encoding="utf-8"))


def styles() -> Markup:
    """All the style sheets of the widget and of the HTML report."""
    return Markup(
        "".join(
            asset(f"{name}.css") for name in ("graph", "page", "stage", "panels", "values", "sizes", "source")
        )
    )
