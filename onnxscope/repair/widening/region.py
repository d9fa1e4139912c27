"""Choose the pieces that stay in float32: from where values grow large to where they are small again."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from onnxscope.base.walks import reached
from onnxscope.comparing.measure import MASKED
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.numerics import FLOAT16_MAX
from onnxscope.model.widening import Site
from onnxscope.repair.widening.pieces import SINGLE, Piece, Pieces, Sites
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_SMALLEST_NORMAL = 2.0**-14
_KEEPS_STEEPNESS = ("ReduceMean", "ReduceSum", "Add", "Mul", "Div", "Cast")
HEADROOM = 4
LARGE = FLOAT16_MAX / HEADROOM
# A variance can change many times over from one input to the next, so it stays until its root is taken.
_SMALL_SQUARE = 16
_LONGEST_GAP = 3  # such as Add, Sqrt and Reciprocal, between a variance and the product with its inverse
_HEAVY = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum")


class Magnitudes:
    """The largest finite size of each value, over all iterations and all the runs."""

    def __init__(self, sites: Sites, traces: Iterable[Trace]) -> None:
        self.whole: dict[Site, float] = {}
        self.unmasked: dict[Site, float] = {}  # a mask's "minus a lot" may as well be -inf, and is left out
        self.tiny: set[Site] = set()  # values that would lose digits in float16, and be scaled up again
        self.steep: set[Site] = set()  # squares and the like, which grow faster than what they are made of
        for trace in traces:
            self._read(sites, trace)

    def sizes(self, with_masks: bool) -> dict[Site, float]:
        return self.whole if with_masks else self.unmasked

    def _read(self, sites: Sites, trace: Trace) -> None:
        masks: dict[Content, float] = {}  # each with its size apart from the mask
        values = (value for values in trace.named.values() for value in values)
        for value in sorted(values, key=lambda value: value.at):
            if not numerics.holds_floats(value):
                continue
            site, size = sites.of(value), _size(trace, value)
            if value.content not in masks and (rest := _beside_mask(trace, value, masks)) is not None:
                masks[value.content] = rest
            self.whole[site] = max(self.whole.get(site, 0), size)
            self.unmasked[site] = max(self.unmasked.get(site, 0), masks.get(value.content, size))
            if 0 < size < _SMALLEST_NORMAL or _is_tiny_inverse(trace, value):
                self.tiny.add(site)
            if (step := value.step) and (_is_steep(trace, step) or self._stays_steep(sites, step)):
                self.steep.add(site)

    def _stays_steep(self, sites: Sites, step: Step) -> bool:
        """A sum of squares is a square, and so is one that a single number scales or shifts."""
        if step.op not in _KEEPS_STEEPNESS:
            return False
        data = step.inputs[:1] if step.op == "Div" else step.inputs
        others = [v for v in step.inputs if numerics.holds_floats(v) and sites.of(v) not in self.steep]
        return any(sites.of(v) in self.steep for v in data) and all(v.content.count == 1 for v in others)


def _is_steep(trace: Trace, step: Step) -> bool:
    if step.op == "Pow":
        return (trace.summary(step.inputs[1]).low or 0) > 1
    return step.op in ("Exp", "ReduceSumSquare") or (step.op == "Mul" and step.inputs[0] is step.inputs[1])


def _size(trace: Trace, value: Value) -> float:
    summary = trace.summary(value)
    return max(abs(summary.low or 0), abs(summary.high or 0))


def _beside_mask(trace: Trace, value: Value, masks: dict[Content, float]) -> float | None:
    """The size of what a mask was laid over. None if the value has no mask in it."""
    summary = trace.summary(value)
    if (summary.low or 0) > MASKED:
        return None
    high = max(summary.high or 0, 0)
    sources = value.sources or (value.step.inputs if value.step else ())
    floats = [source for source in sources if numerics.holds_floats(source)]
    if not floats:
        return None if high else 0
    if not any(source.content in masks for source in floats):
        return None
    return max(high, *(masks.get(source.content, _size(trace, source)) for source in floats))


def _is_tiny_inverse(trace: Trace, value: Value) -> bool:
    """Such as 1 / deviation, of which one row can be tiny while the others are not."""
    step = value.step
    if not step or not 0 < (trace.summary(value).low or 0) < _SMALLEST_NORMAL:
        return False
    if step.op == "Pow":
        return (trace.summary(step.inputs[1]).high or 0) < 0
    return step.op == "Reciprocal" or (step.op == "Div" and step.inputs[0].content.count == 1)


@dataclass(frozen=True)
class Caution:
    """The sizes above which a region begins and goes on."""

    begins: float
    goes_on: float
    counts_masks: bool = False


# From the smallest region to the largest. Near 16000, float16 has steps of 8, which can ruin a Softmax.
CAUTIONS = (Caution(LARGE, LARGE), Caution(LARGE, 128), Caution(LARGE, 128, True), Caution(1024, 16, True))


def choose(
    pieces: Pieces, seen: Magnitudes, expected: Magnitudes, caution: Caution, births: Iterable[Piece]
) -> set[Piece]:
    """`seen` is for the given inputs, and `expected` for larger ones too. `births` were seen to overflow."""
    growth = _Growth(pieces, seen, expected, caution)
    growth.add([*births, *filter(growth.begins_region, pieces.all)])
    growth.add(growth.gaps())
    growth.take_in_casts()
    return growth.region


class _Growth:
    def __init__(self, pieces: Pieces, seen: Magnitudes, expected: Magnitudes, caution: Caution) -> None:
        self.region: set[Piece] = set()
        self._pieces, self._caution, self._tiny, self._steep = pieces, caution, seen.tiny, seen.steep
        self._seen = seen.sizes(caution.counts_masks)
        self._expected = expected.sizes(caution.counts_masks)

    def begins_region(self, piece: Piece) -> bool:
        """A node that only hands a large value on cannot overflow, and a float16 output gains nothing."""
        operands = [*piece.operands, *self._half_source(piece)]
        given = max((self._seen.get(site, 0) for site in operands), default=0)
        return any(
            self._is_above(site, self._caution.begins / (HEADROOM if site in self._steep else 1))
            and (self._seen.get(site, 0) > given or self._expected[site] > FLOAT16_MAX)
            and (self._is_read_inside(site) or self._seen.get(site, 0) > FLOAT16_MAX)
            for site in piece.makes
            if site in self._expected
        )

    def add(self, pieces: Iterable[Piece]) -> None:
        """Add these, and all that read a value of theirs that float16 should not hold."""
        pending = list(pieces)
        while pending:
            piece = pending.pop()
            if piece in self.region or piece in self._pieces.stuck:
                continue
            self.region.add(piece)
            pending += self._pieces.with_ties([piece])
            for site in piece.makes:
                pending += [reader for reader in self._followers(site) if self._must_read_wide(reader, site)]

    def gaps(self) -> set[Piece]:
        """Short stretches of light nodes between two parts of the region. Taking them in saves two Casts."""
        depths: dict[Piece, int] = {}
        for piece in self._pieces.all:
            if piece not in self.region and (depth := self._depth(piece, depths)) <= _LONGEST_GAP:
                depths[piece] = int(depth)
        found: set[Piece] = set()
        for piece in reversed(depths):
            readers = [reader for site in piece.makes for reader in self._followers(site)]
            if readers and all(reader in self.region or reader in found for reader in readers):
                found.add(piece)
        return found

    def take_in_casts(self) -> None:
        """A Cast to float16 whose result the region would cast up again makes float32 at once."""

        def casts_before(piece: Piece) -> list[Piece]:
            makers = map(self._pieces.makers.get, (*piece.operands, *self._half_source(piece)))
            return [maker for maker in makers if maker and maker.is_cast and maker not in self._pieces.stuck]

        self.region.update(list(reached(self.region, casts_before)))

    def _is_above(self, site: Site, limit: float) -> bool:
        return self._seen.get(site, 0) > limit or self._expected.get(site, 0) > FLOAT16_MAX

    def _must_read_wide(self, reader: Piece, site: Site) -> bool:
        if reader.node is None:  # callers depend on an output's type, so it changes only if it must
            return self._seen.get(site, 0) > FLOAT16_MAX
        if site not in self._seen:  # in a branch that did not run, it may be as large as its operands
            return not reader.is_border
        limit = _SMALL_SQUARE if site in self._steep else self._caution.goes_on
        return site in self._tiny or self._is_above(site, limit)

    def _followers(self, site: Site) -> list[Piece]:
        """The readers of a value, and the Casts that make float16 of it again."""
        pieces = self._pieces
        nodes = [pieces.model.node(s.node) for s in pieces.free_reads.get(site, ()) if s.node is not None]
        casts = [pieces.makers.get(pieces.sites.named(node.graph, node.outputs[0])) for node in nodes]
        return [*pieces.readers.get(site, ()), *filter(None, casts)]

    def _is_read_inside(self, site: Site) -> bool:
        is_cast = site in self._pieces.free_reads
        return is_cast or any(reader.node for reader in self._pieces.readers.get(site, ()))

    def _half_source(self, piece: Piece) -> list[Site]:
        """What a Cast reads, unless that is float32."""
        if not (piece.node and piece.is_cast):
            return []
        source = self._pieces.cast_source(piece.node)
        return [] if self._pieces.types.get(source) == SINGLE else [source]

    def _depth(self, piece: Piece, depths: dict[Piece, int]) -> float:
        """How far behind the region a node lies, if it reads only from there and from constants."""
        if piece.node is None or piece.is_border or piece.node.op in _HEAVY or piece in self._pieces.stuck:
            return math.inf
        computed = [s for s in (*piece.operands, *self._half_source(piece)) if not self._is_constant(s)]
        makers = [self._pieces.makers.get(site) for site in computed]
        outside = (maker for maker in makers if maker not in self.region)
        behind = [depths.get(maker, math.inf) if maker else math.inf for maker in outside]
        return 1 + max(behind, default=0) if makers else math.inf

    def _is_constant(self, site: Site) -> bool:
        graph = self._pieces.model.graph_at(*site.body)
        producer = graph.producers.get(site.name)
        return site.name in graph.initializers or bool(producer and producer.is_constant)
