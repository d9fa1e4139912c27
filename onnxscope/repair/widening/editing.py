"""Turn a region into the edit that puts it in float32, and say what that changes."""

import math
import re
from collections.abc import Mapping

from onnx import TensorProto

from onnxscope.base import words
from onnxscope.model import passing
from onnxscope.model.graph import Model, Node
from onnxscope.model.widening import Crossing, Site, Slot, Widen
from onnxscope.repair.widening.pieces import HALF, SINGLE, Piece, Pieces

_MOST_STORED = 256  # elements. A larger weight stays float16 in the file, and is cast
# How the two converters and this repair name the Casts that they add. The float32 original has none of these.
_ADDED_CAST = re.compile(r"(_(in|out)put_cast_?\d+|_cast_to_fp(16|32)_node|_to_float(16|32)_*)$")


def widening(pieces: Pieces, region: set[Piece]) -> Widen:
    inside = [piece for piece in pieces.all if piece in region]
    touched = dict.fromkeys(site for piece in inside for site in (*piece.operands, *piece.makes))
    crossings = tuple(_crossing(pieces, region, site) for site in touched)
    wide = {crossing.site for crossing in crossings if crossing.is_made_wide}
    nodes = (node for graph in pieces.sites.graphs for node in graph.nodes if node.kind in passing.CASTING)
    return Widen(crossings, tuple(node.id for node in nodes if _becomes_idle(pieces, node, wide)))


def stored_tensor(model: Model, site: Site) -> TensorProto | None:
    """The tensor of a weight or of a Constant."""
    graph = model.graph_at(*site.body)
    producer = graph.producers.get(site.name)
    if producer and producer.is_constant:
        return next((attribute.t for attribute in producer.stored.attribute if attribute.HasField("t")), None)
    tensor = graph.initializers.get(site.name)
    return tensor if isinstance(tensor, TensorProto) else None


def _crossing(pieces: Pieces, region: set[Piece], site: Site) -> Crossing:
    wide: list[Slot] = []
    narrow: list[Slot] = []
    is_in_region = pieces.makers.get(site) in region
    for reader in pieces.readers.get(site, ()):
        # An output of the model keeps its name, so no Cast can come between it and its maker.
        reads_wide = reader in region and (is_in_region or reader.node is not None)
        (wide if reads_wide else narrow).extend(read.slot for read in reader.reads if read.site == site)
    is_made_wide = is_in_region or (not narrow and _is_small_constant(pieces.model, site))
    (wide if is_made_wide else narrow).extend(pieces.free_reads.get(site, ()))
    return Crossing(site, is_made_wide, tuple(wide), tuple(narrow))


def _is_small_constant(model: Model, site: Site) -> bool:
    tensor = stored_tensor(model, site)
    can_be_fed = any(declared.name == site.name for declared in model.graph_at(*site.body).inputs)
    return tensor is not None and not can_be_fed and math.prod(tensor.dims) <= _MOST_STORED


def _becomes_idle(pieces: Pieces, cast: Node, wide: set[Site]) -> bool:
    ends = [pieces.cast_source(cast), pieces.sites.named(cast.graph, cast.outputs[0])]
    is_touched = any(site in wide for site in ends)
    return is_touched and all(site in wide or pieces.types.get(site) == SINGLE for site in ends)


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
