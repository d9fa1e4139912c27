"""What ONNX's schemas say of a node: the names of its operands, a few words of help, and its attributes."""

import inspect
import re
from functools import cache
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, defs

from onnxscope.base import words
from onnxscope.base.tensors import TYPE_ATTRIBUTES, TYPE_NAMES
from onnxscope.model import reach
from onnxscope.model.graph import Node, text
from onnxscope.render.markup import Markup, join, tag

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_ENOUGH = 90  # characters after which no further sentence is begun
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic
_EDITABLE = ("INT", "INTS", "FLOAT", "FLOATS", "STRING")
HOW_TO_EDIT = "Edit, and press Enter to run again"
_MOST_EDITED, _MOST_LISTED = 16, 8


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


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # slow to import, and the command line does without it

    return MarkdownIt()


def summary(markdown: str | None) -> str:
    """The first whole sentences of a description, as plain text. One that leads into a list is left out."""
    tokens = _markdown().parse(inspect.cleandoc(markdown or ""))
    paragraph = next((token.children or [] for token in tokens if token.type == "inline"), [])
    text = " ".join("".join(map(_plain, paragraph)).split())
    first, *rest = re.split(r"(?<=[^.].\.)\s(?=[A-Z])", text)
    for sentence in rest:
        if len(first) > _ENOUGH or "://" in sentence or not sentence.endswith("."):
            break
        first += f" {sentence}"
    return first.removesuffix(":") + "." * first.endswith(":")


def _plain(token: "Token") -> str:
    """A single * is a product in these texts, and no emphasis."""
    if token.type == "softbreak":
        return " "
    return token.markup if token.tag == "em" else token.content


def help_on(node: Node) -> Markup | None:
    schema = schema_of(node)
    return tag("p", summary(schema.doc), cls="os-dim") if schema and schema.doc else None


def attributes(node: Node, live: bool) -> Markup | None:
    """Those that the node has, and dimmed those that it leaves at their defaults."""
    schema = schema_of(node)
    known = schema.attributes if schema else {}
    given = {text(attribute.name): attribute for attribute in node.proto.attribute}
    defaults = {name: spec.default_value for name, spec in known.items() if spec.default_value.type}
    rows = []
    for name in given | defaults:
        head = tag("th", name, title=summary(known[name].description) if name in known else None)
        cell = _cell(node, name, given[name] if name in given else defaults[name], live)
        rows.append(tag("tr", head, tag("td", cell), cls=None if name in given else "os-dim"))
    remark = reach.beforehand(node.graph) if live else ""
    table = tag("table", rows, cls="os-attributes")
    return join(table, remark and tag("p", remark, cls="os-dim")) if rows else None


def _cell(node: Node, name: str, attribute: AttributeProto, live: bool) -> str:
    """A page that leaves the kernel gets no numbers that could be weights."""
    kind: str = AttributeProto.AttributeType.Name(attribute.type)
    may_be_weights = kind == "FLOATS" or node.is_constant
    is_short = kind in _EDITABLE and len(attribute.ints) + len(attribute.floats) <= _MOST_EDITED
    if is_short and live:
        command, written = {"do": "set_attribute", "node": node.id, "name": name}, _written(name, attribute)
        return tag(
            "input", value=written, data_do=command, aria_label=name, title=HOW_TO_EDIT, spellcheck="false"
        )
    if is_short and not may_be_weights:
        return words.shorten(_written(name, attribute), 80)
    if live and (items := attribute.strings or attribute.ints or attribute.floats):
        first = [_item(item) for item in items[:_MOST_LISTED]]
        return ", ".join(first) + (f", … ({len(items):,} in all)" if len(items) > _MOST_LISTED else "")
    return kind.lower()


def _item(item: Any) -> str:
    return words.shorten(text(item), 24) if isinstance(item, bytes) else words.number(item)


def _written(name: str, attribute: AttributeProto) -> str:
    if attribute.type == AttributeProto.STRING:
        return text(attribute.s)
    if attribute.type == AttributeProto.FLOAT:
        return words.number(attribute.f)
    if attribute.type == AttributeProto.INT:
        return TYPE_NAMES.get(attribute.i, str(attribute.i)) if name in TYPE_ATTRIBUTES else str(attribute.i)
    return words.brackets(map(words.number, [*attribute.ints, *attribute.floats]))
