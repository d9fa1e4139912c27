"""Run model.onnx on inputs.npz. This needs only onnxruntime."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

here = Path(__file__).resolve().parent
with np.load(here / "inputs.npz") as archive:
    feeds = {name: array.astype(object) if array.dtype.kind == "U" else array for name, array in archive.items()}

print("onnxruntime", onnxruntime.__version__, flush=True)
session = onnxruntime.InferenceSession(str(here / "model.onnx"), providers=["CPUExecutionProvider"])
for output, value in zip(session.get_outputs(), session.run(None, feeds)):
    print(ascii(output.name), getattr(value, "shape", None), ascii(value).replace("\\n", "\n"))
