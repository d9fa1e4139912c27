"""An input has a different dtype than the model declares.

ONNX never converts types by itself, and the runtime's message does not say which input it means. The usual
cause is that NumPy makes float64 arrays by default, while most models take float32. If a cast keeps the
values, onnxscope casts the input and goes on to look for further faults.

ONNX Runtime takes some arrays without a word, and reads other values than they hold: numbers in big-endian
order, and bytes in place of texts. The plain run then gets what your program's run would get.
"""

from onnxscope.diagnosis.families import feeds
from onnxscope.diagnosis.rule import rule

word = rule("bad-feed", "cast the feed to the declared dtype", module=__name__)(feeds.finding)
