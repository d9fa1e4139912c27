"""One node with its operands and results, and the list of variables, as HTML."""

import itertools
import math
import re
from typing import Any

from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.diagnosis.numerics import oddities
from onnxscope.model.graph import Graph, Node, text
from onnxscope.model.source import source
from onnxscope.provenance.story import Why
from onnxscope.render import operators, search
from onnxscope.render.index import Index
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.notices import hint
from onnxscope.render.operators import attributes
from onnxscope.render.pairs import Pairs
from onnxscope.render.search import Target
from onnxscope.trace.steps import Frame, Step, Value

PAGE = 40
_MOST_PORTS, _MOST_READERS = 24, 12
UNFUSED = "Each node is timed by itself. A whole run fuses nodes, and is usually faster than their sum."


def shape(value: Value, live: bool = True) -> Markup:
    """Type and shape. Each axis asks why it has its size."""
    axes = [_axis(value, axis, size, live) for axis, size in enumerate(value.shape)]
    listed = [part for axis in axes for part in (",", axis)][1:]
    has_shape = value.content.kind in ("tensor", "sequence")
    return tag("code", tensors.type_label(value.type), has_shape and ["[", listed, "]"])


def _axis(value: Value, axis: int, size: int, live: bool) -> Markup:
    if not live:
        return tag("span", size, cls="os-nought" if size == 0 else None)
    cls = "os-axis" + " os-nought" * (size == 0)
    return button(str(size), "why", cls, f"Why is axis {axis} {size}?", value=value.name, axis=axis)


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
    span = "" if summary.low is None or summary.high is None else words.span(summary.low, summary.high)
    if summary.low is not None and summary.low == summary.high and summary.finite:
        span = f"all {bool(summary.low) if value.dtype == bool else words.number(summary.low)}"
    return ", ".join(filter(None, (span, oddities(summary))))


def unbroken(gist: str) -> Markup:
    """A line may end after a comma, and not in the middle of 1e-06."""
    parts = [[" ", tag("span", part)] for part in re.split("(?<=,) ", gist)]
    return tag("span", parts[0][1], parts[1:], cls="os-gist")


def _item(item: Any) -> str:
    if isinstance(item, str):
        return repr(words.shorten(item, 20))
    return str(item) if isinstance(item, bool | complex) else words.number(item)


def value_row(
    index: Index, role: str, name: str, value: Value | None, live: bool, links: Any = None, last: Any = None
) -> Markup:
    """`links` lead to the value's producer or its readers. `last` is a further cell."""
    head = tag("th", role, title=role)
    if value is None:
        unmade = [tag("span", name, cls="os-dim"), " not made"]
        return tag("tr", head, tag("td", unmade, links and tag("div", links, cls="os-ways")))
    if live:
        title = button(words.shorten(name, 34), "values", "os-link", f"Show the values of {name}", value=name)
    else:
        title = tag("span", name, cls="os-dim")
    numbers = gist(index, value) if live or _may_leave(value) else ""
    facts = tag("span", shape(value, live), " ", unbroken(numbers))
    if links:
        return tag("tr", head, tag("td", facts, tag("div", links, title, cls="os-port os-ways")))
    return tag("tr", head, tag("td", tag("div", facts, title, cls="os-port")), last)


def _may_leave(value: Value) -> bool:
    """Whether a report may tell of its numbers: sizes and indices, or the range of a large result."""
    if not value.is_tensor or value.is_empty:
        return True
    if math.prod(value.shape) <= 8:
        return value.content.element in (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
    return not value.is_literal


def node_panel(
    index: Index,
    node: Node,
    step: Step | None,
    position: int,
    story: Why | None,
    live: bool = True,
    pairs: Pairs | None = None,
) -> Markup:
    written = source(node)
    where = [tag("code", written.place), written.module and f" in {written.module}"]
    code = written.code and tag("pre", written.code)
    doc = "" if written.file else words.shorten(text(node.proto.doc_string), 400)
    return join(
        tag("h3", node.op, " ", tag("span", node.name, cls="os-node-name")),
        _when(index, step, position, live),
        (written.file or written.module) and tag("p", where, code, cls="os-source"),
        step and step.error and tag("p", step.error, cls="os-error"),
        pairs and pairs.on_results(step, live),
        story and why_panel(story, live),
        tag("table", _operands(index, node, step, position, live), cls="os-ports"),
        tag("table", _results(index, node, step, position, live), cls="os-ports os-results"),
        attributes(node, live),
        operators.help_on(node),
        doc and hint(doc),
    )


def _when(index: Index, step: Step | None, position: int, live: bool) -> Markup:
    if step is None:
        return hint("has not run")
    has_run = step.index <= position
    time = tag("span", f" · {words.milliseconds(step.seconds)}, unfused", title=UNFUSED)
    go = button("Go here", "goto", cls="os-link", step=step.index)
    return tag(
        "p",
        tag("span", f"step {step.index}", title=f"In Python, this is dbg.trace.steps[{step.index}]"),
        not has_run and ", ahead of the cursor",
        step.path and f" · in {step.title.partition(' (in ')[2][:-1]}",
        has_run and step.seconds > 0 and time,
        live and not _is_at(index, step, position) and [" ", go],
        cls="os-dim",
    )


def _operands(index: Index, node: Node, step: Step | None, position: int, live: bool) -> list[Markup]:
    recorded, roles = step.operands if step else (), operators.operand_roles(node)
    sources = search.sources(index, step or node, position) if live else []
    rows = []
    for slot, name in list(enumerate(node.inputs))[:_MOST_PORTS]:
        if name:
            value = recorded[slot] if slot < len(recorded) else index.value(name, node.graph, position)
            link = live and _source(sources[slot], slot)
            rows.append(value_row(index, roles[slot], name, value, live, link))
    return rows


def _results(index: Index, node: Node, step: Step | None, position: int, live: bool) -> list[Markup]:
    recorded, roles = step.results if step else (), operators.result_roles(node)
    readers = search.readers(index, step or node, position) if live else []
    rows = []
    for slot, name in list(enumerate(node.outputs))[:_MOST_PORTS]:
        if name:
            value = recorded[slot] if slot < len(recorded) else None
            links = live and _readers(readers[slot], slot, _is_output(index, name, node.graph))
            rows.append(value_row(index, roles[slot], name, value, live, links))
    return rows


def _is_output(index: Index, name: str, graph: Graph) -> bool:
    return graph is index.trace.model.graph and any(output.name == name for output in graph.outputs)


def _source(target: Target | None, slot: int) -> Markup:
    if target is None:
        return tag("span", "a weight", cls="os-dim")
    return button(f"↑ {_called(target)}", "producer", "os-link", "Go to what made it (↑)", slot=slot)


def _readers(targets: list[Target], slot: int, is_output: bool) -> list[Any]:
    links = [
        button(f"↓ {_called(target)}", "consumer", "os-link", "Go to this reader (↓)", slot=slot, at=at)
        for at, target in enumerate(targets[:_MOST_READERS])
    ]
    unlisted = len(targets) - len(links)
    remarks = [f"and {unlisted:,} more: press ↓, then s"] if unlisted else []
    remarks += ["an output of the model"] if is_output else []
    if not (links or remarks):
        remarks = ["nothing reads it"]
    return [*links, *(tag("span", remark, cls="os-dim") for remark in remarks)]


def _called(target: Target) -> str:
    place = search.place_of(target)
    if isinstance(place, tuple):
        return f"the input {words.shorten(place[0], 28)}"
    return f"{place.op} {words.shorten(place.name, 22)}"


def with_history(panel: Markup, can_go_back: bool, can_go_forward: bool) -> Markup:
    """Add the buttons that go through the selections. There are none before the second."""
    if not (can_go_back or can_go_forward):
        return panel
    steps = (
        ("‹", "backward", "Back to the selection before ([)", can_go_back),
        ("›", "forward", "Forward again (])", can_go_forward),
    )
    buttons = [
        button(sign, do, title=title, attributes={"aria_label": title, "disabled": not enabled})
        for sign, do, title, enabled in steps
    ]
    return join(tag("span", buttons, cls="os-set os-history"), panel)


def _is_at(index: Index, step: Step, position: int) -> bool:
    following = range(step.index + 1, position + 1)
    return step.index <= position and all(index.trace.steps[at].spec.is_constant for at in following)


def why_panel(story: Why, live: bool = True) -> Markup:
    entries = []
    for entry in story.entries[:12]:
        head = entry.head
        if live and entry.step:
            head = button(head, "reveal", cls="os-link", node=entry.step.spec.id, step=entry.step.index)
        entries.append(tag("li", head, [tag("div", detail) for detail in entry.details]))
    formula = bool(story.formula) and tag("li", story.formula)
    return tag("section", tag("h4", story.question), tag("ul", entries, formula), cls="os-why")


def input_panel(index: Index, name: str, graph: Graph, position: int, story: Why | None) -> Markup:
    value, owner = index.value(name, graph, position), graph.owner
    declared = None if owner else index.trace.model.feedable.get(name)
    (readers,) = search.readers(index, (name, graph), position)
    links = [owner and _source(owner, 0), *_readers(readers, 0, _is_output(index, name, graph))]
    return join(
        tag("h3", "Input ", tag("span", name, cls="os-node-name")),
        declared and hint(f"The model takes {declared}"),
        story and why_panel(story),
        tag("table", value_row(index, "value", name, value, True, links), cls="os-ports"),
    )


def variables(index: Index, frame: Frame, position: int, query: str, page: int) -> Markup:
    """The values that exist at the cursor, the latest first."""
    frames = [index.trace.root, *frame.chain]
    steps = (step for at in range(position, -1, -1) if (step := index.trace.steps[at]).frame in frames)
    made = (value for step in steps if not step.spec.is_constant for value in step.outputs)
    given = (index.value(d.name, f.graph, position) for f in frames for d in f.graph.inputs)
    values = (value for value in itertools.chain(made, given) if value and value.role != "weight")
    matching = (value for value in values if query.lower() in f"{value.name} {value.label}".lower())
    rows = list(itertools.islice(matching, (page + 1) * PAGE + 1))
    page = max(0, min(page, (len(rows) - 1) // PAGE))  # There are fewer once the cursor has gone back.
    shown = [_variable(index, value) for value in rows[page * PAGE :][:PAGE]]
    command = {"do": "variables"}
    field = tag("input", value=query, placeholder="Filter, then Enter", aria_label="Filter", data_do=command)
    later = page > 0 and button("Later", "variables", text=query, page=page - 1)
    earlier = len(rows) > (page + 1) * PAGE and button("Earlier", "variables", text=query, page=page + 1)
    nothing = "No value matches." if query else "There is no value yet."
    table = tag("table", shown, cls="os-ports") if shown else tag("p", nothing)
    return join(tag("div", field, later, earlier, cls="os-row"), table)


def _variable(index: Index, value: Value) -> Markup:
    spoken = {"aria_label": f"Watch {value.name}"}
    watch = button("Watch", "watch", "os-link", "Keep it in sight while you step", spoken, value=value.name)
    role, last = value.step.op if value.step else "input", tag("td", watch, cls="os-watching")
    return value_row(index, role, value.name, value, True, last=last)
