"""A decoder's feeds that do not fit each other or its tables, and heads that do not fit its weights."""

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.inputs.caches import GROUPED
from onnxscope.inputs.decoder import Decoder, Lengths, decoder_of
from onnxscope.operators.requirements import Conflict, multiple
from onnxscope.operators.terms import Ref, Term
from onnxscope.trace.steps import Step, Value

# The operand that has a row for each position.
_TABLES = {
    "Gather": 0,
    "RotaryEmbedding": 1,
    "com.microsoft::RotaryEmbedding": 2,
    "com.microsoft::MRotaryEmbedding": 2,
    GROUPED: 7,
    "com.microsoft::SparseAttention": 9,
}
_STRETCHING = "Add And Expand Mul Or Sub Where"


@dataclass(frozen=True)
class Fed:
    """A decoder, and the lengths that it was fed."""

    decoder: Decoder
    lengths: Lengths

    @property
    def cache(self) -> str:
        return self.decoder.caches[0].input.name

    @property
    def mask(self) -> str:
        return self.decoder.mask.name if self.decoder.mask else ""

    def is_columns(self, ref: Ref) -> bool:
        return ref.kind == "axis" and ref.value.name == self.mask and ref.at == len(ref.value.shape) - 1

    def is_past(self, ref: Ref) -> bool:
        axes = ((cache.input.name, cache.axis) for cache in self.decoder.caches)
        return ref.kind == "axis" and (ref.value.name, ref.at) in axes

    def is_new(self, ref: Ref) -> bool:
        return ref.kind == "axis" and (ref.value.name, ref.at) == (self.decoder.tokens.name, 1)

    def is_position(self, ref: Ref) -> bool:
        return ref.kind != "axis" and any(ref.value.name == given.name for given in self.decoder.positions)


@dataclass(frozen=True)
class WrongMask:
    fed: Fed
    step: Step  # the one that refuses it, or that takes it in silence
    conflict: Conflict | None = None


@dataclass(frozen=True)
class UnfitCache:
    step: Step
    conflict: Conflict
    axis: Ref  # of the feed
    wanted: int


@dataclass(frozen=True)
class BeyondTable:
    fed: Fed | None
    step: Step
    conflict: Conflict
    table: Value
    feeds: list[Ref]  # what decides the position

    @property
    def needed(self) -> int:
        return int(self.conflict.left.number) + (self.conflict.kind == "index")


def _fed(evidence: Evidence) -> Fed | None:
    decoder = decoder_of(evidence.model)
    lengths = decoder and decoder.lengths(evidence.trace.feeds.values)
    return Fed(decoder, lengths) if decoder and lengths else None


def _behind(evidence: Evidence, *sides: Term | None) -> list[Ref]:
    return evidence.provenance.feeds_behind(ref for side in sides if side for ref in side.sources)


def refused_feeds(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    failures = explained.others(evidence.failures)
    fed = _fed(evidence) if failures else None
    for step in failures:
        if conflict := _unfit_heads(evidence, step):
            yield Symptom("head-count", (step, conflict), (step,), evidence.refusal == step.error)
        elif fed and (mask := _refused_mask(evidence, fed, step)):
            yield Symptom("mask-length", mask, (step,))
        elif fed and (row := _blank_row(evidence, fed, step)) is not None:
            yield Symptom("blank-mask", (step, fed.mask, row), (step,))
        elif fed and (cache := _unfit_cache(evidence, fed, step)):
            yield Symptom("cache-shape", cache, (step,))
        elif beyond := _beyond_table(evidence, fed, step):
            yield Symptom("position-limit", beyond, (step,))


def _unfit_heads(evidence: Evidence, step: Step) -> Conflict | None:
    """Features that the attributes cannot divide into heads, whatever is fed."""
    if not (step.spec.attribute("num_heads") or step.spec.attribute("q_num_heads")):
        return None
    for conflict in evidence.conflicts(step)[:1]:
        feeds = _behind(evidence, conflict.left, conflict.right)
        if conflict.holds is multiple and all(map(evidence.provenance.is_fixed, feeds)):
            heads = conflict.right.parts() if conflict.right else ()
            return conflict if any(part.how == "constant" for part in heads) else None
    return None


def _refused_mask(evidence: Evidence, fed: Fed, step: Step) -> WrongMask | None:
    """The mask has the wrong length, and the step fails on that length against that of the tokens."""
    if fed.lengths.mask in (None, fed.lengths.total):
        return None
    for conflict in evidence.conflicts(step):
        for side, other in ((conflict.left, conflict.right), (conflict.right, conflict.left)):
            if side and _measures_mask(evidence, fed, side) and _counts_keys(evidence, fed, step, other):
                return WrongMask(fed, step, conflict)
    return None


def _measures_mask(evidence: Evidence, fed: Fed, side: Term) -> bool:
    """Not so if the model itself lengthens the mask by the cache."""
    feeds = _behind(evidence, side)
    is_lengthened = side.number != fed.lengths.mask and any(map(fed.is_past, feeds))
    return any(map(fed.is_columns, feeds)) and not is_lengthened


def _counts_keys(evidence: Evidence, fed: Fed, step: Step, side: Term | None) -> bool:
    feeds = _behind(evidence, side)
    return any(map(fed.is_past, feeds)) or (step.spec.kind == GROUPED and any(map(fed.is_new, feeds)))


def _blank_row(evidence: Evidence, fed: Fed, step: Step) -> int | None:
    """A row of the mask without a 1, if the attention fails on counting them."""
    if step.spec.kind != GROUPED or not fed.lengths.mask:
        return None
    for conflict in evidence.conflicts(step)[:1]:
        counted = any(
            ref.kind != "axis" and ref.value.name == fed.mask for ref in _behind(evidence, conflict.left)
        )
        used = evidence.trace.feeds.values[fed.mask].any(axis=-1)
        if counted and conflict.left.number == 0 and not used.all():
            return int(used.argmin())
    return None


def _unfit_cache(evidence: Evidence, fed: Fed, step: Step) -> UnfitCache | None:
    """An axis of a cache that is declared free, although the attention's heads decide it."""
    provenance = evidence.provenance
    for conflict in evidence.conflicts(step)[:1]:
        if not (conflict.left.ref and conflict.right and conflict.holds is operator.eq):
            continue
        axis = provenance.root(conflict.left.ref)
        is_cache = any(c.reader is step.spec and c.input.name == axis.value.name for c in fed.decoder.caches)
        is_free = is_cache and axis.kind == "axis" and not (provenance.is_fixed(axis) or fed.is_past(axis))
        if is_free and all(map(provenance.is_fixed, _behind(evidence, conflict.right))):
            return UnfitCache(step, conflict, axis, int(conflict.right.number))
    return None


def _looks_up_table(evidence: Evidence, step: Step, conflict: Conflict) -> Value | None:
    """The table of positions whose rows a conflict is about."""
    rows = conflict.right and conflict.right.ref
    slot = _TABLES.get(step.spec.kind, len(step.operands))
    if not rows or rows.at != 0 or rows.value not in step.operands[slot : slot + 1]:
        return None
    table = evidence.provenance.root(rows).value
    return table if table.is_literal or step.op != "Gather" else None


def _beyond_table(evidence: Evidence, fed: Fed | None, step: Step) -> BeyondTable | None:
    for conflict in evidence.conflicts(step):
        table = _looks_up_table(evidence, step, conflict)
        if table is None or conflict.right is None or conflict.left.number < conflict.right.number:
            continue
        feeds = _behind(evidence, conflict.left)
        if step.op != "Gather" or (fed and _are_positions(fed, feeds)):
            return BeyondTable(fed, step, conflict, table, feeds)
    return None


def _are_positions(fed: Fed, feeds: list[Ref]) -> bool:
    """Whether indices count tokens, and do not depend on which tokens those are."""
    counting = [fed.is_position(ref) or fed.is_past(ref) or ref.value.name == fed.mask for ref in feeds]
    return any(counting) and all(
        counts or ref.kind == "axis" for counts, ref in zip(counting, feeds, strict=True)
    )


def accepted_feeds(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """A mask that is too short for cache and new tokens, to which nothing objects."""
    fed = None if evidence.failures or evidence.trace.feeds.faults else _fed(evidence)
    if fed is None or fed.lengths.mask is None or fed.lengths.mask >= fed.lengths.total:
        return
    step = _overwriting(evidence, fed) if fed.decoder.takes_buffer else _stretching(evidence, fed)
    if step:
        yield Symptom("stale-mask", WrongMask(fed, step), (step,))


def _overwriting(evidence: Evidence, fed: Fed) -> Step | None:
    """The attention that takes a full cache for a buffer, because the mask is no longer than the cache."""
    if _is_declared_buffer(evidence, fed) or _has_room(evidence, fed):
        return None
    for step in evidence.steps_of(fed.decoder.caches[0].reader.kind):
        total = step.operands[6]
        if total and any(map(fed.is_columns, evidence.provenance.feeds_behind([Ref("element", total)]))):
            return step
    return None


def _is_declared_buffer(evidence: Evidence, fed: Fed) -> bool:
    """Whether the model says that its cache keeps one length."""
    cache = fed.decoder.caches[0]
    length = (cache.input.dims or ())[cache.axis]
    if isinstance(length, int):
        return True
    results = [d.dims for d in evidence.model.graph.outputs if d.name in cache.reader.outputs[1:]]
    return bool(length) and (cache.input.dims in results or bool(re.match("max", str(length), re.IGNORECASE)))


def _has_room(evidence: Evidence, fed: Fed) -> bool:
    """Whether the mask or the cache ends in places that are not in use."""
    feeds = evidence.trace.feeds.values
    if not (fed.lengths.past and fed.lengths.mask):
        return True
    if fed.lengths.mask == fed.lengths.past and not feeds[fed.mask][..., -1].any():
        return True
    return not any(feeds[cache.input.name].take(-1, cache.axis).any() for cache in fed.decoder.caches)


def _stretching(evidence: Evidence, fed: Fed) -> Step | None:
    """The step that broadcasts a mask of one column over all keys."""
    if fed.lengths.mask != 1:
        return None
    provenance = evidence.provenance
    for step in evidence.steps_of(_STRETCHING):
        result = step.outputs[0]
        if result.shape[-1:] != (fed.lengths.total,):
            continue
        narrow = [Ref("axis", v, len(v.shape) - 1) for v in step.inputs if v.shape[-1:] == (1,)]
        if any(fed.is_columns(provenance.root(ref)) for ref in narrow):
            keys = provenance.feeds_behind([Ref("axis", result, len(result.shape) - 1)])
            if any(map(fed.is_past, keys)):
                return step
    return None
