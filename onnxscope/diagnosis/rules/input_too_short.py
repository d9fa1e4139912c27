"""An axis is shorter than the window of a convolution or a pooling.

Each layer that has a stride or lacks padding shortens the axis, so a stack of them needs a minimum length.
The two operators react differently to an axis that is too short. A pooling returns an empty tensor, and a
later node fails on it. A Conv raises an error at once, so no empty tensor ever exists.
"""

from onnxscope.diagnosis.families import zeros
from onnxscope.diagnosis.rule import rule

word = rule(
    "zero-dim",
    "pad inputs that are too short for the layers",
    "05-sizes-that-do-not-fit.ipynb",
    complaint="too short",
    module=__name__,
)(zeros.finding)
