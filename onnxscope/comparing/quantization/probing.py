"""Run one piece on the float model's operands, and follow its error through the float model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.comparing.comparison import Difference, measured
from onnxscope.comparing.measure import REPEATABLE, Allowance
from onnxscope.comparing.quantization import splicing
from onnxscope.comparing.quantization.pieces import Piece, main_values
from onnxscope.engine.plain import whole_program
from onnxscope.engine.plain_session import PlainSession
from onnxscope.engine.store import Store
from onnxscope.model.build import build
from onnxscope.model.graph import Model
from onnxscope.runtime.client import Worker
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

_MOST_SESSIONS = 64  # in one worker; each keeps its weights and its threads


class PieceRunner:
    """Runs pieces alone, with the runtime's optimizations: a fused integer kernel has errors of its own."""

    def __init__(self, exact: Trace, quantized: Trace, model: Model) -> None:
        self._exact, self._model = exact, model
        self._ours, self._theirs = main_values(exact), main_values(quantized)
        self._steps = {step.spec: step for step in exact.steps if step.frame is exact.root}
        self._backend = quantized.backend
        self._store = Store(Worker(self._backend, stepping=False), model.weights, budget=0)

    def difference(self, piece: Piece, allowance: Allowance) -> Difference:
        """The piece's worst result, as a difference at its last layer."""
        step = self._steps[piece.layers[-1]]
        entries = [
            measured(step, name, self._exact.read(self._ours[name]), array, allowance)
            for name, array in self._results(piece).items()
        ]
        return replace(max(entries, key=lambda entry: entry.damage), rewritten=True)

    def errors(self, piece: Piece) -> dict[str, Any]:
        """What the piece adds to each float value that it stands for."""
        found = {}
        for name, array in self._results(piece).items():
            wanted = self._exact.read(self._ours[name])
            if wanted.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    found[name] = np.where(array == wanted, 0, array - wanted).astype(wanted.dtype)
        return found

    def close(self) -> None:
        self._store.close()

    def _results(self, piece: Piece) -> dict[str, Any]:
        operands = {name: self._operand(name) for name in piece.operands}
        proto = splicing.piece_alone(self._model, piece, operands)
        model = build(proto, self._model.weights, self._model.name, None, self._backend.limits)
        if self._store.runs % _MOST_SESSIONS == _MOST_SESSIONS - 1:
            self._store.close()
        program = whole_program(model, operands, "default", self._backend)
        results, _ = self._store.run(program, [Content.of(array) for array in operands.values()])
        return dict(zip(piece.results, map(self._store.read, results), strict=True))

    def _operand(self, name: str) -> Any:
        """The float model's value, in the type that the other model has there."""
        array = self._exact.read(self._ours[name])
        return array.astype(self._theirs[name].dtype, copy=False) if name in self._theirs else array


class Disturbed:
    """The float model, loaded once, with an input for an error to add to each result of the pieces."""

    def __init__(self, exact: Trace, pieces: list[Piece], output: Value) -> None:
        values, model = main_values(exact), exact.model
        results = [values[name] for piece in pieces for name in piece.results]
        zeros = {value.name: np.zeros((), value.dtype) for value in results if value.dtype.kind == "f"}
        proto = splicing.with_added_errors(model, zeros, output.name)
        disturbed = build(proto, model.weights, model.name, None, exact.backend.limits)
        self._session = PlainSession(disturbed, exact.backend, "none")
        self._feeds = exact.feeds.values | _as_feeds(zeros)
        self._output, self._wanted = output, exact.read(output)

    def repeats_the_trace(self) -> bool:
        """It does not if the model draws random numbers."""
        return self.noise({}) <= REPEATABLE

    def noise(self, errors: dict[str, Any]) -> float:
        """What these errors make of the output; infinite if it changes its shape or the run fails."""
        *_, outputs = self._session.results(self._feeds | _as_feeds(errors))
        if outputs is None or self._output.step is None:
            return math.inf
        entry = measured(self._output.step, self._output.name, self._wanted, outputs[0])
        return math.inf if entry.kind == "shape" else entry.damage

    def close(self) -> None:
        self._session.close()


def _as_feeds(errors: dict[str, Any]) -> dict[str, Any]:
    return {splicing.error_input(name): array for name, array in errors.items()}
