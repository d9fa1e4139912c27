"""The exercises of the course. The questions are in the notebooks, and the replies in `hints`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.pitfalls import hints
from onnxscope.pitfalls.examples import GALLERY, Arrays, load, read_optional, require_name
from onnxscope.pitfalls.feedback import Feedback, wrong


@dataclass(frozen=True)
class _Question:
    pitfall: str
    example: object  # a wrong answer of the right form
    wanted: str  # that form in words
    reply: Callable[[Any], Feedback]
    has_own_files: bool = True  # whether it takes the files named exercise.* in the pitfall's folder


_NODE = "the name of a node, in quotes"

QUESTIONS = {
    "window-column": _Question("empty-crop", 5, "the number of a column", hints.window_column),
    "crop-size": _Question("empty-crop", [5, 7], "two whole numbers", hints.crop_size, has_own_files=False),
    "silent-copy": _Question("reshape-zero", [1, 2, 3, 4], "a shape of four sizes", hints.silent_copy),
    "reshape-target": _Question(
        "reshape-zero", [1, 4, 8], "three whole numbers", hints.reshape_target, has_own_files=False
    ),
    "best-box": _Question("no-detections", 0, "the index of a box", hints.best_box),
    "shortest-cache": _Question(
        "harmless-empties", 1, "a number of tokens", hints.shortest_cache, has_own_files=False
    ),
    "shared-norm": _Question("frozen-batch", 1.25, "a number with two decimals", hints.shared_norm),
    "unread-frames": _Question("short-input", "node_mean", _NODE, hints.unread_frames),
    "two-frames": _Question("short-input", 34, "a number of samples", hints.two_frames, has_own_files=False),
    "silent-chunk": _Question("late-iteration", 0, "the number of an iteration", hints.silent_chunk),
    "clip-length": _Question(
        "late-iteration", 64, "a number of samples", hints.clip_length, has_own_files=False
    ),
    "loud-band": _Question("float16-overflow", 0, "the index of a band", hints.loud_band),
    "quieter-clip": _Question(
        "float16-overflow", 1, "a whole number", hints.quieter_clip, has_own_files=False
    ),
    "narrowed-number": _Question("pad-int32", "/Sigmoid", _NODE, hints.narrowed_number),
    "slice-end": _Question("pad-int32", -1, "a whole number", hints.slice_end, has_own_files=False),
    "ten-columns": _Question("patch-windows", 48, "a width in pixels", hints.ten_columns),
    "first-difference": _Question("frozen-divisor", "/head/Gemm", _NODE, hints.first_difference),
    "repaired-score": _Question("static-export", 1.234, "a number with three decimals", hints.repaired_score),
    "attended-token": _Question(
        "decoder-cache", 0, "the position of a token", hints.attended_token, has_own_files=False
    ),
    "large-channel": _Question("outlier-channel", 0, "the index of a channel", hints.large_channel),
}


@dataclass(frozen=True, eq=False)
class Exercise:
    """A question of the course, with what is needed to answer it.

    Attributes:
        name: What `exercise` takes.
        model: The model to look into.
        inputs: Its feeds.
        expected: What PyTorch returns for them, or None if the exercise does not need it.
        activations: What each layer returns in PyTorch, or None likewise.
    """

    name: str
    model: Path = field(repr=False)
    inputs: Arrays = field(repr=False)
    expected: Arrays | None = field(repr=False)
    activations: Arrays | None = field(repr=False)

    def check(self, answer: object) -> Feedback:
        """Say whether the answer is correct, and give a hint that fits it if it is not."""
        question = QUESTIONS[self.name]
        form = f"Give {question.wanted}, such as `{question.example!r}`."
        if answer is None:
            return Feedback(False, "Not answered yet.", form)
        answer = _plain(answer)
        if _has_form(answer, question.example):
            return question.reply(answer)
        if isinstance(answer, float) and isinstance(question.example, int):
            return wrong(f"That is not a whole number. {form}")
        return wrong(form)


def exercise(name: str) -> Exercise:
    """Return the exercise of this name.

    Raises:
        ValueError: If the course has no such exercise.
    """
    require_name("exercise", name, list(QUESTIONS))
    question = QUESTIONS[name]
    pitfall, folder = load(question.pitfall), GALLERY / question.pitfall
    if not question.has_own_files:
        return Exercise(name, pitfall.model, pitfall.inputs, pitfall.expected, pitfall.activations)
    model = folder / "exercise.onnx"
    return Exercise(
        name,
        model if model.exists() else pitfall.model,
        read_optional(folder / "exercise.npz") or pitfall.inputs,
        read_optional(folder / "exercise-expected.npz"),
        read_optional(folder / "exercise-activations.npz"),
    )


def _plain(answer: object) -> object:
    """Take an answer as a student may copy it: as a NumPy value, a tuple, 9.0 for 9, or "Div /Div"."""
    if isinstance(answer, np.ndarray | np.generic):
        answer = answer.tolist()
    if isinstance(answer, list | tuple):
        return [_plain(item) for item in answer]
    if isinstance(answer, float) and answer.is_integer():
        return int(answer)
    if isinstance(answer, str):
        return answer.strip().rpartition(" ")[2]
    return answer


def _has_form(answer: object, example: object) -> bool:
    if isinstance(example, list):
        return isinstance(answer, list) and [type(item) for item in answer] == [int] * len(example)
    if isinstance(example, float):
        return type(answer) is int or (isinstance(answer, float) and math.isfinite(answer))
    return type(answer) is type(example)
