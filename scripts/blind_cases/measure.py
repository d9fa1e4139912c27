"""Run a model on plain ONNX Runtime and print the outcome as JSON. A crash ends only this process.

usage: measure.py MODEL FEEDS (optimized | unoptimized)
"""

import json
import os
import sys
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime


def measure(model: str, feeds: str, level: str) -> dict[str, Any]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if level == "unoptimized":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        return {"runtime": "load-error", "message": str(error)}
    try:
        outputs = session.run(None, dict(np.load(feeds)))
    except Exception as error:
        return {"runtime": "run-error", "message": str(error)}
    floats = [value for value in outputs if isinstance(value, np.ndarray) and value.dtype.kind == "f"]
    return {"runtime": "ok", "message": None, "finite": all(np.isfinite(value).all() for value in floats)}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
