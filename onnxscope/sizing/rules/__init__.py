"""What operators do to symbolic shapes and numbers.

A rule in `operators/` words one run, so its formula holds only while each of its branches goes the same way.
The operators that branch on sizes all the time have a rule here that holds on both sides. `bridge` serves all
others with their rules from `operators/`.
"""

from onnxscope.sizing.rules import bounds, items, sequences, shapes

__all__ = ["bounds", "items", "sequences", "shapes"]
