"""Find the mask whose padding a computed index goes back to."""

import numpy as np

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Value


def padding_mask(evidence: Evidence, index: Ref) -> Value | None:
    """A feed of 0 and 1 behind the index, in which a row begins with 0."""
    provenance = evidence.provenance
    if provenance.root(index).value.role == "input":
        return None
    feeds = dict.fromkeys(ref.value for ref in provenance.feeds_behind([index]) if ref.kind != "axis")
    for feed in feeds:
        if feed.is_tensor and feed.shape and feed.dtype.kind in "iubf":
            mask = provenance.read(feed)
            if np.isin(mask, (0, 1)).all() and mask.any() and not mask[..., 0].all():
                return feed
    return None
