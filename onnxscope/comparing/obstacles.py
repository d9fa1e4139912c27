"""What keeps a page from running a model, and the remedy. `check` and `compare` both use these words."""

import json
from typing import NamedTuple
from urllib.parse import quote

from onnxscope.base import tensors, words
from onnxscope.model.graph import Declared, Model
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.web_setup import TYPES
from onnxscope.trace.steps import Step

_HEAVY = 10**9  # bytes; a lighter model that runs out of memory has another fault than its weights
_OTHER_BUNDLE = "another bundle or release of onnxruntime-web"


class Obstacle(NamedTuple):
    what: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.what.removesuffix('.')}; {self.remedy}"


def of_model(model: Model, failure: Failure, runtime: str) -> Obstacle | None:
    """Why the whole model was refused, if that is one of the known limits of a page."""
    if failure.reason in ("opset-too-new", "ir-too-new") and failure.versions:
        return too_new(failure, runtime)
    if failure.reason == "unpassable":
        return _unpassable(model, failure)
    if failure.reason == "no-shader-f16":
        return _without_f16("The model", runtime)
    if failure.stage == "compile" and failure.reason in ("wasm-memory", "size-overflow"):
        return _too_large(model, failure, runtime)
    return None


def of_step(step: Step, failure: Failure, runtime: str) -> Obstacle | None:
    """The same for a node. The step may be that of another runtime."""
    if failure.reason == "no-shader-f16":
        return _without_f16(step.title, runtime)
    if failure.reason == "wasm-memory":
        return Obstacle(
            f"{step.title} needs more memory than {runtime} can have: {words.shorten(failure.message, 200)}",
            "WebAssembly has 4 GB at most, so give the model smaller inputs",
        )
    if failure.reason != "no-kernel":
        return None
    types = list(dict.fromkeys(tensors.type_label(value.type) for value in step.inputs))
    what = f"{runtime} has no kernel for {step.title}" + f" on {words.listing(types)}" * bool(types)
    if step.op == "Cast" and isinstance(target := step.spec.attribute("to"), int):
        types.append(tensors.type_label(tensors.tensor_type(target)))
        what += f" to {types[-1]}"
    wide = [name for name in types if name in ("float64", "float16", "bfloat16")]
    retyping = f"export this part in float32 in place of {wide[0]}, or " if wide else ""
    return Obstacle(what, f"{retyping}see whether {_OTHER_BUNDLE} has the kernel")


def too_new(failure: Failure, runtime: str) -> Obstacle:
    """This holds outside a browser too."""
    assert failure.versions
    (has, most), what = failure.versions, version_name(failure)
    package = "onnxruntime-web" if runtime.startswith("onnxruntime-web") else "onnxruntime"
    return Obstacle(
        f"The model has {what} {has}, and {runtime} accepts up to {most}",
        f"export with {what} {most} or lower, or upgrade {package}",
    )


def version_name(failure: Failure) -> str:
    if failure.reason == "ir-too-new":
        return "IR version"
    return "opset" if failure.subject in ("", "ai.onnx") else f"{failure.subject} opset"


def _without_f16(who: str, runtime: str) -> Obstacle:
    return Obstacle(
        f"{who} computes in float16, and the adapter of {runtime} lacks the feature shader-f16",
        'give such a device a float32 model: a page can ask adapter.features.has("shader-f16")',
    )


def _unpassable(model: Model, failure: Failure) -> Obstacle:
    ports = [("input", each) for each in model.required] + [("output", each) for each in model.graph.outputs]
    odd = [(role, declared) for role, declared in ports if not _is_passable(declared)]
    if not odd:
        what = (
            f"A page cannot pass one of the model's inputs or outputs: {words.shorten(failure.message, 200)}"
        )
        return Obstacle(what, "give the model only tensors of the common types as inputs and outputs")
    named = [f"the {role} {each.name}, which is {tensors.type_label(each.type)}" for role, each in odd[:3]]
    remedies = dict.fromkeys(_remedy(model, declared) for _, declared in odd[:3])
    more = f", nor {len(odd) - 3:,} more" if odd[3:] else ""
    return Obstacle(f"A page cannot pass {', nor '.join(named)}{more}", "; ".join(remedies))


def _is_passable(declared: Declared) -> bool:
    return not declared.type or tensors.type_proto(declared.type, None).tensor_type.elem_type in TYPES


def _remedy(model: Model, declared: Declared) -> str:
    maker = model.graph.producers.get(declared.name)
    if maker and maker.op == "ZipMap" and maker.inputs:
        return (
            f"make {maker.inputs[0]}, which ZipMap reads, the output in its place, "
            'as skl2onnx does with options={"zipmap": False}'
        )
    if declared.type.startswith("tensor"):
        return "pass float32, and cast it inside the model"
    return "pass plain tensors in its place, one for each item or joined into one"


def _too_large(model: Model, failure: Failure, runtime: str) -> Obstacle | None:
    size = sum(path.stat().st_size for path in model.weights.files if path.is_file())
    if size < _HEAVY:
        return None
    return Obstacle(
        f"{runtime} cannot load the model's {words.size(size)}: {words.shorten(failure.message, 200)}",
        "WebAssembly has 4 GB at most, and a page reads each file into one buffer: "
        "quantize the weights, or cut the model into several",
    )


def external_data(model: Model, refusal: Failure) -> Obstacle:
    """`refusal` is that of a page which passed the model alone. Names are written as JavaScript texts."""
    names = list(model.weights.locations)
    files = [
        f"{{ path: {json.dumps(name)}, data: {json.dumps(quote(name, errors='replace'))} }}" for name in names
    ]
    return Obstacle(
        f"A page must pass {words.listing(names)} too, or the model does not load: "
        + words.shorten(refusal.message, 300),
        f"give InferenceSession.create the option externalData: [{', '.join(files)}], "
        "where data is the file's address on your site",
    )
