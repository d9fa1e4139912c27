"""Write feeds as an .npz archive."""

import io
import zipfile
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors

_SMALL = 2**22  # characters


def as_npz(feeds: dict[str, Any]) -> bytes:
    """As np.savez, which cannot take every name."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in feeds.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return data.getvalue()


def fits_npz(array: tensors.Array) -> bool:
    """NumPy has none of the element types that ONNX numbers after complex128, such as bfloat16.

    It also pads each string to the longest, which can take thousands of times their size.
    """
    if array.dtype == object:
        if any(isinstance(text, bytes) or "\0" in str(text) for text in array.flat):
            return False  # as an array of NumPy's strings, a runtime would read it in another way
        lengths = [len(str(text)) for text in array.flat]
        return max(lengths, default=0) * array.size <= 10 * sum(lengths) + _SMALL
    return bool(tensors.element_for(array.dtype) <= TensorProto.COMPLEX128)
