"""A debugger for ONNX models that lives in Jupyter. The names in `__all__` are its public interface."""

import sys
from typing import Any

from onnxscope import pitfalls
from onnxscope.comparing import compare
from onnxscope.debugger import Debugger, debug
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.engine.record import record
from onnxscope.errors import OnnxscopeError
from onnxscope.examination.examination import check
from onnxscope.examination.sizing import sizes
from onnxscope.experiments.sweep import sweep
from onnxscope.limits import Limits
from onnxscope.magic import load_ipython_extension
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace
from onnxscope.watching import watch

__all__ = [
    "Debugger",
    "Finding",
    "Limits",
    "OnnxscopeError",
    "Report",
    "Step",
    "Trace",
    "check",
    "compare",
    "debug",
    "pitfalls",
    "record",
    "sizes",
    "sweep",
    "upload",
    "watch",
]


def upload() -> Any:
    """A widget that takes a model and its inputs from your computer, and debugs them."""
    from onnxscope.widgets.upload import UploadForm

    return UploadForm(debug)


if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
