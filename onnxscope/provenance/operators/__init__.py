"""What each operator does to shapes and small numbers, one module for each family."""

from onnxscope.provenance.operators import (
    arithmetic,
    elementwise,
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
    "elementwise",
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
