"""An input has a different dtype than the model declares.

ONNX never converts types by itself, and the runtime's message does not say which input it means. The usual
cause is that NumPy makes float64 arrays by default, while most models take float32. If a cast keeps the
values, onnxscope casts the input and goes on to look for further faults.
"""

from onnxscope.diagnosis.families import feeds
from onnxscope.diagnosis.rule import rule

word = rule("bad-feed", "cast the feed to the declared dtype", module=__name__)(feeds.finding)
