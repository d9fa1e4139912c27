"""A debugger for ONNX models."""
from onnxscope.engine.record import record
