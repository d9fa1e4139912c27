"""What a box of the graph says of its agreement with the reference. Without a pair, it says nothing."""

from dataclasses import dataclass
from typing import Literal

from onnxscope.base import words
from onnxscope.comparing.records import Pair
from onnxscope.model.graph import Node
from onnxscope.render.index import Index, holds
from onnxscope.render.pairs import Pairs
from onnxscope.render.scene import Box
from onnxscope.trace.steps import Step


@dataclass(frozen=True)
class PairMark:
    state: Literal["agrees", "differs", "mixed"]
    text: str
    tooltip: str


def pair_mark(pairs: Pairs, index: Index, box: Box, nodes: list[Node], position: int) -> PairMark | None:
    """A word for one result, and counts for a box that holds several. `nodes` are those inside the box."""
    found = [pair for pair in _pairs_in(pairs, index, box, nodes, position) if pair.value is not pairs.gap]
    if not found:
        return None
    if len(found) == len(nodes) == len(nodes[0].outputs) == 1 and box.kind == "node":
        (pair,) = found
        if pair.agrees:
            return PairMark("agrees", "= agrees", pairs.sentence(pair))
        return PairMark("differs", "≠ differs", pairs.sentence(pair))
    return _counted(found, pairs.who)


def _pairs_in(pairs: Pairs, index: Index, box: Box, nodes: list[Node], position: int) -> list[Pair]:
    if box.steps:
        return pairs.among(value for step in box.steps for value in step.outputs)
    found = [pair for node in nodes for pair in pairs.by_node.get(node, ())]
    frame = index.frame(box.graph, position) if found else None
    return [pair for pair in found if frame and pair.value.step and holds(frame, pair.value.step)]


def _counted(found: list[Pair], who: str) -> PairMark:
    agreeing = sum(pair.agrees for pair in found)
    differing = len(found) - agreeing
    tooltip = (
        f"{words.count(len(found), 'value')} in here compared with {who}: "
        f"{agreeing:,} in agreement, {differing:,} not"
    )
    if agreeing and differing:
        return PairMark("mixed", f"{agreeing:,} = · {differing:,} ≠", tooltip)
    if agreeing:
        return PairMark("agrees", f"= {words.count(agreeing, 'agrees', 'agree')}", tooltip)
    return PairMark("differs", f"≠ {words.count(differing, 'differs', 'differ')}", tooltip)


def at_the_gap(pairs: Pairs | None, box: Box, steps: list[Step | None]) -> str:
    """The badge of an origin that does nothing wrong, because the file leaves work out beside it."""
    if pairs is None or pairs.gap is None or pairs.agreement.parting is None:
        return ""
    if pairs.gap.step is None:  # It is a feed, and the origin is its reader.
        is_here = any(step in steps for step in pairs.agreement.parting.steps)
        return ("◆ gap before" if box.kind == "node" else "◆ gap before or in") * is_here
    return ("◆ gap after this" if box.kind == "node" else "◆ gap in or after") * (pairs.gap.step in steps)
