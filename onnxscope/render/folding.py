"""The scenes of the Modules and All views: a tree of modules, and which of its boxes and edges are shown.

Grouping by name alone makes cycles, because a module may run, be left, and run again. So only unbroken runs
are grouped, in the file's order or in one that keeps each computation together, whichever breaks modules up
less.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field

from onnxscope.base import words
from onnxscope.model.graph import Graph, Node
from onnxscope.model.source import scope
from onnxscope.render.layout import Box, Edge, Scene

_MOST_CHILDREN, _PARTS, _LOOSE = 24, 8, 3
BUDGET = 36  # boxes that a graph opens with
_MEASURING = {"Shape", "Size"}
_CHEAP = set(
    """Add Cast Ceil Concat ConstantOfShape Div Equal Floor Gather Identity Max Min Mod Mul Neg ReduceProd
    Reshape Slice Split Sqrt Squeeze Sub Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
# The first operand from which an operator takes sizes, bounds or axes instead of data.
_SIZES_FROM = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    ("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"), 1
)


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
    return _Grouping(order, scopes).module(order, 0, named_from=None)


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
    makers: dict[str, Node] = {}  # the latest so far, which matters in a broken graph
    for node in graph.nodes:
        before[node] = [makers[name] for name in node.reads if name in makers]
        makers |= dict.fromkeys(node.outputs, node)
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
    def __init__(self, order: list[Node], scopes: dict[Node, tuple[str, ...]]) -> None:
        self.scopes = scopes
        place = {node: at for at, node in enumerate(order)}
        changes = [0] * (len(order) + 1)
        for node, at in place.items():
            readers = [place[reader] for reader, _ in _uses(node) if reader in place]
            changes[at] += 1
            changes[max(readers, default=at)] -= 1
        passing = itertools.accumulate(changes)  # edges that pass each node
        self.crossing = dict(zip(order, passing, strict=False))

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
        modules: list[Module | Node] = []
        for number, (start, end) in enumerate(itertools.pairwise([*cuts, len(children)]), 1):
            inside = children[start:end]
            # It is named by the modules in it, or else by its place in the module that was cut.
            title = _span(inside) or (name and f"{name} part {number} of {parts}")
            modules.append(Module(title, _nodes(inside), self._bundled(inside, name)))
        return modules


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


def _span(children: list[Module | Node]) -> str:
    """Such as `layer.0 … layer.5`."""
    names = [child.name for child in children if isinstance(child, Module) and child.name]
    if len(set(names)) < 2:
        return names[0] + " …" if names else ""
    return f"{names[0].partition(' …')[0]} … {names[-1].rpartition('/')[2].rpartition('… ')[2]}"


@dataclass
class Folds:
    """What is unfolded. It lasts while scenes are made again."""

    body_of: Callable[[Node], Graph]  # which of its bodies a node shows
    opened: set[str] = field(default_factory=set)  # ids of boxes
    wanted: set[Node] = field(default_factory=set)  # shown even if they are shape arithmetic
    _trees: dict[Graph, Module] = field(default_factory=dict)

    def tree(self, graph: Graph) -> Module:
        if graph not in self._trees:
            away = auxiliary(graph, self.wanted)
            self._trees[graph] = root = tree(graph, [node for node in graph.nodes if node not in away])
            self._open_to_budget(root)
        return self._trees[graph]

    def want(self, nodes: Iterable[Node]) -> None:
        for node in set(nodes) - self.wanted:
            self.wanted.add(node)
            if node.graph in self._trees and node not in self._trees[node.graph].nodes:
                del self._trees[node.graph]

    def _open_to_budget(self, root: Module) -> None:
        boxes, closed = len(root.children), [child for child in root.children if isinstance(child, Module)]
        everything = len(root.nodes) <= BUDGET
        while closed:
            module = max(closed, key=lambda module: len(module.nodes))
            closed.remove(module)
            if not everything and (
                boxes + len(module.children) - 1 > BUDGET or len(module.nodes) * BUDGET < len(root.nodes)
            ):
                return
            loose = sum(isinstance(child, Node) for child in module.children)
            if not everything and boxes >= BUDGET // 3 and loose > len(module.children) / 2:
                continue  # raw nodes would crowd out the modules beside it
            boxes += len(module.children) - 1
            self.opened.add(module.id)
            closed += [child for child in module.children if isinstance(child, Module)]

    def around(self, node: Node) -> list[Module]:
        """The modules that hold a node, outermost first."""
        found, module = [], self.tree(node.graph)
        while inner := next((c for c in module.children if isinstance(c, Module) and node in c.nodes), None):
            found.append(module := inner)
        return found

    def units(self, graph: Graph) -> list[Module | Node]:
        found, pending = [], self.tree(graph).children[::-1]
        while pending:
            unit = pending.pop()
            if isinstance(unit, Module) and unit.id in self.opened:
                pending += unit.children[::-1]
            else:
                found.append(unit)
        return found


def scene_of(graph: Graph, folds: Folds, everything: bool) -> Scene:
    returned = {declared.name for declared in graph.outputs}
    units = (
        [n for n in graph.nodes if not n.is_constant or n in folds.wanted or returned & {*n.outputs}]
        if everything
        else folds.units(graph)
    )
    boxes = [_box(unit, graph, folds, everything) for unit in units]
    box_of = {node: box for box in boxes for node in box.nodes}
    for node in auxiliary(graph) if everything else ():
        if node in box_of:
            box_of[node].weight = -0.01  # so that no way round through the shapes outweighs the data's own
    inputs = _input_boxes(graph)
    edges = _edges(graph, box_of, inputs)
    used = {edge.source for edge in edges}
    for box in boxes:
        members, leaving = set(box.nodes), []
        for name in (name for node in box.nodes[::-1] for name in node.outputs if name):
            readers = (reader for reader in graph.consumers.get(name, ()) if reader in box_of)
            if box.kind == "node" or name in returned or not members.issuperset(readers):
                leaving.append(name)
        box.shows = leaving or [name for name in box.nodes[-1].outputs if name]
    _host(graph, box_of, boxes)
    return Scene([*(box for box in inputs.values() if box in used or not graph.owner), *boxes], edges)


def _input_boxes(graph: Graph) -> dict[str, Box]:
    prefix = f"{graph.owner.id}_" if graph.owner else ""
    given = [d.name for d in graph.inputs if d.name not in graph.initializers] + list(graph.captures)
    boxes = {}
    for at, name in enumerate(given):
        if not _is_literal(name, graph):
            subtitle = "from outside" if name in graph.captures else "input"
            boxes[name] = Box(f"i{prefix}{at}", "input", name, subtitle, graph, shows=[name])
    return boxes


def _is_literal(name: str, graph: Graph) -> bool:
    """Whether a body reads a constant of a graph around it."""
    while name in graph.captures and graph.owner:
        graph = graph.owner.graph
    return name in graph.initializers or (name in graph.producers and graph.producers[name].is_constant)


def _box(unit: Module | Node, graph: Graph, folds: Folds, everything: bool) -> Box:
    if isinstance(unit, Module):
        size = words.count(len(unit.nodes), "node")
        title, subtitle = (unit.name, f"{size}: {unit.operators}") if unit.name else (unit.operators, size)
        return Box(unit.id, "group", title, subtitle, graph, unit.nodes, weight=len(unit.nodes))
    box = Box(f"n{unit.id}", "node", unit.op, unit.name, graph, [unit])
    if unit.bodies and box.id in folds.opened:
        box.body = folds.body_of(unit)
        box.inner = scene_of(box.body, folds, everything)
    return box


def _edges(graph: Graph, box_of: dict[Node, Box], inputs: dict[str, Box]) -> list[Edge]:
    """Data that passes through hidden nodes keeps its edge. A size that is read off a tensor has none."""
    origins: dict[str, list[tuple[Box, bool]]] = {name: [(box, False)] for name, box in inputs.items()}
    edges: dict[tuple[Box, Box], Edge] = {}
    for node in graph.nodes:
        arriving = [origin for name in node.reads for origin in origins.get(name, ())]
        if box := box_of.get(node):
            for source, indirect in arriving:
                if source is not box:
                    edges.setdefault((source, box), Edge(source, box, indirect)).indirect &= indirect
            leaving = [(box, False)]
        elif is_measuring(node):
            leaving = []
        else:
            leaving = list(dict.fromkeys((source, True) for source, _ in arriving))[:4]
        origins.update(dict.fromkeys(filter(None, node.outputs), leaving))
    return list(edges.values())


def _host(graph: Graph, box_of: dict[Node, Box], boxes: list[Box]) -> None:
    """Put each hidden node inside the box that reads it first."""
    hosts = dict(box_of)
    for node in reversed(graph.nodes):
        if node not in hosts and boxes:
            hosts[node] = next((hosts[reader] for reader, _ in _uses(node)), boxes[-1])
            hosts[node].hidden.append(node)


def is_measuring(node: Node) -> bool:
    return node.op in _MEASURING


def auxiliary(graph: Graph, wanted: Set[Node] = frozenset()) -> set[Node]:
    """The nodes that need no box.

    Where a size turns into data, as when positions pick rows of a table, the node that hands it over keeps
    its box. Otherwise its reader would seem to get another value than it does.
    """
    preparing = _preparing(graph)
    found = preparing - wanted
    varying: set[str] = set()
    handing_over = set()
    for node in graph.nodes:
        if node not in found or is_measuring(node) or not varying.isdisjoint(node.inputs):
            varying.update(filter(None, node.outputs))
            if not all(reader in preparing or _as_size(reader, name, found) for reader, name in _uses(node)):
                handing_over.add(node)
    return found - handing_over


def _uses(node: Node) -> list[tuple[Node, str]]:
    return [(reader, name) for name in node.outputs for reader in node.graph.consumers.get(name, ())]


def _preparing(graph: Graph) -> set[Node]:
    """Constants, what is computed from constants and shapes alone, and what is only ever used as a size."""
    returned = {declared.name for declared in graph.outputs}
    quiet = set(graph.initializers) | {""}
    found = set()
    for node in graph.nodes:
        prepares = node.op in _CHEAP - {"ConstantOfShape"} or node.op == "DequantizeLinear"
        if node.is_constant or is_measuring(node) or (prepares and quiet.issuperset(node.inputs)):
            quiet.update(node.outputs)
            found.add(node)
    for node in reversed(graph.nodes):
        if not returned.isdisjoint(node.outputs):
            found.discard(node)
        elif node.op in _CHEAP and node not in found:
            uses = _uses(node)
            if uses and all(_as_size(reader, name, found) for reader, name in uses):
                found.add(node)
    return found


def _as_size(reader: Node, name: str, found: set[Node]) -> bool:
    if reader in found:
        return not is_measuring(reader)
    return reader.op in _SIZES_FROM and name not in reader.inputs[: _SIZES_FROM[reader.op]]
