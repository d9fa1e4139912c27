"""A debugger for ONNX models that lives in Jupyter. The names in `__all__` are its public interface.

Each name is imported when it is first used, so that the command line starts without NumPy and onnx.
PYTEST_DONT_REWRITE keeps pytest from warning about a package with a plugin that was imported before it.
"""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxscope import pitfalls
    from onnxscope.api.compare import compare
    from onnxscope.api.debugger import Debugger, debug
    from onnxscope.api.fix import fix
    from onnxscope.api.magic import load_ipython_extension as load_ipython_extension
    from onnxscope.api.record import record
    from onnxscope.api.watch import watch
    from onnxscope.base.errors import OnnxscopeError
    from onnxscope.base.limits import Limits
    from onnxscope.checking.examination import check
    from onnxscope.diagnosis.finding import Finding
    from onnxscope.diagnosis.report import Report
    from onnxscope.sweeps.sweep import sweep
    from onnxscope.trace.steps import Step
    from onnxscope.trace.trace import Trace
    from onnxscope.trials.sizing import sizes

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
    "fix",
    "pitfalls",
    "record",
    "sizes",
    "sweep",
    "upload",
    "watch",
]

_HOMES = {
    "Debugger": "onnxscope.api.debugger",
    "Finding": "onnxscope.diagnosis.finding",
    "Limits": "onnxscope.base.limits",
    "OnnxscopeError": "onnxscope.base.errors",
    "Report": "onnxscope.diagnosis.report",
    "Step": "onnxscope.trace.steps",
    "Trace": "onnxscope.trace.trace",
    "check": "onnxscope.checking.examination",
    "compare": "onnxscope.api.compare",
    "debug": "onnxscope.api.debugger",
    "fix": "onnxscope.api.fix",
    "load_ipython_extension": "onnxscope.api.magic",
    "record": "onnxscope.api.record",
    "sizes": "onnxscope.trials.sizing",
    "sweep": "onnxscope.sweeps.sweep",
    "watch": "onnxscope.api.watch",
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
    from onnxscope.api.debugger import debug
    from onnxscope.widgets.upload import UploadForm

    return UploadForm(debug)


if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _public("load_ipython_extension")(_shell)
