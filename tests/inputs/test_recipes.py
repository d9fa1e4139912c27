"""The error for a photo, a recording or a text has a script, which makes inputs that the model takes."""

import sys
import textwrap
import wave
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest

import onnxscope


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def error_for(inputs, declared):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18]> g ({declared}) => (int64[n] y) {{ y = Shape(x) }}'
    )
    with pytest.raises(onnxscope.OnnxscopeError) as raised:
        onnxscope.check(model, inputs)
    return str(raised.value)


def made_by_the_script(inputs, declared, **names):
    exec(textwrap.dedent(error_for(inputs, declared).partition("For example:\n")[2]), names)
    with np.load("inputs.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize(
    ("declared", "shape", "dtype", "pixel"),
    [
        ("float[b, 3, 20, 30] x", (1, 3, 20, 30), "float32", [1, 0, 0.2]),
        ("float[1] gain, float16[b, h, w, 3] x", (1, 224, 224, 3), "float16", [1, 0, 0.2]),
        ("uint8[20, 30, 3] x", (20, 30, 3), "uint8", [255, 0, 51]),
        ("float[1, 1, 28, 28] x", (1, 1, 28, 28), "float32", [0.299 + 0.114 * 0.2]),
    ],
)
def test_a_photo(declared, shape, dtype, pixel):
    pytest.importorskip("PIL.Image").new("RGB", (50, 40), (255, 0, 51)).save("it's.png")
    x = made_by_the_script("it's.png", declared)["x"]
    assert (x.shape, x.dtype) == (shape, dtype)
    first = x[0, :, 0, 0] if shape[1] == len(pixel) else x.reshape(-1, len(pixel))[0]
    assert first.tolist() == pytest.approx(pixel, abs=0.005)


@pytest.fixture
def recording():
    """Half a second in stereo at 8 kHz, whose channels have a mean of 0.25."""
    with wave.open("tone.wav", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.tile(np.array([16384, 0], "<i2"), 4000).tobytes())
    return "tone.wav"


@pytest.mark.parametrize(
    ("declared", "shape"),
    [("float[b, n] x", (1, 8000)), ("float[1, 1, 9000] x", (1, 1, 9000)), ("float[n] x", (8000,))],
)
def test_a_recording(recording, declared, shape):
    pytest.importorskip("soundfile")
    x = made_by_the_script(recording, declared)["x"]
    assert (x.shape, x.dtype) == (shape, "float32")
    assert x.flat[4000] == pytest.approx(0.25, abs=0.005)


def test_no_script_is_guessed_for_a_spectrogram(recording):
    message = error_for(recording, "float[1, 80, 3000] x")
    assert "the model's own preprocessing" in message and "For example" not in message


@pytest.mark.parametrize("given", ["words.txt", "A café, twice."])
def test_a_sentence(given, monkeypatch):
    def tokenizer(texts, **options):
        return {"x": np.array([[len(word) for word in texts[0].split()]]), "unused": np.zeros(1)}

    library = SimpleNamespace(AutoTokenizer=SimpleNamespace(from_pretrained=lambda name: tokenizer))
    monkeypatch.setitem(sys.modules, "transformers", library)
    Path("words.txt").write_text("A café, twice.", encoding="utf-8")
    made = made_by_the_script(given, "int64[b, n] x", NAME="mine")
    assert {name: array.tolist() for name, array in made.items()} == {"x": [[1, 5, 6]]}


def test_a_sentence_that_is_too_long_for_a_name():
    assert "AutoTokenizer" in error_for("Far too many words. " * 20, "int64[b, n] x")


@pytest.mark.parametrize(
    ("given", "declared"), [("words.txt", "float[b, n] x"), ("my inputs.npz", "int64[b, n] x")]
)
def test_no_tokenizer_for_a_model_without_ids_or_for_a_missing_file(given, declared):
    Path("words.txt").write_text("Some words.", encoding="utf-8")
    assert "tokenizer" not in error_for(given, declared)
