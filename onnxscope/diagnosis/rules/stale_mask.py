"""A decoder's attention mask is too short for its cache and the new tokens, but the model runs.

GroupQueryAttention then treats the cache as a preallocated buffer with unused room, and writes the new
tokens over cached ones. An attention that is built from standard operators broadcasts a mask of one column
over all the keys.

A cache can be such a buffer on purpose. onnxscope assumes so if the model declares a fixed length for the
cache, or if the cache or the mask ends in zeros. The finding is a warning if the mask is exactly as long as
the cache or as the new tokens, and otherwise only a note.
"""

from onnxscope.base import words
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


@rule(
    "shape-mismatch",
    "make the mask as long as the cache and the new tokens together",
    "13-decoding-loop.ipynb",
)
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
