"""A Slice was asked for more elements than the axis has, and silently gave fewer.

As in Python, `table[:length]` stops at the end of the table and raises no error. The typical case is a text
that is longer than the model's table of positions. The Add that joins tokens and positions then fails, but
the Slice is the cause.
"""

from onnxscope.diagnosis.families import mismatches
from onnxscope.diagnosis.rule import rule

word = rule(
    "shape-mismatch",
    "cut the input to what the model has room for, or make what is sliced longer in the model",
    "06-tables-and-loops.ipynb",
    complaint="too long",
    module=__name__,
)(mismatches.finding)
