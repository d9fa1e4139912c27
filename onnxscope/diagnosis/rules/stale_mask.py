"""A decoder's mask is too short for its cache and the new tokens, and the runtime does not object.

GroupQueryAttention then takes the cache for a buffer with room to spare, and writes the new tokens over
cached ones. Plain operators stretch a mask of one column over all keys. A cache is taken to be a buffer on
purpose if the model declares one length for it, or if it or the mask ends in zeros. It is only a note
unless the mask is as long as the cache or as the new tokens.
"""

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.decoder import WrongMask
from onnxscope.diagnosis.wording import decoder

_IF_NO_BUFFER = "unless the cache is a buffer, give the mask a column for each cached and each new token"


def _effect(wrong: WrongMask) -> str:
    lengths, title = wrong.fed.lengths, wrong.step.title
    if not wrong.fed.decoder.takes_buffer:
        return f"{title} silently stretches the one column over all {lengths.total} keys"
    return (
        f"{title} silently takes the cache for a buffer: it writes the new keys and values over cached ones, "
        f"and gives back {words.count(lengths.past, 'position')} instead of {lengths.total}"
    )


@rule("shape-mismatch", "make the mask as long as the cache and the new tokens together")
def word(self: Rule, evidence: Evidence, wrong: WrongMask) -> Finding:
    fed = wrong.fed
    buffer = "if the cache is meant to be a buffer that is reused, this is as it should be"
    # A mask that was not lengthened, or covers only the new tokens. Any other may mark the part in use.
    is_typical = fed.lengths.mask in (fed.lengths.past, fed.lengths.new, 1)
    return self.finding(
        decoder.mask_against_tokens(fed),
        "warning" if is_typical else "note",
        help=decoder.mask_advice(evidence, fed) if is_typical else _IF_NO_BUFFER,
        symptom=Place.at(wrong.step),
        inputs=decoder.mask_inputs(evidence, fed),
        cause=(_effect(wrong),),
        also=(buffer,) if fed.decoder.takes_buffer else (),
    )
