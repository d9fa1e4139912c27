"""A debugger for ONNX models that lives in Jupyter. The names in `__all__` are its public interface.

Each name is imported when it is first used, so that the command line starts without NumPy and onnx.
"""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
    from onnxscope.magic import load_ipython_extension as load_ipython_extension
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

_HOMES = {
    "Debugger": "onnxscope.debugger",
    "Finding": "onnxscope.diagnosis.finding",
    "Limits": "onnxscope.limits",
    "OnnxscopeError": "onnxscope.errors",
    "Report": "onnxscope.diagnosis.report",
    "Step": "onnxscope.trace.steps",
    "Trace": "onnxscope.trace.trace",
    "check": "onnxscope.examination.examination",
    "compare": "onnxscope.comparing",
    "debug": "onnxscope.debugger",
    "load_ipython_extension": "onnxscope.magic",
    "record": "onnxscope.engine.record",
    "sizes": "onnxscope.examination.sizing",
    "sweep": "onnxscope.experiments.sweep",
    "watch": "onnxscope.watching",
}


def _public(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]
    if name.isidentifier() and importlib.util.find_spec(f"onnxscope.{name}"):  # such as pitfalls
        return importlib.import_module(f"onnxscope.{name}")
    raise AttributeError(f"module 'onnxscope' has no attribute {name!r}")


if not TYPE_CHECKING:  # a type checker must still refuse a name that does not exist
    __getattr__ = _public


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def upload() -> Any:
    """A widget that takes a model and its inputs from your computer, and debugs them."""
    from onnxscope.debugger import debug
    from onnxscope.widgets.upload import UploadForm

    return UploadForm(debug)


if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _public("load_ipython_extension")(_shell)
