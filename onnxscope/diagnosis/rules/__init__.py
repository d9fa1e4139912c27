"""The rules, one in each file.

They run in this order, and a failure belongs to the first that explains it.
"""

from importlib import import_module

from onnxscope.diagnosis.rule import Rule

FILE_RULES = ("missing-data", "opset-too-new", "external-constant", "stale-annotation")
_NAMES = (
    *(
        "feed-missing",
        "feed-extra",
        "feed-dtype",
        "feed-layout",
        "feed-shape",
        "feed-dimension",
        "empty-feed",
    ),
    *FILE_RULES,
    *("type-conflict", "no-kernel", "unknown-operator", "wrong-opset", "over-limit"),
    *("division-by-zero", "empty-slice", "nothing-selected", "input-too-short", "zero-size"),
    *("swallowed-surplus", "clamped-slice", "odd-size", "frozen-size", "size-mismatch", "wrong-rank"),
    *("index-out-of-range", "node-fails", "silent-mismatch"),
    *("masked-softmax", "float16-overflow", "non-finite", "optimizer-fault", "whole-model"),
    *("empty-reduction", "int32-slice-bound", "grouped-convtranspose", "unsorted-nodes", "output-shape"),
)
RULES: dict[str, Rule] = {name: import_module(f"{__name__}.{name.replace('-', '_')}").find for name in _NAMES}
