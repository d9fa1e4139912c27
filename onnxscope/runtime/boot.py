"""Start the worker in any Python that has NumPy and a runtime, with or without onnxscope installed."""

import os
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path += filter(None, os.environ.get("ONNXSCOPE_PATH", "").split(os.pathsep))
    sys.path[:] = [entry for entry in dict.fromkeys(sys.path) if Path(entry).resolve() != here]
    # An empty package stands in for ours, so that neither its __init__ nor its neighbours are imported.
    package = types.ModuleType("onnxscope")
    package.__path__ = [str(here.parent)]
    sys.modules["onnxscope"] = package

    from onnxscope.runtime.worker import main

    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])
