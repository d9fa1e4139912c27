"""The models of `benchmarks.jobs`. Each gets a folder, with the files that its jobs read."""

import runpy
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import models

Feeds = dict[str, Any]

_TINY = """
import torch

class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.last = torch.nn.Embedding(100, 64), torch.nn.Linear(64, 64)
        self.places = torch.nn.Parameter(torch.randn(512, 64))

    def forward(self, input_ids):
        return self.last(torch.relu(self.words(input_ids) + self.places[: input_ids.shape[1]]))

def module():
    torch.manual_seed(0)
    return Tiny().eval()
"""
_DISTILBERT = """
import transformers

def module():
    return transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased").eval()
"""
_FOREST = """
import numpy, sklearn.ensemble

def estimator():
    rows = numpy.random.default_rng(0).normal(size=(500, 8))
    return sklearn.ensemble.RandomForestRegressor(20, random_state=0).fit(rows, rows.sum(1))
"""
_FUNCTION = """
import onnxruntime

def function():
    session = onnxruntime.InferenceSession("model.onnx")
    return lambda **feeds: session.run(None, feeds)
"""


def _tokens(names: list[str], length: int) -> Feeds:
    return {name: models.text(length)[name] for name in names}


def _as_encoder(folder: Path, names: list[str]) -> None:
    """The files for every job of a model that takes up to 512 tokens."""
    import onnxruntime

    for file, length in (("good", 128), ("long", 600), ("short", 48)):
        np.savez(folder / file, **_tokens(names, length))
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    outputs = zip(session.get_outputs(), session.run(None, _tokens(names, 128)), strict=True)
    np.savez(folder / "expected", **{output.name: array for output, array in outputs})
    (folder / "function.py").write_text(_FUNCTION)
    shutil.copy(folder / "model.onnx", folder / "other.onnx")
    frozen = onnx.load(folder / "model.onnx")
    for declared in frozen.graph.input:
        declared.type.tensor_type.shape.dim[1].dim_value = 128
    onnx.save(frozen, folder / "frozen.onnx")


def _exported(folder: Path, source: str, names: list[str]) -> None:
    import torch
    from onnxruntime.quantization import quantize_dynamic

    (folder / "module.py").write_text(source)
    module = runpy.run_path(str(folder / "module.py"))["module"]()
    feeds = {name: torch.tensor(feed) for name, feed in _tokens(names, 128).items()}
    axes = {name: {1: "sequence_length"} for name in [*names, "last_hidden_state"]}
    named = {"input_names": names, "output_names": ["last_hidden_state"], "dynamic_axes": axes}
    torch.onnx.export(
        module, (), folder / "model.onnx", kwargs=feeds, dynamo=False, opset_version=18, **named
    )
    quantize_dynamic(folder / "model.onnx", folder / "quantized.onnx")
    _as_encoder(folder, names)


def _fetched(folder: Path, loaded: models.Loaded) -> Feeds:
    shutil.copy(loaded[0], folder / "model.onnx")
    np.savez(folder / "good", **loaded[1])
    return loaded[1]


def _minilm(folder: Path) -> None:
    shutil.copy(models.minilm("model_quantized.onnx")[0], folder / "quantized.onnx")
    _as_encoder(folder, list(_fetched(folder, models.minilm())))


def _piper(folder: Path) -> None:
    feeds = _fetched(folder, models.piper())
    feeds["input"][0, 5] = 999
    np.savez(folder / "unknown", **feeds)


def _forest(folder: Path) -> None:
    from skl2onnx import to_onnx

    (folder / "estimator.py").write_text(_FOREST)
    rows = np.random.default_rng(1).normal(size=(100, 8)).astype(np.float32)
    onnx.save(
        to_onnx(runpy.run_path(str(folder / "estimator.py"))["estimator"](), rows), folder / "model.onnx"
    )
    np.savez(folder / "good", X=rows)


MAKERS: dict[str, Callable[[Path], object]] = {
    "MiniLM": _minilm,
    "Piper": _piper,
    "Kokoro": lambda folder: _fetched(folder, models.kokoro()),
    "tiny": lambda folder: _exported(folder, _TINY, ["input_ids"]),
    "forest": _forest,
    "distilbert": lambda folder: _exported(folder, _DISTILBERT, ["input_ids", "attention_mask"]),
}


def folder_of(name: str, root: Path) -> Path:
    """It is made once."""
    folder = root / name
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        MAKERS[name](folder)
        (folder / "complete").touch()
    return folder
