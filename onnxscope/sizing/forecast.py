"""What the formulas predict at sizes that have not been run: at one size, and at many for a plot."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.model.graph import Graph, Node
from onnxscope.sizing.analysis import Analysis
from onnxscope.sizing.evaluation import Point, Values
from onnxscope.sizing.expressions import is_known
from onnxscope.sizing.knowledge import Knowledge
from onnxscope.sizing.ledger import Check
from onnxscope.sizing.space import Foreseen

Prospect = Literal["works", "fails", "empty", "silent", "unknown"]
PROSPECTS: tuple[Prospect, ...] = ("works", "fails", "empty", "silent", "unknown")
Predicted = tuple[int | None, ...]  # None for an axis that the data decides
_MOST_ON_A_LINE, _MOST_ON_A_SIDE = 2048, 128
_NEAR, _FAR = 16, 1024  # how far from a size a close-up reaches, and a search for one that works
_SHORTEST, _FARTHEST = 16, 4096  # a slider goes further only for a given size that is as large


@dataclass(frozen=True, eq=False)
class Forecast:
    point: dict[str, int]
    prospect: Prospect
    checks: tuple[Check, ...]  # the first zero, what is silently wrong, and the failure, in running order
    doubt: str  # why it is not known whether a run would finish
    shapes: dict[tuple[Graph, str], Predicted]  # in a loop, of its last iteration
    unreached: set[Node]  # the node that fails, and those after it

    def shape(self, graph: Graph, name: str) -> Predicted | None:
        """None behind a failure, in a branch that is not taken, and where not even the rank is known."""
        return self.shapes.get(_home(graph, name))

    def is_behind_failure(self, graph: Graph, name: str) -> bool:
        return _maker(*_home(graph, name)) in self.unreached


def prospect_of(knowledge: Knowledge, outcome: Foreseen) -> Prospect:
    if effect := knowledge.effect(outcome):
        return effect[0]
    finishes = knowledge.finishes(outcome)
    if finishes is None:
        return "unknown"
    return "works" if finishes else "fails"


def forecast(analysis: Analysis, point: Point) -> Forecast:
    """It runs no kernel, but it may have to walk the graph."""
    outcome, values = analysis.space.outcome(point), Values(point)
    prospect = prospect_of(analysis.knowledge, outcome)
    checks = _worth_showing(analysis, outcome)
    end = outcome.failure or outcome.first("branch")
    if end is None and prospect == "fails":  # A run has shown that some kernel refuses the empty tensor.
        unreached = _after(checks[0].node) if checks else set()
    else:
        unreached = _after(end.node) | _holders(end.node) if end else set()
    shapes = {}
    for key, value in outcome.path.values.items():
        if value.dims is not None and _maker(*key) not in unreached:
            numbers = (values(size) if is_known(size) else -1 for size in value.dims)
            shapes[key] = tuple(int(number) if number >= 0 else None for number in numbers)
    doubt = _doubt(outcome) if analysis.knowledge.finishes(outcome) is None else ""
    return Forecast(dict(point), prospect, checks, doubt, shapes, unreached)


def _worth_showing(analysis: Analysis, outcome: Foreseen) -> tuple[Check, ...]:
    """A zero that is also there at sizes that work is left out, unless it is blamed."""
    usual = analysis.space.outcome(analysis.base).broken if analysis.has_base else ()
    harmless = {check.identity for check in usual}
    zeros = (c for c in outcome.broken if c.kind == "zero" and c.node and c.identity not in harmless)
    effect = analysis.knowledge.effect(outcome)
    chosen = (next(zeros, None), effect and effect[1], outcome.failure)
    return tuple(check for check in outcome.broken if check in chosen)


def _doubt(outcome: Foreseen) -> str:
    if outcome.failure:
        return "kernels differ in what they refuse when an operand is empty"
    if outcome.first("huge"):
        return "a tensor may not fit into memory"
    if doubt := outcome.first("doubt", "claim"):
        return f"at {doubt.node or 'the inputs'}, {doubt.text or 'the values or the runtime decide'}"
    if outcome.first("zero"):
        return "no run has shown what the kernels do with these empty tensors"
    if outcome.gap:
        return f"at {outcome.gap.node}, {outcome.gap.reason}"
    return "a run has failed for a reason that the formulas do not cover"


def _home(graph: Graph, name: str) -> tuple[Graph, str]:
    while name in graph.captures and graph.owner:
        graph = graph.owner.graph
    return graph, name


def _maker(graph: Graph, name: str) -> Node | None:
    return graph.producers.get(name, graph.owner)


def _holders(node: Node | None) -> set[Node]:
    """A node, and those in whose bodies it lies."""
    return {node} | _holders(node.graph.owner) if node else set()


def _after(node: Node | None) -> set[Node]:
    """The nodes that run later. In a Loop or Scan, that is the whole body."""
    later: set[Node] = set()
    for holder in _holders(node):
        nodes, owner = holder.graph.nodes, holder.graph.owner
        repeats = owner and owner.op in ("Loop", "Scan") and not owner.is_call
        following = nodes if repeats else nodes[nodes.index(holder) + 1 :]
        later.update(inner for each in following for inner in each.with_bodies())
        later.update([owner] if owner else [])
    return later


@dataclass(frozen=True, eq=False)
class Chart:
    sizes: dict[str, range]  # of the one or two dimensions that vary; the first runs across
    others: dict[str, int]  # the free dimensions that stay as they are
    prospects: Array  # positions in PROSPECTS, with a row for each size of the second dimension


def spans(analysis: Analysis) -> dict[str, range]:
    """For each dimension that follows no other, the sizes around the given one and its boundaries."""
    found = {}
    for name in analysis.links.free:
        given = analysis.dimensions.given[name]
        edges = [max(c.good[name], c.bad[name]) for c in analysis.conditions if name in c.dimensions]
        near = [edge for edge in (*edges, analysis.base[name]) if edge <= max(_FARTHEST, 4 * given)]
        top = max(2 * given, _SHORTEST, *(edge * 5 // 4 for edge in near))
        unit = 2 ** (top.bit_length() - 3)
        found[name] = range(min(given, 1), math.ceil(top / unit) * unit + 1)
    return found


def most_telling(analysis: Analysis) -> list[str]:
    """The two dimensions for a map: those with conditions, and any other rather than the batch."""
    bound = {name for condition in analysis.conditions for name in condition.dimensions}
    axes, free = analysis.dimensions.axes, analysis.links.free
    chosen = sorted(free, key=lambda name: (name not in bound, axes[name][0].at == 0))[:2]
    return [name for name in reversed(free) if name in chosen]


def chart(analysis: Analysis, varied: dict[str, range], point: Point, known: Chart | None) -> Chart:
    """`known` is the last such chart, which may still hold. Only the first one may cost new walks."""
    most = _MOST_ON_A_LINE if len(varied) == 1 else _MOST_ON_A_SIDE
    sizes = {name: _thinned(span, most) for name, span in varied.items()}
    others = {name: point[name] for name in analysis.links.free if name not in varied}
    if known and (list(known.sizes), known.others) == (list(sizes), others):
        return known
    return _chart(analysis, sizes, others, explore=known is None)


def _chart(analysis: Analysis, sizes: dict[str, range], others: dict[str, int], explore: bool) -> Chart:
    grids = [grid.ravel() for grid in np.meshgrid(*map(np.array, sizes.values()))]
    points = dict(zip(sizes, grids, strict=True))
    points |= {name: np.full(grids[0].size, size) for name, size in others.items()}
    scan = analysis.space.scan(analysis.links.completed(points), explore=explore)
    prospects = scan.each(PROSPECTS.index(prospect_of(analysis.knowledge, o)) for o in scan.outcomes)
    return Chart(sizes, others, prospects.reshape(-1, len(next(iter(sizes.values())))))


def is_long(span: range) -> bool:
    """Whether single sizes are too small to see in a plot of it."""
    return len(span) > _MOST_ON_A_SIDE + 1


def _line(analysis: Analysis, name: str, sizes: range, point: Point, explore: bool = True) -> Chart:
    others = {other: point[other] for other in analysis.links.free if other != name}
    return _chart(analysis, {name: sizes}, others, explore)


def _working(analysis: Analysis, name: str, sizes: range, point: Point) -> list[int]:
    prospects = _line(analysis, name, sizes, point).prospects[0] if sizes else ()
    return [size for size, at in zip(sizes, prospects, strict=True) if PROSPECTS[at] == "works"]


def close_up(analysis: Analysis, name: str, point: Point) -> Chart:
    """Every size of one dimension around a point."""
    start = max(min(point[name], 1), point[name] - _NEAR)
    return _line(analysis, name, range(start, start + 2 * _NEAR + 1), point, explore=False)


def lattice(analysis: Analysis, name: str, span: range) -> range:
    """If the sizes that work repeat, as every 16th does in a U-Net, one of each period. Else the span."""
    base = analysis.base[name]
    working = _working(analysis, name, range(max(1, base - _FAR // 2), base + _FAR // 2), analysis.base)
    if base not in working:
        return span
    pattern = np.isin(np.arange(working[0], working[-1] + 1), working)
    periods = (step for step in range(1, len(pattern) // 3) if (pattern[step:] == pattern[:-step]).all())
    step = next(periods, 1)
    return span[(base - span.start) % step :: step]


def next_working(analysis: Analysis, point: Point, name: str, direction: int) -> dict[str, int] | None:
    """The free dimensions at the nearest larger (1) or smaller (-1) size of one that is predicted to work.

    The others stay, unless they are in the way. Then they take their nearest sizes that work.
    """
    free, base = analysis.links.free, analysis.base
    ahead = range(point[name] + direction, max(0, point[name] + direction * (_FAR + 1)), direction)
    at = {other: point[other] for other in free}
    if found := _working(analysis, name, ahead, at):
        return at | {name: found[0]}
    if not (found := _working(analysis, name, ahead, base)):
        return None
    at = {other: base[other] for other in free} | {name: found[0]}
    for other in [other for other in free if other != name]:
        wanted = point[other]
        sizes = _working(analysis, other, range(max(1, wanted - _FAR), wanted + _FAR), at)
        at[other] = min((abs(size - wanted), size) for size in (*sizes, at[other]))[1]
    return at


def _thinned(span: range, most: int) -> range:
    """With an odd step, which does not step over all the multiples of 8."""
    return span[:: math.ceil((len(span) - 1) / most) | 1]
