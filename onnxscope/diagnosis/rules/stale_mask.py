"""A decoder's attention mask is too short for its cache and the new tokens, but the model runs.

GroupQueryAttention then treats the cache as a preallocated buffer with unused room, and writes the new
tokens over cached ones. An attention that is built from standard operators broadcasts a mask of one column
over all the keys.

A cache can be such a buffer on purpose. onnxscope assumes so if the model declares a fixed length for the
cache, or if the cache or the mask ends in zeros. The finding is a warning if the mask is exactly as long as
the cache or as the new tokens, and otherwise only a note.
"""

import re
from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.decoder import Fed, as_fed, mask_advice, mask_against_tokens, mask_inputs
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step

_STRETCHING = "Add And Expand Mul Or Sub Where"
_IF_NO_BUFFER = "unless the cache is a buffer, give the mask a column for each cached and each new token"


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """A mask that is too short for cache and new tokens, to which nothing objects."""
    fed = None if evidence.failures or evidence.trace.feeds.faults else as_fed(evidence)
    if fed is None or fed.lengths.mask is None or fed.lengths.mask >= fed.lengths.total:
        return
    step = _overwriting(evidence, fed) if fed.decoder.takes_buffer else _stretching(evidence, fed)
    if step:
        yield Symptom("stale-mask", (fed, step), (step,))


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


def _effect(fed: Fed, step: Step) -> str:
    lengths, title = fed.lengths, step.title
    if not fed.decoder.takes_buffer:
        return f"{title} silently stretches the one column over all {lengths.total} keys"
    return (
        f"{title} silently takes the cache for a buffer: it writes the new keys and values over cached ones, "
        f"and gives back {words.count(lengths.past, 'position')} instead of {lengths.total}"
    )


@rule(
    "shape-mismatch",
    "make the mask as long as the cache and the new tokens together",
    "13-decoding-loop.ipynb",
)
def word(self: Rule, evidence: Evidence, facts: tuple[Fed, Step]) -> Finding:
    fed, step = facts
    buffer = "if the cache is meant to be a buffer that is reused, this is as it should be"
    # A mask that was not lengthened, or covers only the new tokens. Any other may mark the part in use.
    is_typical = fed.lengths.mask in (fed.lengths.past, fed.lengths.new, 1)
    return self.finding(
        mask_against_tokens(fed),
        "warning" if is_typical else "note",
        help=mask_advice(evidence, fed) if is_typical else _IF_NO_BUFFER,
        symptom=Place.at(step),
        inputs=mask_inputs(evidence, fed),
        cause=_effect(fed, step),
        also=(buffer,) if fed.decoder.takes_buffer else (),
    )
