"""An input has the right sizes in the wrong order.

Image libraries give height, width and channels, while PyTorch models take the channels first. onnxscope
applies the transpose that fits, and goes on to look for further faults.
"""

from onnxscope.diagnosis.families import feeds
from onnxscope.diagnosis.rule import rule

word = rule("bad-feed", "transpose the feed", module=__name__)(feeds.finding)
