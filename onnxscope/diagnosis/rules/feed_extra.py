"""You passed an input that the model does not have.

ONNX Runtime refuses names that it does not know. Often the argument exists in the PyTorch code but is never
used, so the exporter dropped it. Or a tokenizer returns more than the model takes, such as
`token_type_ids`.
"""

from onnxscope.diagnosis.families import feeds
from onnxscope.diagnosis.rule import rule

word = rule("bad-feed", "leave the feed out", module=__name__)(feeds.finding)
