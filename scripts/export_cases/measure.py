"""Run a model on plain ONNX Runtime and print the outcome as JSON.

usage: measure.py MODEL INPUTS optimized|unoptimized
This is a program of its own because some inputs kill the process.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort


def outcome(model: str, inputs: str, optimized: bool) -> dict[str, object]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    status = "load-error"
    try:
        stepper = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        status = "run-error"
        outputs = stepper.run(None, dict(np.load(inputs)))
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        return {"status": status, "message": str(error)}
    return {"status": "ok", "sound": all(value.size and np.isfinite(value).all() for value in outputs)}


if __name__ == "__main__":
    print(json.dumps(outcome(sys.argv[1], sys.argv[2], sys.argv[3] == "optimized")))
