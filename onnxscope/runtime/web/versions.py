"""Which opsets and IR versions a bundle takes. Older releases refuse a newer one without a word."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import parser

from onnxscope.runtime.failure import Failure

_OPSETS, _IR_VERSIONS = range(13, 40), range(7, 20)


def example(opset: int = _OPSETS[0], ir_version: int = _IR_VERSIONS[0]) -> bytes:
    """A model that every release runs, unless it is too new."""
    head = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    return bytes(
        parser.parse_model(head + "g (float[1] x) => (float[1] y) { y = Neg(x) }").SerializeToString()
    )


class Newest(NamedTuple):
    opset: int
    ir_version: int

    @staticmethod
    def seen_by(loading: Callable[[list[bytes]], int]) -> "Newest":
        """`loading` says how many models load before the first that does not."""
        opsets = loading([example(opset=opset) for opset in _OPSETS[1:]])
        ir_versions = loading([example(ir_version=version) for version in _IR_VERSIONS[1:]])
        return Newest(_OPSETS[opsets], _IR_VERSIONS[ir_versions])

    def refusal(self, model: bytes | str) -> Failure | None:
        try:
            proto = onnx.load_from_string(Path(model).read_bytes() if isinstance(model, str) else model)
        except DecodeError:
            return None
        opset = max(
            (each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), default=0
        )
        if opset > self.opset:
            message = f"The runtime loads no model of opset {opset}, and loads one of opset {self.opset}."
            return Failure("compile", message, "opset-too-new", versions=(opset, self.opset))
        if (has := proto.ir_version) > self.ir_version:
            message = f"The runtime loads no model of IR version {has}, and loads one of {self.ir_version}."
            return Failure("compile", message, "ir-too-new", versions=(has, self.ir_version))
        return None
