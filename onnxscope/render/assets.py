"""The style sheets and scripts that the widget and the static pages share."""

from functools import cache
from importlib.resources import files

from onnxscope.render.markup import Markup


@cache
def asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("static", name).read_text(encoding="utf-8"))
