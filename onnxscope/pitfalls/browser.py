"""The course's models for a browser, with what real releases of onnxruntime-web made of them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.pitfalls.examples import Arrays, Listing, require_name

RECORDING = Path(__file__).with_name("recorded.json")  # written by scripts/record_browser.py

_MODEL = """<ir_version: 9, opset_import: ["" : 18]>
halve (float[1, 1, 8, 8] image) => (float[1, 1, 4, 4] small)
    <float[1, 1, 3, 3] centre = {{0, 0, 0, 0, 1, 0, 0, 0, 0}}> {{
    [down] picked = Conv<{padding}, strides = [2, 2], kernel_shape = [3, 3]>(image, centre)
    [relu] small = Relu(picked)
}}"""
MODELS = {
    "same-padding": _MODEL.format(padding='auto_pad = "SAME_UPPER"'),
    "explicit-padding": _MODEL.format(padding="pads = [0, 0, 1, 1]"),
}


@dataclass(frozen=True, eq=False)
class BrowserCase:
    """A model that a lesson runs on WebGPU.

    Attributes:
        name: What `browser_case` takes.
    """

    name: str

    @property
    def listing(self) -> Listing:
        """The model in ONNX's text format."""
        return Listing(MODELS[self.name], "text")

    @property
    def model(self) -> Any:
        import onnx.parser

        return onnx.parser.parse_model(MODELS[self.name])

    @property
    def inputs(self) -> Arrays:
        """Each pixel is 10 times its row plus its column, so a result tells where it was read."""
        rows, columns = np.indices((8, 8), np.float32)
        return {"image": (10 * rows + columns)[None, None]}

    @property
    def recorded(self) -> str:
        """What `compare` printed for each release that was recorded, under a line that says so."""
        results = json.loads(RECORDING.read_text(encoding="utf-8"))[self.name]["results"]
        return "\n\n".join(
            ["These results were recorded in a real browser. Nothing ran here.", *results.values()]
        )


def browser_case(name: str) -> BrowserCase:
    """Return the case of this name.

    Raises:
        ValueError: If the course has no such case.
    """
    require_name("browser case", name, list(MODELS))
    return BrowserCase(name)
