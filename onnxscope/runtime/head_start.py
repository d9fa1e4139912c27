"""Start the workers of a command before its imports, so that they are busy meanwhile.

This module must stay light: it imports neither NumPy nor onnx.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxscope.base.limits import Limits
from onnxscope.runtime import pool
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.process import Process

_CHOOSING_A_RUNTIME = {"runtime", "python", "providers", "custom_ops"}


@contextmanager
def head_start(model: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Offer the block a stepping worker, and one for the plain run that is already loading the model."""
    # Unlike Path.is_file, this does not raise on a name that is too long.
    if options.keys() & _CHOOSING_A_RUNTIME or not os.path.isfile(model):  # noqa: PTH113
        yield
        return
    backend = Backend(limits=options.get("limits") or Limits())
    path = Path(model).parent.resolve() / Path(model).name  # as the loader will name it
    with pool.offering([Process(backend, stepping=False, ahead=path), Process(backend, stepping=True)]):
        yield
