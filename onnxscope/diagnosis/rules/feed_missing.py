"""The model has an input that you did not pass.

You must pass every input that has no default, under its exact name. Unless they are given `input_names`,
exporters may choose names such as `input.1` or `onnx::Add_0`. If one of your inputs has an unknown name and
fits the one that is missing, onnxscope renames it and goes on to look for further faults.
"""

from onnxscope.diagnosis.families import feeds
from onnxscope.diagnosis.rule import rule

word = rule("bad-feed", "feed every input of the model under its exact name", module=__name__)(feeds.finding)
