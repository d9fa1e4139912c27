"""Say what a region changes, and list it for a converter."""

import math
import re
from collections.abc import Mapping

from onnxscope.base import words
from onnxscope.model.graph import Node
from onnxscope.model.widening import Site, Widen
from onnxscope.repair.widening.editing import stored_tensor
from onnxscope.repair.widening.pieces import Piece, Pieces
from onnxscope.repair.widening.sites import HALF, SINGLE

# How the two converters and this repair name the Casts that they add. The float32 original has none of these.
_ADDED_CAST = re.compile(r"(_(in|out)put_cast_?\d+|_cast_to_fp(16|32)_node|_to_float(16|32)_*)$")


def nodes_of(pieces: Pieces, region: set[Piece]) -> list[Node]:
    return list(dict.fromkeys(piece.node for piece in pieces.all if piece in region and piece.node))


def widened_outputs(pieces: Pieces, region: set[Piece]) -> list[str]:
    outputs = [piece for piece in pieces.all if piece in region and piece.node is None]
    return list(dict.fromkeys(piece.operands[0].name for piece in outputs))


def changes(pieces: Pieces, region: set[Piece], edit: Widen, seen: Mapping[Site, float]) -> list[str]:
    """Parts of the region that have the same operators share a line."""
    alike: dict[tuple[str, ...], list[list[Piece]]] = {}
    for part in _parts(pieces, region):
        alike.setdefault(tuple(piece.node.op for piece in part if piece.node), []).append(part)
    outputs = [f"the output {name}: float16 → float32" for name in widened_outputs(pieces, region)]
    return [*outputs, _totals(pieces, edit), *(_line(pieces, parts, seen) for parts in alike.values())]


def node_block_list(pieces: Pieces, region: set[Piece], edit: Widen) -> tuple[str, ...]:
    """It includes the nodes that were in float32 before, which a converter would otherwise narrow.

    It is empty where no list would do: converters go by name, and cast at the border of every body.
    """
    kept = set(nodes_of(pieces, region))
    if any(node.bodies or node.graph.owner or not node.stored.name for node in kept):
        return ()
    kept.update(map(pieces.model.node, edit.idle_casts))
    nodes = [node for node in pieces.model.graph.nodes if node in kept or _is_in_float32(pieces, node)]
    names = [node.stored.name for node in nodes if not _ADDED_CAST.search(node.name)]
    return tuple(dict.fromkeys(filter(None, names)))


def _is_in_float32(pieces: Pieces, node: Node) -> bool:
    made = (pieces.types.get(pieces.sites.named(node.graph, name)) for name in node.outputs)
    return not (node.is_constant or node.bodies) and SINGLE in made


def _parts(pieces: Pieces, region: set[Piece]) -> list[list[Piece]]:
    """The region's connected parts."""
    parts = {piece: [piece] for piece in pieces.all if piece in region}
    order = {piece: at for at, piece in enumerate(parts)}
    for piece in order:
        sources = [pieces.cast_source(piece.node)] if piece.node and piece.is_cast else []
        for maker in map(pieces.makers.get, (*piece.operands, *sources)):
            if maker and maker in region and parts[maker] is not parts[piece]:
                smaller, larger = sorted((parts[maker], parts[piece]), key=len)
                larger += smaller
                parts.update(dict.fromkeys(smaller, larger))
    return [sorted(part, key=order.__getitem__) for part in {id(p): p for p in parts.values()}.values()]


def _line(pieces: Pieces, parts: list[list[Piece]], seen: Mapping[Site, float]) -> str:
    nodes = list(dict.fromkeys(piece.node for piece in parts[0] if piece.node))
    where = words.listing(list(map(str, nodes)))
    if len(nodes) > 3:
        where = f"{len(nodes):,} nodes from {nodes[0]} to {nodes[-1]}"
    others = f" (and {words.count(len(parts) - 1, 'more place')} like it)" if parts[1:] else ""
    sizes = [seen.get(site, 0) for part in parts for piece in part for site in piece.makes]
    reach = f", where values reach {words.number(max(sizes))}" if any(sizes) else ""
    return f"in float32: {where}{others}{reach}"


def _totals(pieces: Pieces, edit: Widen) -> str:
    casts = words.count(sum(crossing.needs_cast for crossing in edit.crossings), "Cast")
    idle = f", {len(edit.idle_casts):,} turned into Identity" if edit.idle_casts else ""
    halves = (site for site, type_ in pieces.types.items() if type_ == HALF)
    stored = {site: stored_tensor(pieces.model, site) for site in halves}
    counts = {site: math.prod(tensor.dims) for site, tensor in stored.items() if tensor is not None}
    total, wide = sum(counts.values()), sum(counts.get(crossing.site, 0) for crossing in edit.crossings)
    weights = f"; float16 weights that are now read as float32: {wide:,} of {total:,}" if wide else ""
    return f"{casts} added{idle}{weights}"
