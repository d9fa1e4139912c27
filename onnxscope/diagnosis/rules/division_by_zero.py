"""An integer is divided by 0.

Dividing a float by 0 gives Inf or NaN, but dividing an integer by 0 is an error. The origin is the node
that computed the divisor. That is typically `count - 1` for a count of 1, or the length of an empty tensor.
"""

from onnxscope.diagnosis.families import zeros
from onnxscope.diagnosis.rule import rule

_HELP = "to accept such inputs, divide by Max(divisor, 1) in the model, and set the result for 0 with Where"
word = rule("other", _HELP, module=__name__)(zeros.finding)
