"""The lines of Python that turn a photo, a recording or a text into the inputs that a model declares."""

from pathlib import Path

from onnx import helper

from onnxscope.base import tensors
from onnxscope.model.graph import Declared

_NUMBERS = ("tensor(float)", "tensor(float16)", "tensor(double)")
_IDS = ("tensor(int64)", "tensor(int32)")
_USUAL_SIDE = 224


def for_photo(path: Path, wanted: list[Declared]) -> list[str]:
    target = next((each for each in wanted if _channel_axis(each) is not None), None)
    if target is None:
        return _declared(wanted, "an image")
    axes, channels = list(target.dims or ()), _channel_axis(target)
    mode = "L" if axes.pop(channels or 0) == 1 else "RGB"
    height, width = (size if _is_fixed(size) else _USUAL_SIDE for size in axes[-2:])
    lines = [
        "from PIL import Image",
        f"image = Image.open({str(path)!a}).convert({mode!r}).resize(({width}, {height}))",
        "array = np.atleast_3d(image)",
    ]
    if target.type in _NUMBERS:
        lines.append("array = array / 255  # then the model's mean and deviation, if it has any")
    if channels != -1:
        lines.append("array = array.transpose(2, 0, 1)")
    return _script(lines, target, "array[None]" if len(axes) == 3 else "array")


def for_recording(path: Path, wanted: list[Declared]) -> list[str]:
    target = next((each for each in wanted if _takes_samples(each)), None)
    if target is None:
        return _declared(wanted, "samples")
    *outer, length = target.dims or ()
    lines = [
        "import soundfile",
        "from scipy.signal import resample_poly",
        f"samples, rate = soundfile.read({str(path)!a}, always_2d=True)",
        "array = resample_poly(samples.mean(axis=1), 16000, rate)  # to the model's sampling rate",
    ]
    if _is_fixed(length):
        lines.append(f"array = np.pad(array, (0, {length}))[:{length}]")
    return _script(lines, target, f"array[{', '.join(['None'] * len(outer))}]" if outer else "array")


def for_text(source: Path | str, wanted: list[Declared]) -> list[str]:
    """For a file of text, or for the sentence itself. There are none if the model takes no token ids."""
    names = [each.name for each in wanted if each.type in _IDS and len(each.dims or ()) == 2]
    if not names:
        return []
    text = f"open({str(source)!a}, encoding='utf-8').read()" if isinstance(source, Path) else ascii(source)
    return _block(
        "from transformers import AutoTokenizer",
        "tokenizer = AutoTokenizer.from_pretrained(NAME)  # the model's name on Hugging Face, or its folder",
        f"tokens = tokenizer([{text}], truncation=True, return_tensors='np')",
        f"np.savez('inputs.npz', **{{name: tokens[name] for name in {names!a}}})",
    )


def _is_fixed(size: object) -> bool:
    return isinstance(size, int) and size > 0


def _channel_axis(declared: Declared) -> int | None:
    """Where an input that can hold an image has its colours: -3 or -1."""
    shape = declared.dims or ()
    if declared.type not in (*_NUMBERS, "tensor(uint8)") or len(shape) not in (3, 4):
        return None
    counts = (3, 1) if len(shape) == 4 else (3,)  # of three axes, a first of 1 is usually the batch
    return next((axis for count in counts for axis in (-3, -1) if shape[axis] == count), None)


def _takes_samples(declared: Declared) -> bool:
    """One long axis, behind at most a batch and one channel. A spectrogram has two long ones."""
    shape = declared.dims or ()
    return declared.type in _NUMBERS and 1 <= len(shape) <= 3 and all(size == 1 for size in shape[1:-1])


def _declared(wanted: list[Declared], what: str) -> list[str]:
    """Guessing the layout would give inputs that are wrong."""
    return (
        [f"No input is declared in a shape for {what}: use the model's own preprocessing."] if wanted else []
    )


def _script(lines: list[str], target: Declared, array: str) -> list[str]:
    dtype = helper.tensor_dtype_to_np_dtype(tensors.element_of(target.type)).name
    return _block(*lines, f"np.savez('inputs.npz', **{{{target.name!a}: {array}.astype({dtype!r})}})")


def _block(*lines: str) -> list[str]:
    return ["For example:", *(f"    {line}" for line in ("import numpy as np", *lines))]
