"""What ONNX's schemas say of a node: the names of its operands, and a few words of help."""

import inspect
import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from onnx import defs

from onnxscope.model.graph import Node
from onnxscope.render.markup import Markup, tag

_MARKDOWN = MarkdownIt()
_ENOUGH = 90  # characters after which no further sentence is begun
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic


def schema_of(node: Node) -> Any:
    return None if node.is_call else node.schema


def operand_roles(node: Node) -> list[str]:
    schema = schema_of(node)
    return _roles(len(node.inputs), schema.inputs if schema else [], "input")


def result_roles(node: Node) -> list[str]:
    schema = schema_of(node)
    return _roles(len(node.outputs), schema.outputs if schema else [], "output")


def _roles(count: int, formal: list[Any], plain: str) -> list[str]:
    """Those that share a name in the schema, or have none, are numbered."""
    named = [parameter.name for parameter in formal if parameter.option != _VARIADIC][:count]
    shared = formal[-1].name if formal and formal[-1].option == _VARIADIC else plain
    rest = count - len(named)
    return [*named, *(f"{shared} {at}" if rest > 1 else shared for at in range(rest))]


def summary(markdown: str | None) -> str:
    """The first whole sentences of a description, as plain text. One that leads into a list is left out."""
    tokens = _MARKDOWN.parse(inspect.cleandoc(markdown or ""))
    paragraph = next((token.children or [] for token in tokens if token.type == "inline"), [])
    text = " ".join("".join(map(_plain, paragraph)).split())
    first, *rest = re.split(r"(?<=[^.].\.)\s(?=[A-Z])", text)
    for sentence in rest:
        if len(first) > _ENOUGH or "://" in sentence or not sentence.endswith("."):
            break
        first += f" {sentence}"
    return first.removesuffix(":") + "." * first.endswith(":")


def _plain(token: Token) -> str:
    """A single * is a product in these texts, and no emphasis."""
    if token.type == "softbreak":
        return " "
    return token.markup if token.tag == "em" else token.content


def help_on(node: Node) -> Markup | None:
    schema = schema_of(node)
    return tag("p", summary(schema.doc), cls="os-dim") if schema and schema.doc else None
