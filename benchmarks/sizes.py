"""Symbolic shapes, beside ONNX Runtime's `symbolic_shape_infer` and `onnx-shape-inference`.

    python -m benchmarks.sizes

An axis varies if real runs at several sizes differ in it. A contender has it right if its expression, in the
inputs' dimensions alone, gives the real size in every run. Times are CPU seconds from the file to the last
expression, as the median of several rounds.
"""

import logging
import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import onnxscope
from benchmarks.models import Loaded, minilm, piper
from tests.support.models import case, session

ROUNDS = 3
Formulas = dict[str, list[Any]]  # for each value, a number, an expression or None for each axis
Point = dict[str, int]
_FUNCTIONS = {"floor": math.floor, "ceiling": math.ceil, "Min": min, "Max": max, "Mod": lambda a, b: a % b}


def unet() -> Loaded:
    path, inputs = case("unet-odd-size-skip-concat")
    return str(path), {
        name: np.resize(feed, (*feed.shape[:2], 64, 64)) for name, feed in np.load(inputs).items()
    }


# The sizes of the free axes of the first input. Any other input's follow by name.
MODELS: dict[str, tuple[Callable[[], Loaded], list[tuple[int, ...]]]] = {
    "MiniLM": (minilm, [(1, 7), (2, 33), (3, 1), (5, 100)]),
    "Piper": (piper, [(1, 3), (2, 17), (3, 8), (1, 40)]),
    "U-Net": (unet, [(1, 8, 16), (2, 40, 24), (3, 16, 72), (1, 96, 8)]),
}


def _values(model: onnx.ModelProto) -> list[str]:
    return [name for node in model.graph.node for name in node.output if name]


def ours(path: str, feeds: dict[str, Any]) -> Formulas:
    found = onnxscope.sizes(path, feeds, tries=False)
    graph = found.analysis.dimensions.model.graph
    return {name: list(found.shapes.formulas(graph, name) or ()) for name in graph.producers}


def by_onnxruntime(path: str, feeds: dict[str, Any]) -> Formulas:
    """With the options that get it furthest. If it gives up, what it has inferred until then counts."""
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    inference = SymbolicShapeInference(2**31 - 1, auto_merge=True, guess_output_rank=True, verbose=0)
    inference._preprocess(onnx.load(path))
    try:
        while inference.run_:
            inference._infer_impl()
    except Exception as error:
        print(f"  symbolic_shape_infer gives up: {error!r}")
    return {
        name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for name, value in inference.known_vi_.items()
    }


def by_onnx_shape_inference(path: str, feeds: dict[str, Any]) -> Formulas:
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    model = infer_symbolic_shapes(onnx_ir.load(path), warn_on_missing=False)
    return {
        str(value.name): [dim if isinstance(dim, int) else dim.value for dim in value.shape or ()]
        for node in model.graph
        for value in node.outputs
    }


CONTENDERS = {
    "onnxscope": ours,
    "symbolic_shape_infer": by_onnxruntime,
    "onnx-shape-inference": by_onnx_shape_inference,
}


def _dims(declared: onnx.ValueInfoProto) -> list[Any]:
    return [dim.dim_param or dim.dim_value for dim in declared.type.tensor_type.shape.dim]


def real_runs(path: str, feeds: dict[str, Any], sizes: list[tuple[int, ...]]) -> list[tuple[Point, Formulas]]:
    """The shape of every value at each of these sizes."""
    model = onnx.load(path)
    names, declared = _values(model), {given.name: _dims(given) for given in model.graph.input}
    free = [dim for dim in declared[model.graph.input[0].name] if isinstance(dim, str)]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    running, runs = session(model, stepwise=True), []
    for chosen in sizes:
        point = dict(zip(free, chosen[-len(free) :], strict=True))
        given = {
            name: np.resize(f, [point.get(dim, dim) for dim in declared[name]]) for name, f in feeds.items()
        }
        runs.append((point, {n: list(a.shape) for n, a in zip(names, running.run(None, given), strict=True)}))
    return runs


def _evaluated(formula: Any, point: Point) -> Any:
    with suppress(NameError, SyntaxError, ZeroDivisionError):  # a made-up name says nothing of the inputs
        return eval(formula, dict(_FUNCTIONS), point) if isinstance(formula, str) else formula
    return None


def judged(formulas: Formulas, runs: list[tuple[Point, Formulas]]) -> dict[tuple[str, int], str]:
    """For each varying axis: right, wrong or open."""
    verdicts = {}
    for name, shape in runs[0][1].items():
        for axis in range(len(shape)):
            real = [shapes[name][axis] for _, shapes in runs]
            if len(set(real)) > 1:
                formula = formulas[name][axis] if len(formulas.get(name, ())) == len(shape) else None
                said = [_evaluated(formula, point) for point, _ in runs]
                verdicts[name, axis] = "open" if None in said else "right" if said == real else "wrong"
    return verdicts


def timed(function: Callable[..., Any], *arguments: Any, clock: Callable[[], float]) -> tuple[Any, float]:
    seconds = []
    for _ in range(ROUNDS):
        start, result = clock(), function(*arguments)
        seconds.append(clock() - start)
    return result, statistics.median(seconds)


def own_times(path: str, feeds: dict[str, Any], runs: list[tuple[Point, Formulas]]) -> str:
    """By the wall clock, because `check` works in other processes."""
    found, analysis = timed(lambda: onnxscope.sizes(path, feeds, tries=False), clock=time.perf_counter)
    _, check = timed(onnxscope.check, path, feeds, clock=time.perf_counter)
    written, seconds = found.to_dict()["inputs"], []
    for point, _ in runs:
        shapes = {name: [point.get(dim, dim) for dim in dims] for name, dims in written.items()}
        seconds.append(timed(found.accepts, shapes, clock=time.perf_counter)[1])
    longest = 1000 * max(seconds)
    return f"sizes without runs {analysis:.2f} s, check {check:.2f} s, accepts at most {longest:.1f} ms"


def main() -> None:
    logging.disable(logging.WARNING)
    for title, (load, sizes) in MODELS.items():
        path, feeds = load()
        runs, right = real_runs(path, feeds, sizes), {}
        print(f"{title} ({Path(path).name}): {own_times(path, feeds, runs)}")
        for name, contender in CONTENDERS.items():
            formulas, seconds = timed(contender, path, feeds, clock=time.process_time)
            verdicts = judged(formulas, runs)
            right[name] = {axis for axis, verdict in verdicts.items() if verdict == "right"}
            print(
                f"  {name:22} {len(right[name]):5} of {len(verdicts)} right,",
                f"{list(verdicts.values()).count('wrong')} wrong,",
                f"{len(right[name] - right['onnxscope'])} that onnxscope lacks, {seconds:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
