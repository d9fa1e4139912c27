"""Words for the lengths that a decoder was fed."""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.decoder import Fed
from onnxscope.inputs.decoder import has_blank_cache, repeats_the_cache


def tokens(fed: Fed) -> str:
    """Such as `5 cached tokens (past_key) and 1 new token (input_ids) make 6`."""
    lengths = fed.lengths
    new = f"{words.count(lengths.new, 'new token')} ({fed.decoder.tokens.name})"
    if not lengths.past:
        return f"there {'is' if lengths.new == 1 else 'are'} {new} and no cached ones"
    return f"{words.count(lengths.past, 'cached token')} ({fed.cache}) and {new} make {lengths.total}"


def mask_against_tokens(fed: Fed) -> str:
    return f"the input {fed.mask} has {words.count(fed.lengths.mask or 0, 'column')}, but {tokens(fed)}"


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
