"""Arrange a model's nodes as the program that was exported: calls of functions, and visits to their lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from onnxscope.model.graph import Graph, Model, Node
from onnxscope.model.source import Site, scope, stack

Line = tuple[str, int]  # a file as the model names it, and a number
Made = tuple[Node, str]  # a node, and the name of one of its results


@dataclass(eq=False, repr=False)
class Call:
    """One call of a function. Calls of one module that follow each other from one line count as one."""

    file: str
    caller: Visit | None
    visits: list[Visit] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Visit:
    """The nodes that one line has made at one time, with those of all that it called. None is a Constant."""

    call: Call
    site: Site
    nodes: list[Node] = field(default_factory=list)

    @property
    def line(self) -> Line:
        return self.site.file, self.site.line

    @cached_property
    def ops(self) -> set[str]:
        return {node.op for node in self.nodes}

    @cached_property
    def results(self) -> list[Made]:
        """What the line has made and has not used up itself."""
        own = set(self.nodes)
        made = [(node, name) for node in self.nodes if node.graph.owner not in own for name in node.outputs]
        left = [(node, name) for node, name in made if name and not _is_used_up(node.graph, name, own)]
        return [(node, name) for node, name in left if _leaves(node.graph, name, own)] or left[-1:]


def _is_used_up(graph: Graph, name: str, own: set[Node]) -> bool:
    return any(reader in own and reader.op not in ("Shape", "Size") for reader in readers(graph, name))


def _leaves(graph: Graph, name: str, own: set[Node]) -> bool:
    return is_returned(graph, name) or not own.issuperset(readers(graph, name))


def readers(graph: Graph, name: str) -> list[Node]:
    return graph.consumers.get(name, [])


def is_returned(graph: Graph, name: str) -> bool:
    return any(output.name == name for output in graph.outputs)


class Program:
    """It is read from the file alone. In which iteration of a Loop a node runs is for the trace to say."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.order = {node: at for at, node in enumerate(_in_running_order(model.graph))}
        self.stacks = {node: sites for node in self.order if (sites := stack(node))}
        self.visits: dict[Node, list[Visit]] = {}  # those that a node belongs to, outermost first
        self.lines: dict[Line, list[Visit]] = {}
        self._arrange([node for node in self.stacks if not node.is_constant])
        for node in self.stacks.keys() - self.visits.keys():
            self._place_constant(node)

    def _arrange(self, nodes: list[Node]) -> None:
        pending: list[tuple[list[Node], int, Visit | None]] = [(nodes, 0, None)]
        while pending:
            nodes, depth, caller = pending.pop()
            visits = self._visits_of(nodes, depth, caller)
            for visit in visits:
                self.lines.setdefault(visit.line, []).append(visit)
                for node in visit.nodes:
                    self.visits.setdefault(node, []).append(visit)
            for visit in reversed(visits):
                deeper = [node for node in visit.nodes if len(self.stacks[node]) > depth + 1]
                pending.append((deeper, depth + 1, visit))

    def _visits_of(self, nodes: list[Node], depth: int, caller: Visit | None) -> list[Visit]:
        calls: dict[object, Call] = {}
        visits: list[Visit] = []
        for node in nodes:
            site = self.stacks[node][depth]
            # Tracing adds _1 to the innermost module of a node's name, in the second call of that module.
            modules = tuple(re.sub(r"_\d+$", "", module) for module in site.modules)
            call = calls.setdefault((site.file, site.function, modules), Call(site.file, caller))
            if not visits or (visits[-1].call, visits[-1].site.line) != (call, site.line):
                visits.append(Visit(call, site))
            visits[-1].nodes.append(node)
        visits = [turn for visit in visits for turn in _turns(visit)]
        for visit in visits:
            visit.call.visits.append(visit)
        return visits

    def _place_constant(self, constant: Node) -> None:
        """Exporters move Constants about, so one belongs to a line only through a reader on that line."""
        for name in constant.outputs:
            for reader in readers(constant.graph, name):
                lines = [visit.line for visit in self.visits.get(reader, ())]
                if lines == [(site.file, site.line) for site in self.stacks[constant]]:
                    self.visits.setdefault(constant, self.visits[reader])

    def ended_by(self, node: Node) -> list[Visit]:
        """The visits whose last node this is, outermost first."""
        return [visit for visit in self.visits.get(node, ()) if visit.nodes[-1] is node]

    def near(self, node: Node | None) -> Node | None:
        """The node itself if it has a line; else the last one before it that has, or the first of all."""
        if node in self.visits:
            return node
        at = self.order[node] if node else -1
        placed = [other for other in self.stacks if not other.is_constant]
        return next((other for other in reversed(placed) if self.order[other] < at), next(iter(placed), None))

    def pass_of(self, chosen: Visit, cursor: Node | None) -> dict[int, Visit]:
        """For each line of a call, its visit in the pass that holds `chosen`, and as late as the cursor.

        A Python loop is unrolled in the file. A line that does the same again begins a new pass, and what
        has run since its last visit is then out of date.
        """
        until = max(self.order[chosen.nodes[0]], self.order[cursor] if cursor else -1)
        path: list[Visit] = []
        visits = chosen.call.visits
        for at, visit in enumerate(visits):
            same = (i for i, old in enumerate(path) if old.line == visit.line and old.ops & visit.ops)
            begun = next(same, len(path))
            if self.order[visit.nodes[0]] > until or chosen in path[begun:]:
                ahead = visits[at:]
                break
            path[begun:] = [visit]
        else:
            ahead = []
        return {visit.site.line: visit for visit in (*reversed(ahead), *path, chosen)}

    def pass_at(self, chosen: Visit, cursor: Node | None) -> dict[int, Visit]:
        """As `pass_of`, but a look ahead leaves a loop before `chosen` in the pass that the cursor is in."""
        visits, now = chosen.call.visits, self.order[cursor] if cursor else -1
        begun = [visit for visit in visits if self.order[visit.nodes[0]] <= now]
        if chosen in begun:
            return self.pass_of(chosen, cursor)
        first = next((at for at, visit in enumerate(visits) if visit.line == chosen.line), 0)
        later = {visit.site.line for visit in visits[first:]}
        present = self.pass_of(begun[-1] if begun else visits[0], cursor)
        earlier = {line: visit for line, visit in present.items() if line not in later}
        return self.pass_of(chosen, cursor) | earlier


def _in_running_order(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for body in node.bodies.values():
            yield from _in_running_order(body)
        yield node


def _turns(visit: Visit) -> list[Visit]:
    """A line in a loop over `layers` is visited once for `layers.0`, once for `layers.1`, and so on."""
    depth, nodes = len(visit.site.modules), visit.nodes
    firsts: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for callee in scope(node)[depth : depth + 1]:
            firsts.setdefault(callee, at)
    items = [found for callee in firsts if (found := re.fullmatch(r"(.+)\.\d+", callee))]
    starts = [firsts[item[0]] for item in items if item[1] == items[0][1]]
    if len(starts) < 2:
        return [visit]
    lead = [node.op for node in nodes[: starts[0]]]  # what the line does before it calls the layer
    cuts = [0]
    for start in starts[1:]:
        early = start - len(lead)
        cuts.append(early if early > cuts[-1] and [node.op for node in nodes[early:start]] == lead else start)
    return [Visit(visit.call, visit.site, nodes[a:b]) for a, b in zip(cuts, [*cuts[1:], None], strict=True)]
