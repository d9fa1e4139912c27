"""Export the models of onnxscope.pitfalls from their PyTorch sources.

    pip install -e ".[export]"
    python scripts/build_pitfalls.py [NAME ...]

To add a pitfall, write faulty.py and fixed.py in a new folder of the gallery, a recipe in
pitfall_recipes.py and a table in catalogue.toml. An exercise.py beside them is exported too, for an
exercise on a model whose source the student does not see.
"""

import argparse
import contextlib
import importlib.util
import io
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
from pitfall_recipes import RECIPES, Feeds, Recipe

GALLERY = Path(__file__).resolve().parents[1] / "onnxscope" / "pitfalls" / "gallery"
OPSET = 18
STACK_TRACE = "pkg.torch.onnx.stack_trace"


def build(name: str, recipe: Recipe) -> None:
    folder = GALLERY / name
    fixed_recipe = replace(recipe, dynamic=recipe.fixed_dynamic or recipe.dynamic)
    write_model(folder / "faulty.py", folder / "model.onnx", recipe, [recipe.example])
    # PyTorch may fail on the faulty source too, so the reference is the fixed one.
    fixed = write_model(
        folder / "fixed.py", folder / "fixed.onnx", fixed_recipe, [recipe.example, recipe.inputs]
    )
    archives = {"inputs": recipe.inputs, "good": recipe.good_inputs, "exercise": recipe.exercise_inputs}
    archives |= reference_values(fixed, recipe, recipe.inputs)
    if (folder / "exercise.py").exists():
        module = write_model(folder / "exercise.py", folder / "exercise.onnx", recipe, [recipe.example])
        values = reference_values(module, recipe, recipe.exercise_inputs or recipe.inputs)
        archives |= {f"exercise-{stem}": arrays for stem, arrays in values.items()}
    for stem, arrays in archives.items():
        if arrays is not None:
            np.savez_compressed(folder / f"{stem}.npz", **arrays)


def write_model(source: Path, target: Path, recipe: Recipe, agreeing: list[Feeds]) -> torch.nn.Module:
    """Export a source, check that the file agrees with PyTorch on these feeds, and return the module."""
    module = instantiate(source, recipe)
    model = export(module, recipe)
    scrub(model, source)
    onnx.checker.check_model(model, full_check=True)
    for feeds in agreeing:
        assert_same_as_pytorch(model, module, feeds)
    onnx.save(model, target)
    print(f"{target.parent.name}/{target.name}: {len(model.graph.node)} nodes, {model.ByteSize():,} bytes")
    return module


def reference_values(module: torch.nn.Module, recipe: Recipe, feeds: Feeds) -> dict[str, Feeds]:
    """What the lessons need from PyTorch, by the stem of the file that holds it."""
    values = {}
    if recipe.keeps_outputs:
        values["expected"] = dict(zip(recipe.outputs, call(module, feeds), strict=True))
    if recipe.keeps_activations:
        values["activations"] = activations(module, feeds)
    return values


def activations(module: torch.nn.Module, feeds: Feeds) -> Feeds:
    """What each of the module's children returns, in the order in which they run."""
    names = {child: name for name, child in module.named_children()}
    found = {}

    def keep(child: torch.nn.Module, _: object, result: torch.Tensor) -> None:
        found[names[child]] = result.numpy()

    with contextlib.ExitStack() as hooks:
        for child in names:
            hooks.enter_context(child.register_forward_hook(keep))
        call(module, feeds)
    return found


def call(module: torch.nn.Module, feeds: Feeds) -> list[np.ndarray]:
    returned = module(*map(torch.from_numpy, feeds.values()))
    return [tensor.numpy() for tensor in (returned if isinstance(returned, tuple) else (returned,))]


def instantiate(source: Path, recipe: Recipe) -> torch.nn.Module:
    """Make the source's module. One seed gives the faulty and the fixed one the same weights."""
    spec = importlib.util.spec_from_file_location(source.stem, source)
    # TorchScript finds a class's source text through sys.modules.
    sys.modules[source.stem] = namespace = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(namespace)
    torch.manual_seed(0)
    module = getattr(namespace, recipe.class_name)().eval().requires_grad_(False)
    if recipe.set_weights:
        recipe.set_weights(module)
    return module


def export(module: torch.nn.Module, recipe: Recipe) -> onnx.ModelProto:
    example = tuple(map(torch.from_numpy, recipe.example.values()))
    if recipe.exporter == "dynamo":
        shapes = tuple(recipe.dynamic.get(name) for name in recipe.example)
        options = {"dynamo": True, "dynamic_shapes": shapes, "external_data": False}
    else:
        # Only a verbose TorchScript export keeps the source lines.
        options = {"dynamo": False, "dynamic_axes": recipe.dynamic, "verbose": True}
    if recipe.exporter == "script":
        module = torch.jit.script(module)
    with tempfile.TemporaryDirectory() as scratch, silenced():
        path = Path(scratch, "model.onnx")
        torch.onnx.export(
            module,
            example,
            path,
            input_names=list(recipe.example),
            output_names=recipe.outputs,
            opset_version=OPSET,
            **options,
        )
        return onnx.load(path)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Hide the exporters' standard output, which the verbose one writes from C++."""
    sys.stdout.flush()
    saved = os.dup(1)
    with Path(os.devnull).open("w") as null, contextlib.redirect_stdout(io.StringIO()):
        os.dup2(null.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def scrub(model: onnx.ModelProto, source: Path) -> None:
    """Keep only the stack frames that lie in `source`, under its bare file name."""

    def own_frames(trace: str, frame_start: str) -> str:
        frames = re.split(f"(?m)^(?={frame_start})", trace)
        return "".join(frame.replace(str(source), source.name) for frame in frames if str(source) in frame)

    for node in nodes(model.graph):
        if node.doc_string:
            node.doc_string = own_frames(node.doc_string, r".*\(\d+\): ")
        for entry in node.metadata_props:
            if entry.key == STACK_TRACE:
                entry.value = own_frames(entry.value, r' *File "').strip()


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def assert_same_as_pytorch(model: onnx.ModelProto, module: torch.nn.Module, feeds: Feeds) -> None:
    expected = call(module, feeds)
    actual = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = 1e-2 if ours.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="the pitfalls to build (default: all)")
    names = parser.parse_args().names or list(RECIPES)
    if unknown := [name for name in names if name not in RECIPES]:
        parser.error(f"no recipe for {', '.join(unknown)}; choose from {', '.join(RECIPES)}")
    sys.dont_write_bytecode = True  # the gallery ships as it lies
    warnings.simplefilter("ignore")  # several sources earn a TracerWarning on purpose
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for name in names:
        build(name, RECIPES[name])


if __name__ == "__main__":
    main()
