"""Say what a file is when it is not an ONNX model, and what to do about it."""

_EXPORT = "Export it to ONNX first"


def recognize(head: bytes) -> str | None:
    """Describe a file by its first bytes; None if it may be a model."""
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "is empty. Export or download it again."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the file."
    if start.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--")):
        return "is a saved HTML page, not the model that it shows. Download the raw file instead."
    if head[4:8] == b"ORTM":
        return (
            "is in ONNX Runtime's .ort format, which has no ONNX graph. Use the .onnx that it was made from."
        )
    if head[4:8] == b"TFL3":
        return f"is a TensorFlow Lite model. {_EXPORT}."
    if head.startswith(b"PK\x03\x04"):
        if b".npy" in head[:400]:
            return "is a NumPy archive. The model comes first, and the inputs second."
        if b"data.pkl" in head or b"/data/" in head or b"byteorder" in head:
            return f"is a PyTorch checkpoint. {_EXPORT}, with torch.onnx.export."
        return "is a zip archive. Unpack it; if it is a PyTorch checkpoint, export it with torch.onnx.export."
    if head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        return f"is a Python pickle, such as a PyTorch checkpoint. {_EXPORT}, with torch.onnx.export."
    if head.startswith(b"\x93NUMPY"):
        return "is a NumPy array. The model comes first, and the inputs second."
    if head.startswith(b"\x1f\x8b"):
        return "is compressed with gzip. Unpack it first."
    if head.startswith(b"\x89HDF"):
        return f"is an HDF5 file, such as a Keras model. {_EXPORT}."
    if head.startswith(b"GGUF") or (head[8:10] == b'{"' and head[4:8] == bytes(4)):
        return f"holds weights (GGUF or safetensors) and no ONNX graph. {_EXPORT}."
    return None
