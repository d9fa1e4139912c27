"""Hold two exports of one model against each other, as they are and with one activation changed.

usage: python -m benchmarks.two_files NEW.onnx OLD.onnx [--dim NAME=SIZE ...]

It prints what the comparison says, and its time beside that of checking both files.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

import onnxscope

SWAPS = {"Erf": "Tanh", "Gelu": "Relu", "Relu": "Elu", "Sigmoid": "Tanh"}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def with_another_activation(path: Path, target: Path) -> str:
    """Save a copy in which the middle activation is another, and return that node's name."""
    model = onnx.load(path)
    activations = [node for node in model.graph.node if node.op_type in SWAPS]
    node = activations[len(activations) // 2]
    node.op_type = SWAPS[node.op_type]
    node.ClearField("attribute")
    onnx.save(model, target, save_as_external_data=True, location="changed.data")
    return str(node.name)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("new", type=Path)
    parser.add_argument("old", type=Path)
    parser.add_argument("--dim", action="append", default=[])
    arguments = parser.parse_args()
    dims = {name: int(size) for name, size in (each.split("=") for each in arguments.dim)}
    with onnxscope.record(arguments.new, dims=dims) as trace:
        feeds = trace.feeds.values
    print(onnxscope.compare(arguments.new, arguments.old, feeds))
    with tempfile.TemporaryDirectory() as folder:
        changed = Path(folder, "changed.onnx")
        name = with_another_activation(arguments.new, changed)
        _, both = timed(lambda: [onnxscope.check(path, feeds) for path in (changed, arguments.old)])
        report, checking = timed(lambda: onnxscope.check(changed, feeds, reference=arguments.old))
        compared, comparing = timed(lambda: onnxscope.compare(changed, arguments.old, feeds))
    print(f"changed {name}", report, compared, sep="\n")
    print(f"checking both takes {both:.1f} s")
    for what, seconds in (("check with reference=", checking), ("compare", comparing)):
        print(f"{what} takes {seconds:.1f} s, which is {seconds / both:.1f} times that")


if __name__ == "__main__":
    main()
