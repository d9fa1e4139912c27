"""What `watch` costs: in time on MiniLM and on a decoding loop, and in memory over 100,000 calls.

    python -m benchmarks.watching

The decoding loop needs Optimum with its ONNX Runtime backend.
"""

import os
import statistics
import time
import tracemalloc
from collections.abc import Callable

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser
import onnxruntime

import onnxscope
from benchmarks.models import minilm

ROUNDS, CALLS, BUDGET = 24, 100_000, 64 * 10**6


def embedding() -> Callable[[], object]:
    path, feeds = minilm()
    session = onnxruntime.InferenceSession(path)
    return lambda: [session.run(None, feeds) for _ in range(30)]


def decoding() -> Callable[[], object]:
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM

    model = ORTModelForCausalLM.from_pretrained("distilbert/distilgpt2", export=True)
    prompt = torch.tensor([[464, 2068, 7586, 21831]])
    options = {"min_new_tokens": 100, "max_new_tokens": 100, "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def overhead(work: Callable[[], object]) -> str:
    """Each round runs the work without and with a watch, and they take turns to go first."""
    work()
    rounds = []
    for at in range(ROUNDS):
        plain = seconds(work) if at % 2 else 0
        with onnxscope.watch():
            watched = seconds(work)
        plain = plain or seconds(work)
        rounds.append((watched / plain, plain))
    ratio, plain = map(statistics.median, zip(*rounds, strict=True))
    return f"{ratio - 1:+.1%} on {plain:.2f} s"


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
    print("MiniLM:", overhead(embedding()), flush=True)
    print("distilgpt2, 100 tokens:", overhead(decoding()), flush=True)
    print("memory:", peak_memory())
