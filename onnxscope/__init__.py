"""A debugger for ONNX models."""
