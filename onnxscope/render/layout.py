"""What a picture of a graph is made of, and how its boxes are placed in rows and its edges routed.

Boxes that follow each other form strands, which are straight vertical lines. The heaviest path is the spine,
at x = 0. A value that is read further down runs in one lane, which all its readers share. Strands are set
against the outline of those already placed, short ones first, so nothing overlaps and skip connections nest.
Edges turn only in the gaps between rows, where there are no boxes.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Literal, final

import numpy as np

from onnxscope.model.graph import Graph, Node
from onnxscope.trace.steps import Step, Value

# Sizes in pixels. A box has a pill under it for its shape, whose room is kept even while it is empty.
BOX_HEIGHT, PILL_ROOM, NARROWEST, WIDEST = 38, 24, 148, 220
CHARACTER, BODY_MARGIN = 6.6, 14
OVERHANG = 8  # of a pill with names in it, on each side of its box
_ROW_GAP, _BESIDE, _LANE = 18, 8, 3  # the last two are kept free on each side


@final
@dataclass(eq=False, slots=True, repr=False)
class Box:
    id: str
    kind: Literal["node", "group", "input"]
    title: str
    subtitle: str
    graph: Graph
    nodes: list[Node] = field(default_factory=list)  # those that it stands for
    hidden: list[Node] = field(default_factory=list)  # the constants and shape arithmetic inside it
    shows: list[str] = field(default_factory=list)  # the names of the values on its outgoing edges
    steps: list[Step] = field(default_factory=list)  # in the Cause view, a box stands for certain steps
    value: Value | None = None  # and shows a certain value
    body: Graph | None = None  # an open body
    inner: Scene | None = None  # and its scene
    weight: float = 1  # the heaviest path runs straight
    x: float = 0  # of its centre
    y: float = 0  # of its top
    width: float = NARROWEST
    height: float = BOX_HEIGHT


@dataclass(eq=False, slots=True)
class Edge:
    source: Box
    target: Box
    indirect: bool = False  # it passes through nodes that are folded away
    points: list[tuple[float, float]] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Scene:
    """Boxes in topological order, and at most one edge between any two."""

    boxes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    width: float = 0
    height: float = 0

    def walk(self, left: float = 0, top: float = 0) -> list[tuple[Box, float, float]]:
        """Every box, those of open bodies too, with the place of its top left corner in the whole picture."""
        found = []
        for box in self.boxes:
            x, y = left + box.x - box.width / 2, top + box.y
            found.append((box, x, y))
            if box.inner:
                found += box.inner.walk(x + (box.width - box.inner.width) / 2, y + BOX_HEIGHT + BODY_MARGIN)
        return found


@dataclass(eq=False, slots=True)
class _Lane:
    box: Box
    last: int  # the last row that it passes
    x: float = 0


@dataclass(eq=False)
class _Strand:
    top: int
    members: list[Box | _Lane] = field(default_factory=list)
    halves: list[float] = field(default_factory=list)  # half its width in each of its rows
    x: float = 0


def lay_out(scene: Scene) -> None:
    if not scene.boxes:
        return
    for box in scene.boxes:
        _size(box)
    before: dict[Box, list[Box]] = {box: [] for box in scene.boxes}
    after: dict[Box, list[Box]] = {box: [] for box in scene.boxes}
    for edge in scene.edges:
        before[edge.target].append(edge.source)
        after[edge.source].append(edge.target)
    row, spine = _rows(scene.boxes, before, after), _spine(scene.boxes, before)
    straight = set(itertools.pairwise(spine))
    ends = {a: max((row[b] for b in after[a] if (a, b) not in straight), default=0) for a in scene.boxes}
    lanes = {box: _Lane(box, end - 1) for box, end in ends.items() if end > row[box] + 1}
    detours = {
        edge: lanes[edge.source]
        for edge in scene.edges
        if row[edge.target] > row[edge.source] + 1 and (edge.source, edge.target) not in straight
    }
    strands = _strands(scene.boxes, spine, row, after, lanes)
    scene.width = _place(strands, scene.edges, detours)
    tops = _stack(scene, row)
    _route(scene.edges, row, detours, tops)


def _size(box: Box) -> None:
    letters = max(len(box.title) * 1.15 + 4, len(box.subtitle))
    box.width = min(WIDEST, max(NARROWEST, round(letters * CHARACTER / 2) * 2 + 20))
    if box.inner:
        lay_out(box.inner)
        box.width = max(box.width, box.inner.width + 2 * BODY_MARGIN)
        box.height = BOX_HEIGHT + box.inner.height + 2 * BODY_MARGIN


def _rows(boxes: list[Box], before: dict[Box, list[Box]], after: dict[Box, list[Box]]) -> dict[Box, int]:
    row: dict[Box, int] = {}
    for box in boxes:
        row[box] = max((row[source] + 1 for source in before[box]), default=0)
    for box in reversed(boxes):  # sink each side branch down to its reader
        if after[box]:
            row[box] = min(row[reader] for reader in after[box]) - 1
    return row


def _spine(boxes: list[Box], before: dict[Box, list[Box]]) -> list[Box]:
    weight: dict[Box, float] = {}
    for box in boxes:
        weight[box] = box.weight + max((weight[source] for source in before[box]), default=0)
    spine = [max(boxes, key=weight.__getitem__)]
    while before[spine[-1]]:
        spine.append(max(before[spine[-1]], key=weight.__getitem__))
    return spine[::-1]


def _strands(
    boxes: list[Box],
    spine: list[Box],
    row: dict[Box, int],
    after: dict[Box, list[Box]],
    lanes: dict[Box, _Lane],
) -> list[_Strand]:
    taken: set[Box | _Lane] = set(spine)
    strands = [_Strand(0, list(spine), [_LANE] * (max(row.values()) + 1))]
    for box in spine:
        strands[0].halves[row[box]] = box.width / 2 + _BESIDE
    # A box goes on from a box right above it rather than from a lane, which would tear a chain apart.
    chained = {b for a in boxes if a not in taken for b in after[a] if row[b] == row[a] + 1}
    starts: list[Box | _Lane] = [*sorted(boxes, key=row.__getitem__), *lanes.values()]
    for start in starts:
        if start in taken:
            continue
        strand = _Strand(row[start] if isinstance(start, Box) else row[start.box] + 1)
        member: Box | _Lane | None = start
        while member:
            taken.add(member)
            strand.members.append(member)
            if isinstance(member, Box):
                source = member
                strand.halves.append(source.width / 2 + _BESIDE)
            else:
                source = member.box
                strand.halves += [_LANE] * (member.last - row[source])
            below = strand.top + len(strand.halves)
            readers = [b for b in after[source] if row[b] == below and (member is source or b not in chained)]
            options = [*sorted(readers, key=lambda reader: -reader.weight), lanes.get(source)]
            member = next((option for option in options if option and option not in taken), None)
        strands.append(strand)
    return strands


def _place(strands: list[_Strand], edges: list[Edge], detours: dict[Edge, _Lane]) -> float:
    strand_of = {member: strand for strand in strands for member in strand.members}
    touching: dict[_Strand, list[_Strand]] = {strand: [] for strand in strands}
    for edge in edges:
        way: list[Box | _Lane] = [edge.source, *([detours[edge]] if edge in detours else []), edge.target]
        for a, b in itertools.pairwise(way):
            touching[strand_of[a]].append(strand_of[b])
            touching[strand_of[b]].append(strand_of[a])
    outline = {side: np.zeros(len(strands[0].halves)) + strands[0].halves for side in (1, -1)}
    for strand in sorted(strands[1:], key=lambda strand: len(strand.halves)):
        rows, halves = slice(strand.top, strand.top + len(strand.halves)), np.array(strand.halves)
        offers = {side: float((edge[rows] + halves).max()) for side, edge in outline.items()}
        beside = [other.x for other in touching[strand] if other.x]
        side = min(offers, key=lambda side: offers[side] + 300 * sum(x * side < 0 for x in beside))
        strand.x = side * offers[side]
        outline[side][rows] = offers[side] + halves
    left = float(outline[-1].max())
    for member, strand in strand_of.items():
        member.x = round(strand.x + left)
    return round(left + float(outline[1].max()))


def _stack(scene: Scene, row: dict[Box, int]) -> list[float]:
    heights = [0.0] * (max(row.values()) + 1)
    for box in scene.boxes:
        heights[row[box]] = max(heights[row[box]], box.height + PILL_ROOM + _ROW_GAP)
    tops: list[float] = [0, *np.cumsum(heights).tolist()]
    for box in scene.boxes:
        box.y = tops[row[box]]
    scene.height = tops[-1] - _ROW_GAP
    return tops


def _route(edges: list[Edge], row: dict[Box, int], detours: dict[Edge, _Lane], tops: list[float]) -> None:
    arriving: dict[Box, list[Edge]] = {}
    for edge in edges:
        source, target = edge.source, edge.target
        edge.points = [(source.x, source.y + source.height), (source.x, tops[row[source] + 1] - _ROW_GAP)]
        if lane := detours.get(edge):
            edge.points += [(lane.x, tops[row[source] + 1]), (lane.x, target.y - _ROW_GAP)]
        arriving.setdefault(target, []).append(edge)
    for target, incoming in arriving.items():
        for side in (1, -1):  # an edge from straight above keeps the middle; the others fan out beside it
            fan = [edge for edge in incoming if (edge.points[-1][0] - target.x) * side > 0]
            fan.sort(key=lambda edge: edge.points[-1][0] * side)
            pitch = min(22, (target.width / 2 - 12) / max(len(fan), 1))
            ports = {edge: target.x + side * pitch * (at + 1) for at, edge in enumerate(fan)}
            for edge, x in ports.items():
                edge.points.append((round(x), target.y))
            incoming = [edge for edge in incoming if edge not in ports]
        for edge in incoming:
            edge.points.append((target.x, target.y))
