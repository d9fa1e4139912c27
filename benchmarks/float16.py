"""Repair T5-small and Flan-T5-small after conversion to float16, and hold each against its float32 model.

    python -m benchmarks.float16 [FOLDER]

It needs torch, transformers and onnxconverter-common. The exports are kept in FOLDER, if one is given.
Every figure is the signal-to-noise ratio of the stepped logits, on the sentence that the repair saw and on
others that it did not.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import onnxscope
from tests.support.models import session

MODELS = ["google-t5/t5-small", "google/flan-t5-small"]
SENTENCES = [
    ("translate English to German: The house is wonderful.", "Das Haus ist wunderbar."),
    ("translate English to French: We missed the last train and walked home.", "Nous avons raté le train."),
    (
        "summarize: The storm closed the harbour for three days, and the ferries stayed at anchor while "
        "the town repaired its sea wall, which had stood since 1890.",
        "the storm closed the harbour for three days.",
    ),
]
Feeds = dict[str, Any]


def all_feeds(name: str) -> list[Feeds]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    return [
        {
            "input_ids": np.array([tokenizer(source).input_ids]),
            "decoder_input_ids": np.array([[0, *tokenizer(target).input_ids[:-1]]]),
        }
        for source, target in SENTENCES
    ]


def export(name: str, path: Path, feeds: Feeds) -> None:
    import torch
    from transformers import T5ForConditionalGeneration

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.t5 = T5ForConditionalGeneration.from_pretrained(
                name, attn_implementation="eager", use_kernels=False
            )

        def forward(self, input_ids: Any, decoder_input_ids: Any) -> Any:
            return self.t5(input_ids=input_ids, decoder_input_ids=decoder_input_ids, use_cache=False).logits

    torch.onnx.export(
        Logits().eval(),
        tuple(map(torch.from_numpy, feeds.values())),
        path,
        input_names=list(feeds),
        output_names=["logits"],
        dynamic_axes={"input_ids": {1: "source"}, "decoder_input_ids": {1: "target"}},
        opset_version=17,
        dynamo=False,
    )


def by_onnxruntime(original: Path, blocked: list[str]) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(original), node_block_list=blocked)


def by_onnx_model(original: Path, blocked: list[str]) -> onnx.ModelProto:
    """This one removes the Casts that the function above leaves between two blocked nodes."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapped = OnnxModel(onnx.load(original))
    wrapped.convert_float_to_float16(
        use_symbolic_shape_infer=False, keep_io_types=False, node_block_list=blocked
    )
    return wrapped.model


def by_common(original: Path, blocked: list[str]) -> onnx.ModelProto:
    from onnxconverter_common.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(original), node_block_list=blocked)


CONVERTERS: dict[str, Callable[[Path, list[str]], onnx.ModelProto]] = {
    "OnnxModel.convert_float_to_float16": by_onnx_model,
    "onnxruntime.transformers.float16": by_onnxruntime,
    "onnxconverter_common.float16": by_common,
}


def decibels(path: Path, feeds: Feeds, wanted: Any) -> str:
    with onnxscope.record(path, feeds) as trace:
        if trace.failures:
            return f"fails at {trace.failures[0].title}"
        noise = np.square(trace.outputs[0].astype(np.float64) - wanted).sum()
    return f"{10 * math.log10(np.square(wanted).sum() / noise):.1f} dB" if np.isfinite(noise) else "NaN"


def half_share(path: Path) -> float:
    weights = onnx.load(path).graph.initializer
    half = sum(math.prod(w.dims) for w in weights if w.data_type == onnx.TensorProto.FLOAT16)
    return half / sum(math.prod(w.dims) for w in weights)


def fix(half: Path, feeds: Feeds, fixed: Path) -> dict[str, Any]:
    np.savez(inputs := half.with_name("inputs.npz"), **feeds)
    fixed.unlink(missing_ok=True)
    command = [sys.executable, "-m", "onnxscope", "fix", half, inputs, "-o", fixed, "--json"]
    started = time.monotonic()
    said = json.loads(subprocess.run(command, capture_output=True, text=True, check=False).stdout)
    print(f"fix took {time.monotonic() - started:.0f} s: {said['verdict']}, verified={said['verified']}")
    print(*said["changes"], *said["checks"], sep="\n")
    print(f"{len(said['node_block_list'])} of {len(onnx.load(half).graph.node)} nodes to block")
    onnx.checker.check_model(fixed, full_check=True)
    return said


def measure(name: str, folder: Path) -> None:
    original, half, fixed, again = (folder / f"{n}.onnx" for n in ("float32", "half", "fixed", "again"))
    sentences = all_feeds(name)
    if not half.exists():
        export(name, original, sentences[0])
        onnx.save(by_onnx_model(original, []), half)
    plain = session(original)
    wanted = [plain.run(None, feeds)[0].astype(np.float64) for feeds in sentences]
    del plain

    def show(label: str, path: Path) -> list[str]:
        figures = [decibels(path, *pair) for pair in zip(sentences, wanted, strict=True)]
        print(f"{label}: {', '.join(figures)}; {half_share(path):.1%} of weights in float16", flush=True)
        return figures

    show("converted", half)
    said = fix(half, sentences[0], fixed)
    if show("repaired", fixed)[1] == "NaN":
        said = fix(fixed.replace(folder / "once.onnx"), sentences[1], fixed)
        show("repaired again on the second sentence", fixed)
    for label, convert in CONVERTERS.items():
        try:
            onnx.save(convert(original, said["node_block_list"]), again)
        except (ValueError, AttributeError) as error:
            print(f"{label} raises {error!r}")
        else:
            show(f"converted again by {label}", again)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        for model in MODELS:
            print(model)
            place = Path(sys.argv[1] if sys.argv[1:] else temporary, Path(model).name)
            place.mkdir(parents=True, exist_ok=True)
            measure(model, place)
