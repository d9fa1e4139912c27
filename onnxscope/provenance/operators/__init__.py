"""What each operator does to shapes and small numbers, one module for each family."""

from onnxscope.provenance.operators import (
    arithmetic,
    classical,
    elementwise,
    fused,
    generating,
    indexing,
    products,
    recurrent,
    reductions,
    reshaping,
    selection,
    sequences,
    slicing,
    windows,
)

__all__ = [
    "arithmetic",
    "classical",
    "elementwise",
    "fused",
    "generating",
    "indexing",
    "products",
    "recurrent",
    "reductions",
    "reshaping",
    "selection",
    "sequences",
    "slicing",
    "windows",
]
