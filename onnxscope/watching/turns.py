"""Keep the little that the check of a decoding loop needs of each call, also once its feeds are dropped.

A cache is a feed that comes back longer by the number of new tokens. It is not kept. Only its *mark* is:
a sum over a few numbers of each token, which tells later whose output each of its rows was.
"""

import itertools
import math
from collections import Counter, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from onnxscope.base.tensors import Array, Shape
from onnxscope.watching.records import Note, Port, WatchedModel

_SAMPLED, _LAST_TOKENS = 256, 8  # of the vocabulary, and of a call's new tokens
_MOST_PATTERNS = 8  # ways of feeding the caches, of each of which the first call keeps its own
_TURN, _PORT = 2000, 450  # bytes


class Layout(NamedTuple):
    """The axes of a cache. The one of the rows may hold the heads too."""

    rows: int
    tokens: int


@dataclass(eq=False)
class Turn:
    """A call that may belong to a decoding loop."""

    index: int
    model: WatchedModel
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    batch: int
    new: int  # tokens
    past: int
    caches: dict[str, Layout]  # among the feeds; none if it took no cache
    grown: list[tuple[str, Layout]]  # among the outputs; an output is here once for each layout it may have
    fed: Array  # the marks of `caches`, by row
    gave: Array  # those of `grown`, by row and up to each new token
    logits: str = ""
    seconds: float | None = None
    flags: tuple[str, ...] = ()  # the feeds that may have made it pass over its cache
    sample: Array | None = None  # of the logits
    likeliest: Array | None = None  # each row's next token
    held: dict[str, Array] = field(default_factory=dict)  # feeds; integers may be in a narrower type

    @property
    def total(self) -> int:
        return self.past + self.new

    def feed(self, name: str) -> Array:
        held = self.held[name]
        return held.astype(self.inputs[name].dtype) if held.dtype == np.int8 else held

    @property
    def size(self) -> int:
        arrays = [self.fed, self.gave, self.sample, *self.held.values()]
        ports = len(self.inputs) + len(self.outputs)
        return _TURN + _PORT * ports + sum(array.nbytes for array in arrays if array is not None)


def is_integer(port: Port) -> bool:
    return port.dtype.startswith(("int", "uint", "bool"))


def sample_of(logits: Array) -> Array:
    """Some logits of each row and token. A model may give those of the last token alone."""
    logits = logits[:, None] if logits.ndim == 2 else logits
    return logits[..., :: max(1, logits.shape[-1] // _SAMPLED)].astype(np.float32)


def _turn_of(note: Note, outputs: Mapping[str, Any]) -> Turn | None:
    feeds = note.feeds
    if not feeds or len(outputs) < 2 or not all(isinstance(feed, np.ndarray) for feed in feeds.values()):
        return None
    gave = [port for port in note.outputs if isinstance(outputs.get(port.name), np.ndarray)]
    found = (find(note, gave) for find in (_with_cache, _with_unused_cache, _without_cache))
    turn = next((turn for turn in found if turn and _mark(turn, feeds, outputs)), None)
    if turn is None:
        return None
    if turn.logits:
        logits = outputs[turn.logits]
        logits = logits[:, None] if logits.ndim == 2 else logits[:, -_LAST_TOKENS:]
        turn.sample, turn.likeliest = sample_of(logits), logits[:, -1].argmax(-1)
    turn.seconds = note.seconds
    is_start = not turn.fed.any()
    for port in note.inputs:
        if is_start or (port.name not in turn.caches and not _is_bulky(port, turn)):
            turn.held[port.name] = _narrowed(port, feeds[port.name])
    return turn


def _mark(turn: Turn, feeds: Mapping[str, Any], outputs: Mapping[str, Any]) -> bool:
    """Whether the turn holds. An encoder's keys, or a stand-in for a cache, may have its length by chance."""
    gave = _marks([(outputs[name], at) for name, at in turn.grown], turn.batch)
    turn.gave = gave[..., -turn.new :].copy()
    turn.fed = np.zeros((len(turn.caches), turn.batch), np.uint64)
    if not turn.past:
        return True
    turn.fed[:] = _marks([(feeds[name], at) for name, at in turn.caches.items()], turn.batch)[..., -1]
    if not turn.flags and (len(turn.caches) != len(turn.grown) or not turn.fed.any()):
        begins_an_output = (turn.fed[:, None] == gave[..., turn.past - 1]).all(-1).any(-1)
        turn.caches = dict(itertools.compress(turn.caches.items(), begins_an_output))
        turn.fed = turn.fed[begins_an_output]
    return bool(turn.caches)


def _is_bulky(port: Port, turn: Turn) -> bool:
    """Whether it is like an encoder's output, which the first call of a loop has or gives."""
    if is_integer(port) or len(port.shape) < 3:
        return False
    is_embedding = len(port.shape) == 3 and port.shape[1] == turn.new
    return not (is_embedding or port.shape[-2:] == (turn.new, turn.total))


def _narrowed(port: Port, feed: Array) -> Array:
    """The masks of a long loop add up."""
    is_small = feed.dtype.kind == "i" and port.summary.low in (0, 1) and port.summary.high in (0, 1)
    return feed.astype(np.int8) if is_small else feed


def _lengths(note: Note) -> dict[int, int]:
    """The batch of each feed that may hold tokens or their embeddings, by its length."""
    found = [port.shape for port in note.inputs if len(port.shape) == (2 if is_integer(port) else 3)]
    return {shape[1]: shape[0] for shape in sorted(found, key=len, reverse=True) if 0 not in shape}


def _with_cache(note: Note, gave: list[Port]) -> Turn | None:
    lengths, declared = _lengths(note), note.model.settings.shapes
    shapes = {port.shape for port in gave if len(port.shape) > 2}
    growth = {
        fed: [(axis, shape) for shape in shapes if (axis := _other_axis(fed, shape)) is not None]
        for fed in {port.shape for port in note.inputs}
    }
    found = [
        ((port.shape[axis], shape[axis] - port.shape[axis]), port, axis, shape)
        for port in note.inputs
        for axis, shape in growth[port.shape]
        if shape[axis] - port.shape[axis] in lengths and _is_free(declared.get(port.name), axis)
    ]
    if not found:
        return None
    counts, logits = Counter(entry[0] for entry in found), _logits(gave, next(iter(lengths.values())))
    past, new = max(counts, key=lambda sizes: (bool(logits and logits.shape[1] == sizes[1]), counts[sizes]))
    caches, layouts = {}, {}
    for sizes, port, axis, shape in found:
        rows = _row_axes(port.shape, axis, lengths[new])
        if sizes == (past, new) and rows:
            row = next((at for at in rows if _is_free(declared.get(port.name), at)), rows[0])
            caches[port.name] = layouts[shape] = Layout(row, axis)
    grown = [(port.name, layouts[port.shape]) for port in gave if port.shape in layouts]
    logits = _logits([port for port in gave if port.shape not in layouts], lengths[new])
    return _turn(note, lengths[new], new, past, caches, grown, logits) if caches else None


def _with_unused_cache(note: Note, gave: list[Port]) -> Turn | None:
    """A merged decoder that is fed its own cache, and told by a flag to pass over it."""
    flags = tuple(port.name for port in note.inputs if port.dtype == "bool" and math.prod(port.shape) == 1)
    turn = _without_cache(note, gave) if flags else None
    if turn is None or turn.new > 1:  # a new prompt may get any cache as a stand-in
        return None
    grown = []
    for trail in note.trails:
        for name, layout in turn.grown:
            is_own = trail.source and (trail.source.model, trail.source.name) == (note.model.name, name)
            is_along = is_own and _other_axis(trail.port.shape, turn.outputs[name].shape) == layout.tokens
            if is_along and trail.port.name not in turn.caches:
                turn.caches[trail.port.name], turn.past = layout, trail.port.shape[layout.tokens]
                grown.append((name, layout))
    return replace(turn, grown=grown, flags=flags) if grown else None


def _without_cache(note: Note, gave: list[Port]) -> Turn | None:
    """The first call of a loop with two files, or of a merged decoder."""
    lengths = _lengths(note)
    logits = _logits(gave, next(iter(lengths.values()), 0))
    if logits is None:
        return None
    new = logits.shape[1] if len(logits.shape) == 3 and logits.shape[1] in lengths else min(lengths)
    grown = [
        (port.name, Layout(rows, axis))
        for port in gave
        if port is not logits and len(port.shape) > 2 and 0 not in port.shape
        for axis, size in enumerate(port.shape)
        if size == new
        for rows in _row_axes(port.shape, axis, lengths[new])
    ]
    has_ids = any(map(is_integer, note.inputs))  # or a second output alone is too weak a sign
    is_likely = len(dict(grown)) >= (1 if has_ids else 2)
    return _turn(note, lengths[new], new, 0, {}, grown, logits) if is_likely else None


def _turn(
    note: Note,
    batch: int,
    new: int,
    past: int,
    caches: dict[str, Layout],
    grown: list[tuple[str, Layout]],
    logits: Port | None,
) -> Turn:
    inputs, outputs = ({port.name: port for port in ports} for ports in (note.inputs, note.outputs))
    name, none = logits.name if logits else "", np.empty(0)
    return Turn(note.index, note.model, inputs, outputs, batch, new, past, caches, grown, none, none, name)


def _other_axis(fed: Shape, gave: Shape) -> int | None:
    if len(fed) != len(gave) or 0 in gave:
        return None
    axes = [axis for axis, size in enumerate(fed) if size != gave[axis]]
    return axes[0] if len(axes) == 1 else None


def _is_free(dims: Sequence[Any] | None, axis: int) -> bool:
    return not dims or axis >= len(dims) or not isinstance(dims[axis], int)


def _row_axes(shape: Shape, tokens: int, batch: int) -> list[int]:
    others = [axis for axis in range(len(shape)) if axis != tokens]
    exact = [axis for axis in others if shape[axis] == batch]
    return exact or [axis for axis in others if shape[axis] % batch == 0][:1]


def _logits(ports: list[Port], batch: int) -> Port | None:
    fitting = (p for p in ports if len(p.shape) in (2, 3) and p.shape[0] == batch and 0 not in p.shape)
    return max((p for p in fitting if not is_integer(p)), key=lambda port: port.shape[-1], default=None)


def _marks(caches: list[tuple[Array, Layout]], batch: int) -> Array:
    """Up to each token. They are taken in float16, since a program may store its cache so."""
    picked = np.empty((len(caches), batch, caches[0][0].shape[caches[0][1].tokens], 2), np.float16)
    with np.errstate(all="ignore"):
        for into, (cache, layout) in zip(picked, caches, strict=True):
            heads = cache.shape[layout.rows] // batch
            for end, head in ((0, 0), (-1, heads - 1)):
                index: list[int | slice] = [end] * cache.ndim
                index[layout.rows], index[layout.tokens] = slice(head, None, heads), slice(None)
                plane = cache[tuple(index)]
                into[..., end] = plane if layout.rows < layout.tokens else plane.T
    return picked.view(np.uint32)[..., 0].cumsum(-1, dtype=np.uint64)


def _has_fixed_state(note: Note) -> bool:
    """Whether it is fed an output of its own model, and gives that again in the same shape."""
    own = [t for t in note.trails if t.source and t.source.model == note.model.name and t.port.shape[2:]]
    shapes = {port.name: port.shape for port in note.outputs} if own else {}
    return bool(own) and all(t.source and shapes.get(t.source.name) == t.port.shape for t in own)


class Turns:
    """Within so many bytes. A later loop pushes out an earlier one, and a loop keeps its beginning."""

    def __init__(self, memory: int) -> None:
        self.kept: deque[Turn] = deque()
        self.size = self.lost = 0  # bytes; and calls with a cache that found no room
        self.has_fixed_state = False  # whether a decoder was fed its own output in the same shape
        self._memory, self._starts = memory, 0
        self._patterns: set[Hashable] = set()

    def of(self, note: Note, outputs: Mapping[str, Any]) -> Turn | None:
        turn = _turn_of(note, outputs)
        if turn and turn.past:
            self._keep_novel_caches(turn, note)
        elif _has_fixed_state(note):
            self.has_fixed_state |= any(is_integer(port) and len(port.shape) > 1 for port in note.inputs)
            return None
        return turn

    def add(self, turn: Turn) -> None:
        self.kept.append(turn)
        self.size += turn.size
        self._starts += not turn.past
        while self.size > self._memory and self._starts > (not self.kept[0].past):
            later = itertools.takewhile(lambda other: other.past, itertools.islice(self.kept, 1, None))
            for _ in range(1 + len(list(later))):
                self._forget(self.kept.popleft())
        if self.size > self._memory:
            self._forget(self.kept.pop())

    def _keep_novel_caches(self, turn: Turn, note: Note) -> None:
        """Where the caches come from elsewhere than before, a mistake may begin."""
        if not note.feeds or len(self._patterns) >= _MOST_PATTERNS:
            return
        sources = (trail.source for trail in note.trails if trail.port.name in turn.caches)
        pattern = tuple(source and (source.name, source.call == note.good) for source in sources)
        caches = {name: note.feeds[name] for name in turn.caches}
        if pattern not in self._patterns and sum(c.nbytes for c in caches.values()) < self._memory // 4:
            self._patterns.add(pattern)
            turn.held |= caches

    def _forget(self, turn: Turn) -> None:
        self.size -= turn.size
        self._starts -= not turn.past
        self.lost += bool(turn.past)
