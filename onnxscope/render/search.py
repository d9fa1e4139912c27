"""Find nodes, inputs and weights: by name, operator or shape, or one edge away from another."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.base import words
from onnxscope.model.graph import Graph, Node
from onnxscope.model.source import scope
from onnxscope.render.index import Index
from onnxscope.render.markup import Markup, join, tag
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import producer

_MOST = 30
_SHAPE = re.compile(r"[\[(]?\d+([x×,]\d+)*[\])]?")
# One run of a node; a node at the cursor, or one that has not run; or an input of a graph.
Target = Step | Node | tuple[str, Graph]


@dataclass(frozen=True)
class Match:
    """A node, or an input or a weight of a graph. Only a node has `node`."""

    kind: str  # the operator, `input` or `weight`
    name: str
    graph: Graph
    node: Node | None = None


def matches(index: Index, query: str, position: int) -> list[Match]:
    """What has every word of the query, the best first.

    A number must be whole in a name, so that `layer 3` is not layer 13. Numbers such as `1x2x0` or `[0,4]`
    match neighbouring axes too.
    """
    terms = re.sub(r"\s*,\s*", ",", query.lower()).split()
    if not terms:
        return []
    in_names = [
        re.compile(rf"(?<!\d){term}(?!\d)" if term.isdecimal() else re.escape(term)) for term in terms
    ]
    ranked = []
    for match in _candidates(index):
        names = _names(match)
        unnamed = [term for term, pattern in zip(terms, in_names, strict=True) if not pattern.search(names)]
        if all(_SHAPE.fullmatch(term) and _has_axes(index, match, term, position) for term in unnamed):
            ranked.append((_rank(match, names, terms, len(unnamed)), match))
    return [match for _, match in sorted(ranked, key=lambda pair: pair[0])]


def _candidates(index: Index) -> Iterator[Match]:
    model = index.trace.model
    for declared in model.graph.inputs:
        if declared.name not in model.graph.initializers:
            yield Match("input", declared.name, model.graph)
    for node in model.nodes:
        if not node.is_constant:
            yield Match(node.op, node.name, node.graph, node)
    for graph in (model.graph, *(body for node in model.nodes for body in node.bodies.values())):
        for name in graph.initializers:
            yield Match("weight", name, graph)


def _names(match: Match) -> str:
    """All that it is called, a name a line."""
    names = [match.name, match.kind]
    if match.node:
        names += ["/".join(scope(match.node)), *match.node.outputs]
    return "\n".join(names).lower()


def _rank(match: Match, names: str, terms: list[str], by_shape: int) -> tuple[int, ...]:
    """The lower the better: the very name, words that stand together as typed, no shapes, the operator."""
    together = sum(
        bool(re.search(rf"{re.escape(first)}s?[^a-z\d\n]*{re.escape(second)}(?!\d)", names))
        for first, second in itertools.pairwise(terms)
    )
    return " ".join(terms) != match.name.lower(), -together, by_shape, match.kind.lower() not in terms


def _shapes(index: Index, match: Match, position: int) -> list[tuple[int, ...]]:
    """The shapes of a node's results, or the shape of an input or a weight, as far as they are known."""
    if match.node:
        step = index.step(match.node, position)
        return [tuple(value.shape) for value in step.outputs] if step else []
    if value := index.value(match.name, match.graph, position):
        return [tuple(value.shape)]
    stored = match.graph.initializers.get(match.name)
    return [] if stored is None else [tuple(stored.dims)]


def _has_axes(index: Index, match: Match, term: str, position: int) -> bool:
    wanted = ",".join(re.findall(r"\d+", term))
    return any(f",{wanted}," in f",{','.join(map(str, shape))}," for shape in _shapes(index, match, position))


def results(index: Index, query: str, position: int) -> Markup:
    """The list under the search field."""
    if not query.strip():
        return Markup()
    found, rows = matches(index, query, position), []
    for match in found[:_MOST]:
        shape = next(map(words.brackets, _shapes(index, match, position)), "")
        content = tag("b", match.kind), " ", words.shorten(match.name, 56), " ", tag("code", shape)
        rows.append(tag("button", content, type="button", data_do=_command(match)))
    more = "" if found else "No node, input or weight matches"
    if len(found) > _MOST:
        more = f"{len(found) - _MOST:,} more: add a word"
    return join(rows, more and tag("p", more, cls="os-dim"))


def _command(match: Match) -> dict[str, object]:
    if match.node:
        return {"do": "reveal", "node": match.node.id}
    owner = match.graph.owner
    return {"do": "reveal_value", "name": match.name, "owner": owner and owner.id, "body": match.graph.key}


def source_of(name: str, graph: Graph, value: Value | None) -> Target | None:
    """None for a weight."""
    while name in graph.captures and graph.owner:
        graph = graph.owner.graph
    if node := graph.producers.get(name):
        step = value and producer(value)
        return step if step and step.spec is node else node
    return None if name in graph.initializers else (name, graph)


def readers_of(index: Index, name: str, graph: Graph, value: Value | None) -> list[Target]:
    """The nodes that read a value, also inside bodies. A body's result goes on to its If, Loop or call."""
    found: list[Target] = []
    for node in graph.consumers.get(name, ()):
        if name in node.inputs:
            found.append(_reading_step(index, node, value) or node)
        for body in node.bodies.values():
            found += readers_of(index, name, body, value) if name in body.captures else []
    if graph.owner and any(output.name == name for output in graph.outputs):
        found.append(graph.owner)
    return found


def _reading_step(index: Index, node: Node, value: Value | None) -> Step | None:
    """The run of a node that got this very value, so that a walk stays in its iteration."""
    if value is None or value.frame.graph is not node.graph:
        return None
    steps = index.steps.get(node, [])
    at = bisect_left(steps, max(value.at, value.frame.start), key=lambda step: step.index)
    return next((step for step in steps[at : at + 2] if value in step.operands), None)


def sources(index: Index, target: Target, position: int) -> list[Target | None]:
    """One for each operand. An input of a body has one: the node that passes it in."""
    if isinstance(target, tuple):
        return [target[1].owner]
    node, step = node_and_step(index, target, position)
    operands = [*(step.operands if step else ()), *[None] * len(node.inputs)]
    return [
        source_of(name, node.graph, value) if name else None
        for name, value in zip(node.inputs, operands, strict=False)
    ]


def readers(index: Index, target: Target, position: int) -> list[list[Target]]:
    """A list for each result."""
    if isinstance(target, tuple):
        return [readers_of(index, *target, index.value(*target, position))]
    node, step = node_and_step(index, target, position)
    results = [*(step.results if step else ()), *[None] * len(node.outputs)]
    return [
        readers_of(index, name, node.graph, value) if name else []
        for name, value in zip(node.outputs, results, strict=False)
    ]


def node_and_step(index: Index, target: Step | Node, position: int) -> tuple[Node, Step | None]:
    return (target.spec, target) if isinstance(target, Step) else (target, index.step(target, position))


def place_of(target: Target) -> Node | tuple[str, Graph]:
    """Which box it is, whichever run of it."""
    return target.spec if isinstance(target, Step) else target
