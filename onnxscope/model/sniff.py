"""Say what a file is when it is not an ONNX model, and what to do about it."""

import re

_EXPORT = "Export it to ONNX first"
_ORDER = "The model comes first, and the inputs second."
_ZIP = rb"PK\x03\x04"
_TEXT = rb"(?i)(?:\xef\xbb\xbf)?\s*"  # in any case, after a byte order mark and white space

# How a file begins, and what it then is. The first that matches counts.
_SIGNATURES = {
    rb"\Z": "is empty. Export or download it again.",
    _TEXT + rb"version https://git-lfs": (
        "is a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the file."
    ),
    _TEXT + rb"<(!doctype|html|head|body|\?xml|!--)": (
        "is a saved HTML page, not the model that it shows. Download the raw file instead."
    ),
    rb".{4}ORTM": (
        "is in ONNX Runtime's .ort format, which has no ONNX graph. Use the .onnx that it was made from."
    ),
    rb".{4}TFL3": f"is a TensorFlow Lite model. {_EXPORT}.",
    # Safetensors begins with its header's length, whose first bytes can look like any other signature.
    rb'GGUF|.{4}\x00{4}\{"': f"holds weights (GGUF or safetensors) and no ONNX graph. {_EXPORT}.",
    _ZIP + rb".{0,392}\.npy": f"is a NumPy archive. {_ORDER}",
    _ZIP + rb".*(data\.pkl|/data/|byteorder)": f"is a PyTorch checkpoint. {_EXPORT}, with torch.onnx.export.",
    _ZIP: "is a zip archive. Unpack it; if it is a PyTorch checkpoint, export it with torch.onnx.export.",
    rb"\x80[\x02-\x05]": (
        f"is a Python pickle, such as a PyTorch checkpoint. {_EXPORT}, with torch.onnx.export."
    ),
    rb"\x93NUMPY": f"is a NumPy array. {_ORDER}",
    rb"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    rb"\x89HDF": f"is an HDF5 file, such as a Keras model. {_EXPORT}.",
}


def recognize(head: bytes) -> str | None:
    """Describe a file by its first bytes; None if it may be a model."""
    for signature, description in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return description
    return None
