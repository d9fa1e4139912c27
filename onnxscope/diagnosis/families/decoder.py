"""What the rules on a decoder share: the lengths that it was fed, and the words for them."""

from dataclasses import dataclass

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.rule import Explained
from onnxscope.inputs.decoder import Decoder, Lengths, decoder_of, has_blank_cache, repeats_the_cache
from onnxscope.operators.terms import Ref, Term
from onnxscope.trace.steps import Step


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


def as_fed(evidence: Evidence) -> Fed | None:
    decoder = decoder_of(evidence.model)
    lengths = decoder and decoder.lengths(evidence.trace.feeds.values)
    return Fed(decoder, lengths) if decoder and lengths else None


def feeds_behind(evidence: Evidence, *sides: Term | None) -> list[Ref]:
    return evidence.provenance.feeds_behind(ref for side in sides if side for ref in side.sources)


def failures(evidence: Evidence, explained: Explained) -> list[tuple[Fed, Step]]:
    """The failed steps of a decoder that are still to be explained; none of any other model."""
    steps = explained.others(evidence.failures)
    fed = as_fed(evidence) if steps else None
    return [(fed, step) for step in steps] if fed else []


def tokens_in_words(fed: Fed) -> str:
    """Such as `5 cached tokens (past_key) and 1 new token (input_ids) make 6`."""
    lengths = fed.lengths
    new = f"{words.count(lengths.new, 'new token')} ({fed.decoder.tokens.name})"
    if not lengths.past:
        return f"there {'is' if lengths.new == 1 else 'are'} {new} and no cached ones"
    return f"{words.count(lengths.past, 'cached token')} ({fed.cache}) and {new} make {lengths.total}"


def mask_against_tokens(fed: Fed) -> str:
    return (
        f"the input {fed.mask} has {words.count(fed.lengths.mask or 0, 'column')}, but {tokens_in_words(fed)}"
    )


def mask_advice(evidence: Evidence, fed: Fed) -> str:
    decoder, lengths, feeds = fed.decoder, fed.lengths, evidence.trace.feeds.values
    if has_blank_cache(decoder, lengths, feeds):
        return (
            "the cache holds only zeros, which count as tokens: on the first step, feed a cache of length 0"
        )
    if repeats_the_cache(decoder, lengths, feeds):
        return f"the positions begin at 0, so {decoder.tokens.name} seems to hold the cached tokens again"
    advice = f"give {fed.mask} a column for each cached and each new token: "
    advice += f"{lengths.past} + {lengths.new} = {lengths.total}"
    if lengths.mask == lengths.new > lengths.past > 0 and not decoder.positions:
        advice += f"; but if {decoder.tokens.name} holds the cached tokens again, feed only the new ones"
    elif lengths.past and lengths.mask in (lengths.past, lengths.new):
        advice += "; in a generation loop, append a 1 to it for each new token"
    return advice


def mask_inputs(evidence: Evidence, fed: Fed) -> tuple[str, ...]:
    names = (fed.mask, fed.cache, fed.decoder.tokens.name)
    return tuple(name for name in evidence.model.feedable if name in names)
