"""Find nodes by name, operator or shape."""

import re

from onnxscope import words
from onnxscope.model.graph import Node
from onnxscope.render.index import Index
from onnxscope.render.markup import Markup, join, tag

_MOST = 30


def matches(index: Index, query: str, position: int) -> list[Node]:
    """Every word must match. A word of numbers, such as `1x2x0` or `[0,4]`, matches neighbouring axes too."""
    terms = re.sub(r"\s*,\s*", ",", query.lower()).split()

    def has(node: Node, term: str) -> bool:
        sizes = (
            re.split(r"[x×,]", term.strip("[]()"))
            if re.fullmatch(r"[\[(]?\d+([x×,]\d+)*[\])]?", term)
            else None
        )
        if sizes is None:
            return any(term in name.lower() for name in (node.name, node.op, *node.outputs))
        step = index.step(node, position)
        return any(
            f",{','.join(sizes)}," in f",{','.join(map(str, v.shape))},"
            for v in (step.outputs if step else ())
        )

    found = [
        node
        for node in index.trace.model.nodes
        if not node.is_constant and all(has(node, term) for term in terms)
    ]
    return (
        sorted(found, key=lambda node: query.lower() not in (node.name.lower(), node.op.lower()))
        if terms
        else []
    )


def results(index: Index, query: str, position: int) -> Markup:
    found, rows = matches(index, query, position), []
    for node in found[:_MOST]:
        step = index.step(node, position)
        shape = words.brackets(step.outputs[0].shape) if step and step.outputs else ""
        content = tag("b", node.op), " ", words.shorten(node.name, 44), " ", tag("code", shape)
        rows.append(tag("button", content, type="button", data_do={"do": "reveal", "node": node.id}))
    more = "" if found else "No node matches"
    if len(found) > _MOST:
        more = f"{len(found) - _MOST:,} more: add a word"
    return join([rows, more and tag("p", more, cls="os-dim")]) if query.strip() else Markup()
