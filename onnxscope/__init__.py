"""A debugger for ONNX models."""

from onnxscope.diagnosis.check import check
from onnxscope.engine.record import record
