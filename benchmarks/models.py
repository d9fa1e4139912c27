"""The real models of the benchmarks, from Hugging Face, each with seeded feeds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

Loaded = tuple[str, dict[str, Any]]


def _ids(length: int) -> Any:
    return np.random.default_rng(0).integers(1, 100, (1, length))


def text(tokens: int) -> dict[str, Any]:
    ones = np.ones((1, tokens), np.int64)
    return {"input_ids": _ids(tokens), "attention_mask": ones, "token_type_ids": 0 * ones}


def minilm(file: str = "model.onnx", tokens: int = 128) -> Loaded:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), text(tokens)


def piper(phonemes: int = 60) -> Loaded:
    feeds = {"input": _ids(phonemes), "input_lengths": np.array([phonemes]), "scales": np.float32([0, 1, 0])}
    return hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ), feeds


def kokoro() -> Loaded:
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    feeds = {"input_ids": _ids(20), "style": style, "speed": np.float32([1])}
    return hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), feeds


MODELS: dict[str, Callable[[], Loaded]] = {"MiniLM": minilm, "Piper": piper, "Kokoro": kokoro}
