"""Turn a region into the edit that puts it in float32."""

import math

from onnx import TensorProto

from onnxscope.model import passing
from onnxscope.model.graph import Model, Node
from onnxscope.model.widening import Crossing, Site, Slot, Widen, graph_at
from onnxscope.repair.widening.pieces import Piece, Pieces
from onnxscope.repair.widening.sites import SINGLE

_MOST_STORED = 256  # elements. A larger weight stays float16 in the file, and is cast


def widening(pieces: Pieces, region: set[Piece]) -> Widen:
    inside = [piece for piece in pieces.all if piece in region]
    touched = dict.fromkeys(site for piece in inside for site in (*piece.operands, *piece.makes))
    crossings = tuple(_crossing(pieces, region, site) for site in touched)
    wide = {crossing.site for crossing in crossings if crossing.is_made_wide}
    nodes = (node for graph in pieces.sites.graphs for node in graph.nodes if node.kind in passing.CASTING)
    return Widen(crossings, tuple(node.id for node in nodes if _becomes_idle(pieces, node, wide)))


def stored_tensor(model: Model, site: Site) -> TensorProto | None:
    """The tensor of a weight or of a Constant."""
    graph = graph_at(model, site.body)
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
    can_be_fed = any(declared.name == site.name for declared in graph_at(model, site.body).inputs)
    return tensor is not None and not can_be_fed and math.prod(tensor.dims) <= _MOST_STORED


def _becomes_idle(pieces: Pieces, cast: Node, wide: set[Site]) -> bool:
    ends = [pieces.cast_source(cast), pieces.sites.named(cast.graph, cast.outputs[0])]
    is_touched = any(site in wide for site in ends)
    return is_touched and all(site in wide or pieces.types.get(site) == SINGLE for site in ends)
