"""The memory that `watch` keeps over 100,000 calls: python -m benchmarks.watching"""

import os
import tracemalloc

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser
import onnxruntime

import onnxscope

CALLS, BUDGET = 100_000, 64 * 10**6


def peak_memory() -> str:
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[n] x) => (float[n] y) { y = Neg(x) }""")
    session, x = onnxruntime.InferenceSession(model.SerializeToString()), np.arange(4000, dtype=np.float32)
    tracemalloc.start()
    with onnxscope.watch(memory=BUDGET) as calls:
        for at in range(CALLS):
            session.run(None, {"x": x + at})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f} MB at most, of {BUDGET / 1e6:.0f} MB, over {len(calls):,} calls"


if __name__ == "__main__":
    print(peak_memory())
