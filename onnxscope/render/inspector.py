"""One node, its operands, results and attributes, and the list of variables, as HTML."""

import math
import re
from typing import Any

from onnx import AttributeProto, TensorProto

from onnxscope import tensors, words
from onnxscope.diagnosis.numerics import oddities
from onnxscope.model.graph import Node, text
from onnxscope.model.source import source
from onnxscope.provenance.story import Why
from onnxscope.render.index import Index
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.trace.steps import Frame, Step, Value

_EDITABLE = (
    AttributeProto.INT,
    AttributeProto.INTS,
    AttributeProto.FLOAT,
    AttributeProto.FLOATS,
    AttributeProto.STRING,
)
PAGE = 40


def _schema(node: Node) -> Any:
    return None if node.is_call else node.schema


def _first_sentences(doc: str | None) -> str:
    sentences = re.split(r"(?<=\.)\s", " ".join((doc or "").replace("`", "").split()))
    return words.shorten(" ".join([sentences[0], *(s for s in sentences[1:2] if "://" not in s)]), 360)


def shape(value: Value, live: bool = True) -> Markup:
    """Type and shape. Each axis asks why it has its size."""
    axes = [
        button(
            str(size),
            "why",
            cls="os-axis" + " os-nought" * (size == 0),
            title=f"Why is axis {axis} {size}?",
            value=value.name,
            axis=axis,
        )
        if live
        else tag("span", size, cls="os-nought" if size == 0 else None)
        for axis, size in enumerate(value.shape)
    ]
    listed = [part for axis in axes for part in (",", axis)][1:]
    return tag(
        "code",
        tensors.type_label(value.type),
        value.content.kind in ("tensor", "sequence") and ["[", listed, "]"],
    )


def gist(index: Index, value: Value) -> str:
    """The numbers of a tiny tensor, or the range of a larger one."""
    if value.is_empty or not value.is_tensor:
        return "empty" if value.is_empty else ""
    if not value.content.large and (array := index.trace.read(value)).size <= (
        4 if array.dtype.kind == "f" else 8
    ):
        items = [_item(item) for item in array.reshape(-1).tolist()]
        return "= " + (f"[{', '.join(items)}]" if value.shape else items[0])
    if value.content.summary is None and value.content.nbytes > 2**24:
        return ""  # a large weight: not worth reading on every step
    summary = index.trace.summary(value)
    span = "" if summary.low is None or summary.high is None else f"{summary.low:.4g} to {summary.high:.4g}"
    if span and summary.low == summary.high and summary.finite:
        span = f"all {bool(summary.low) if value.dtype == bool else format(summary.low, '.4g')}"
    return ", ".join(filter(None, (span, oddities(summary))))


def _item(item: Any) -> str:
    if isinstance(item, str):
        return repr(words.shorten(item, 20))
    return str(item) if isinstance(item, bool | complex) else words.number(item)


def value_row(index: Index, role: str, name: str, value: Value | None, live: bool) -> Markup:
    if value is None:
        return tag("tr", tag("th", role), tag("td", tag("span", name, cls="os-dim"), " not made"))
    title = (
        button(
            words.shorten(name, 34), "values", cls="os-link", title=f"Show the values of {name}", value=name
        )
        if live
        else tag("span", name, cls="os-dim")
    )
    numbers = gist(index, value) if live or _may_leave(value) else ""
    facts = tag("span", shape(value, live), " ", tag("span", numbers, cls="os-gist"))
    return tag("tr", tag("th", role), tag("td", tag("div", facts, title, cls="os-port")))


def _may_leave(value: Value) -> bool:
    """Whether a report may tell of its numbers: sizes and indices, or the range of a large result."""
    if not value.is_tensor or value.is_empty:
        return True
    if math.prod(value.shape) <= 8:
        return value.content.element in (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
    return not value.is_literal


def node_panel(
    index: Index, node: Node, step: Step | None, position: int, story: Why | None, live: bool = True
) -> Markup:
    schema, written = _schema(node), source(node)
    ran = step is not None and step.index <= position
    operands, results = (step.operands, step.results) if step else ((), ())

    def rows(names: tuple[str, ...], formal: list[Any], plain: str) -> list[Markup]:
        made = []
        for slot, name in list(enumerate(names))[:24]:
            role = formal[min(slot, len(formal) - 1)].name if formal else plain
            recorded = operands if plain == "input" else results
            value = recorded[slot] if slot < len(recorded) else None
            if slot >= len(recorded) and name and plain == "input":
                value = index.value(name, node.graph, position)
            made += [value_row(index, role, name, value, live)] if name else []
        return made

    state = "has not run" if step is None else f"step {step.index}" + ("" if ran else ", ahead of the cursor")
    return join(
        [
            tag("h3", node.op, " ", tag("span", node.name, cls="os-node-name")),
            tag(
                "p",
                state,
                step and step.path and f" · in {step.title.partition(' (in ')[2][:-1]}",
                ran and step and step.seconds > 0 and f" · {step.seconds * 1000:.2g} ms",
                live
                and step
                and not _is_at(index, step, position)
                and [" ", button("Go here", "goto", cls="os-link", step=step.index)],
                cls="os-dim",
            ),
            (written.file or written.module)
            and tag(
                "p",
                tag("code", written.place),
                written.module and f" in {written.module}",
                written.code and tag("pre", written.code),
                cls="os-source",
            ),
            step and step.error and tag("p", step.error, cls="os-error"),
            story and why_panel(story, live),
            tag("table", rows(node.inputs, schema.inputs if schema else [], "input"), cls="os-ports"),
            tag(
                "table",
                rows(node.outputs, schema.outputs if schema else [], "output"),
                cls="os-ports os-results",
            ),
            _attributes(node, schema, live),
            schema and tag("p", _first_sentences(schema.doc), cls="os-dim"),
            node.proto.doc_string
            and not written.file
            and tag("p", words.shorten(text(node.proto.doc_string), 400), cls="os-dim"),
        ]
    )


def _is_at(index: Index, step: Step, position: int) -> bool:
    following = range(step.index + 1, position + 1)
    return step.index <= position and all(index.trace.steps[at].spec.is_constant for at in following)


def why_panel(story: Why, live: bool = True) -> Markup:
    entries = [
        tag(
            "li",
            button(entry.head, "reveal", cls="os-link", node=entry.step.spec.id, step=entry.step.index)
            if live and entry.step
            else entry.head,
            [tag("div", detail) for detail in entry.details],
        )
        for entry in story.entries[:12]
    ]
    return tag("section", tag("h4", story.question), tag("ul", entries), cls="os-why")


def _attribute_text(value: Any, live: bool) -> str:
    if isinstance(value, str):
        return value if live else words.shorten(value, 80)
    if isinstance(value, list):
        return words.brackets(map(words.number, value))
    return words.number(value or 0)


def _attributes(node: Node, schema: Any, live: bool) -> Markup | None:
    known = schema.attributes if schema else {}
    given = {text(attribute.name): attribute for attribute in node.proto.attribute}
    defaults = {
        name: spec.default_value
        for name, spec in known.items()
        if spec.default_value.type and name not in given
    }
    rows = []
    for name, attribute in (given | defaults).items():
        shown: Any = AttributeProto.AttributeType.Name(attribute.type).lower()
        weights = not live and (attribute.type == AttributeProto.FLOATS or node.is_constant)
        if attribute.type in _EDITABLE and len(attribute.ints) + len(attribute.floats) <= 16 and not weights:
            value = node.attribute(name) if name in given else _default(attribute)
            shown = _attribute_text(value, live)
            if live:
                command = {"do": "set_attribute", "node": node.id, "name": name}
                shown = tag(
                    "input",
                    value=shown,
                    data_do=command,
                    aria_label=name,
                    title="Edit, and press Enter to run again",
                    spellcheck="false",
                )
        elif live and (items := attribute.strings or attribute.ints or attribute.floats):
            first = [
                words.shorten(text(i), 24) if isinstance(i, bytes) else words.number(i) for i in items[:8]
            ]
            shown = ", ".join(first) + (f", … ({len(items):,} in all)" if len(items) > 8 else "")
        description = _first_sentences(known[name].description) if name in known else None
        rows.append(
            tag(
                "tr",
                tag("th", name, title=description),
                tag("td", shown),
                cls=None if name in given else "os-dim",
            )
        )
    return tag("table", rows, cls="os-attributes") if rows else None


def _default(attribute: AttributeProto) -> Any:
    values = {
        AttributeProto.INT: attribute.i,
        AttributeProto.FLOAT: attribute.f,
        AttributeProto.STRING: text(attribute.s),
    }
    return values.get(attribute.type, [*attribute.ints, *attribute.floats])


def input_panel(index: Index, name: str, value: Value | None, story: Why | None) -> Markup:
    declared = index.trace.model.feedable.get(name) if not value or value.role == "input" else None
    return join(
        [
            tag("h3", "Input ", tag("span", name, cls="os-node-name")),
            declared and tag("p", f"The model takes {declared}", cls="os-dim"),
            story and why_panel(story),
            tag("table", value_row(index, "value", name, value, True), cls="os-ports"),
        ]
    )


def variables(index: Index, frame: Frame, position: int, query: str, page: int) -> Markup:
    """The values that exist at the cursor, the latest first."""
    frames = {index.trace.root, *frame.chain}
    steps = (step for at in range(position, -1, -1) if (step := index.trace.steps[at]).frame in frames)
    made = (value for step in steps if not step.spec.is_constant for value in step.outputs)
    given = (index.value(d.name, f.graph, position) for f in frames for d in f.graph.inputs)
    rows: list[Value] = []
    for values in (made, given):
        for value in values:
            if len(rows) > (page + 1) * PAGE:
                break
            if value and value.role != "weight" and query.lower() in f"{value.name} {value.label}".lower():
                rows.append(value)
    shown = [
        value_row(index, value.step.op if value.step else "input", value.name, value, True)
        for value in rows[page * PAGE :][:PAGE]
    ]
    return join(
        [
            tag(
                "div",
                tag(
                    "input",
                    value=query,
                    placeholder="Filter, then Enter",
                    aria_label="Filter",
                    data_do={"do": "variables"},
                ),
                page > 0 and button("Later", "variables", text=query, page=page - 1),
                len(rows) > (page + 1) * PAGE and button("Earlier", "variables", text=query, page=page + 1),
                cls="os-row",
            ),
            tag("table", shown, cls="os-ports") if shown else tag("p", "No value matches."),
        ]
    )
