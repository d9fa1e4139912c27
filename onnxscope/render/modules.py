"""Group a graph's nodes into a tree of modules.

Grouping by name alone makes cycles, because a module may run, be left, and run again. So only unbroken runs
are grouped, in the file's order or in one that keeps each computation together, whichever breaks modules up
less.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field

from onnxscope.model.graph import Graph, Node
from onnxscope.model.source import scope

_MOST_CHILDREN, _PARTS, _LOOSE = 24, 8, 3


@dataclass(eq=False, repr=False)
class Module:
    name: str  # empty for a stretch of nodes that share no scope
    nodes: list[Node]
    children: list[Module | Node] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"g{self.nodes[0].id}_{len(self.nodes)}"

    @property
    def operators(self) -> str:
        return ", ".join(op for op, _ in Counter(node.op for node in self.nodes).most_common(3))


def tree(graph: Graph, shown: list[Node]) -> Module:
    own = {node: scope(node)[:32] for node in shown}
    options = [(order, _inherited(order, own)) for order in (_coherent(graph, set(shown)), shown)]
    order, scopes = min(
        options,
        key=lambda option: sum(option[1][a] != option[1][b] for a, b in itertools.pairwise(option[0])),
    )
    return _Grouping(graph, order, scopes).module(order, 0, named_from=None)


def _inherited(order: list[Node], own: dict[Node, tuple[str, ...]]) -> dict[Node, tuple[str, ...]]:
    """A node that says nothing of its scope, such as `Add_57`, belongs where the one before it does."""
    scopes = dict(own)
    for before, node in itertools.pairwise(order):
        if "/" not in node.name and not node.proto.metadata_props:
            scopes[node] = scopes[before]
    return scopes


def _coherent(graph: Graph, shown: set[Node]) -> list[Node]:
    """Depth first from the results, the longest way first: a side branch comes right before its reader."""
    depth: dict[Node, int] = {}
    before: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        before[node] = [graph.producers[name] for name in node.reads if name in graph.producers]
        depth[node] = 1 + max((depth[producer] for producer in before[node]), default=0)
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(node, False) for node in sorted(graph.nodes, key=depth.__getitem__)]
    while pending:
        node, ready = pending.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((p, False) for p in sorted(before[node], key=depth.__getitem__))]
    return [node for node in order if node in shown]


class _Grouping:
    def __init__(self, graph: Graph, order: list[Node], scopes: dict[Node, tuple[str, ...]]) -> None:
        self.scopes = scopes
        place = {node: at for at, node in enumerate(order)}
        changes = [0] * (len(order) + 1)
        for node, at in place.items():
            readers = [place[r] for name in node.outputs for r in graph.consumers.get(name, ()) if r in place]
            changes[at] += 1
            changes[max(readers, default=at)] -= 1
        self.crossing = dict(
            zip(order, itertools.accumulate(changes), strict=False)
        )  # edges that pass each node

    def module(self, nodes: list[Node], depth: int, named_from: int | None) -> Module:
        levels = zip(*{self.scopes[node] for node in nodes}, strict=False)
        shared = [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels)]
        depth = max(depth, len(shared))
        children: list[Module | Node] = []
        for key, run in itertools.groupby(nodes, lambda node: self.scopes[node][depth : depth + 1]):
            members = list(run)
            children += [self.module(members, depth + 1, depth)] if key and len(members) > 1 else members
        name = "/".join(shared)
        return Module("" if named_from is None else name, nodes, self._bundled(self._tidied(children), name))

    def _tidied(self, children: list[Module | Node]) -> list[Module | Node]:
        """In a long list, gather the loose nodes between modules, so that the modules stay in sight."""
        if len(children) <= _PARTS or not any(isinstance(child, Module) for child in children):
            return children
        tidy: list[Module | Node] = []
        for _, group in itertools.groupby(children, type):
            run = list(group)
            loose = [child for child in run if isinstance(child, Node)]
            tidy += [Module("", loose, self._bundled(run, ""))] if len(loose) >= _LOOSE else run
        return tidy

    def _bundled(self, children: list[Module | Node], name: str) -> list[Module | Node]:
        """Cut a long list into a few parts, where the fewest edges cross."""
        if len(children) <= _MOST_CHILDREN:
            return children
        if layers := _layers(children, name):
            return [Module(title, _nodes(part), self._bundled(part, title)) for title, part in layers]
        members = [_nodes([child]) for child in children]
        parts = min(_PARTS, len(children) // 8)
        step, cuts = len(children) / parts, [0]
        for part in range(1, parts):
            near = range(int((part - 0.35) * step), int((part + 0.35) * step))
            cuts.append(1 + min(near, key=lambda at: (self.crossing[members[at][-1]], abs(at - part * step))))
        return [
            Module(
                _part_name(children[start:end], name, at + 1, parts),
                _nodes(children[start:end]),
                self._bundled(children[start:end], name),
            )
            for at, (start, end) in enumerate(itertools.pairwise([*cuts, len(children)]))
        ]


def _nodes(children: list[Module | Node]) -> list[Node]:
    return [node for child in children for node in (child.nodes if isinstance(child, Module) else [child])]


def _layers(children: list[Module | Node], name: str) -> list[tuple[str, list[Module | Node]]]:
    """Group lists that run side by side, such as `attn_layers.0, ffn_layers.0, attn_layers.1`, by number."""
    parts: dict[int, list[Module | Node]] = {0: []}
    number = 0
    for child in children:
        found = isinstance(child, Module) and re.search(r"layers?\w*[./](\d{1,6})$", child.name)
        if found and int(found[1]) < number:
            return []
        number = int(found[1]) if found else number
        parts.setdefault(number, []).append(child)
    if not 1 < len(parts) <= _MOST_CHILDREN or min(map(len, parts.values())) < 2:
        return []
    return [(f"{name} layer {number}".strip(), part) for number, part in parts.items()]


def _part_name(children: list[Module | Node], name: str, number: int, parts: int) -> str:
    """By the modules in it, or else by its place in the module that was cut."""
    return _span(children) or (name and f"{name} part {number} of {parts}")


def _span(children: list[Module | Node]) -> str:
    """Such as `layer.0 … layer.5`."""
    names = [child.name for child in children if isinstance(child, Module) and child.name]
    if len(set(names)) < 2:
        return names[0] + " …" if names else ""
    return f"{names[0].partition(' …')[0]} … {names[-1].rpartition('/')[2].rpartition('… ')[2]}"
