"""Two inputs give different sizes to the same named dimension.

When two axes have the same name, as the length of the tokens and that of their mask do, the model promises
that they are equal. ONNX Runtime does not check this, and fails later at the node where the two meet. If
they never clash, this finding is only a note.
"""

from onnxscope.diagnosis.families import feeds
from onnxscope.diagnosis.rule import rule

word = rule("bad-feed", "give the dimension one size in every input", module=__name__)(feeds.finding)
