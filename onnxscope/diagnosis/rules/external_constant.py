"""A shape, an axis or a bound is stored as external data.

ONNX Runtime infers shapes before it opens the data file, so it refuses such a model. This comes from saving
with `size_threshold=0`; the default of 1024 bytes keeps small tensors in the model's own file.
"""

import re
from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.edit import EmbedSmallTensors

_REFUSAL = re.compile(r"Cannot parse data from external tensors.*?(?:for tensor: (\S+)|$)")


@rule("load-error", "save the model again with size_threshold=1024")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    if not evidence.plain_explained and (found := _REFUSAL.search(evidence.refusal)):
        what = f"The constant {found[1]}" if found[1] else "A constant"
        yield self.finding(
            f"{what} decides a shape and lies in external data, which {evidence.runtime} does not accept",
            symptom=evidence.blamed,
            fix=Fix("move the small tensors into the model's file", (EmbedSmallTensors(),)),
        )
