"""Rank the pieces of a quantized model by the error that each makes on the float model's operands.

Nothing runs before it is asked for.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from onnxscope.base import tensors, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.progress import progress
from onnxscope.comparing.comparison import Difference, Gain
from onnxscope.comparing.measure import decibels
from onnxscope.comparing.quantization import advice, probing
from onnxscope.comparing.quantization.pieces import (
    Piece,
    find_pieces,
    is_qoperator,
    narrow_steps,
    with_float_values,
)
from onnxscope.comparing.quantization.probing import Disturbed, PieceRunner
from onnxscope.comparing.quantization.rescaling import rescale
from onnxscope.comparing.quantization.shipped import Harm, Shipped, shipped
from onnxscope.engine.plain import PlainRun
from onnxscope.model.build import build
from onnxscope.model.graph import Model
from onnxscope.runtime import pool
from onnxscope.runtime.failure import RefusedError
from onnxscope.trace.trace import Trace

_SECONDS = 60  # for following all errors to the output, and for each plain run
_SAME_OUTPUT = 80  # dB


def ranking_for(a: Trace, b: Trace) -> "PieceRanking | None":
    """None unless one model has more quantized steps than the other, which then counts as the float one."""
    if a.model is b.model:
        return None
    ours, theirs = ({step.spec for step in narrow_steps(trace)} for trace in (a, b))
    if len(ours) == len(theirs):
        return None
    return PieceRanking(a, b) if len(ours) < len(theirs) else PieceRanking(b, a)


class PieceRanking:
    def __init__(self, exact: Trace, quantized: Trace) -> None:
        self.exact, self._quantized = exact, quantized
        self._remarks: list[str] = []
        self._gains: dict[tuple[Piece, ...], Gain | str] = {}

    def judge_on(self, output: str | None, logits: bool | None) -> None:
        self._output = shipped(self.exact, self._quantized, output, logits)

    def lines(self, most: int) -> list[str]:
        with pool.reusing():
            return advice.lines(self, most)

    def worst(self, most: int) -> list[Difference]:
        return list(self._ranked.values())[:most]

    def names(self, most: int) -> list[str]:
        return [name for piece in list(self._ranked)[:most] for name in piece.names]

    def gain(self, most: int) -> Gain | str:
        chosen = tuple(self._ranked)[:most]
        if chosen not in self._gains:
            try:
                self._gains[chosen] = self._try(chosen)
            except OnnxscopeError as error:
                self._gains[chosen] = words.shorten(str(error), 200)
        return self._gains[chosen]

    def remarks(self) -> list[str]:
        _ = self._ranked
        remarks = list(self._remarks)
        if any(step.path for step in narrow_steps(self._quantized)):
            remarks.append("quantized nodes inside a body or a function were not run alone")
        if self.exact.feeds.generated and self.exact.feeds.values:
            remarks.append("the inputs were generated, and real ones may rank the layers in another order")
        return remarks

    @cached_property
    def _model(self) -> Model:
        return with_float_values(self.exact, self._quantized)

    @cached_property
    def _pieces(self) -> list[Piece]:
        return find_pieces(self.exact, self._quantized, self._model)

    @cached_property
    def _ranked(self) -> dict[Piece, Difference]:
        """The pieces whose results differ, worst first."""
        self._remarks = []
        with closing(PieceRunner(self.exact, self._quantized, self._model, self._pieces)) as runner:
            alone = self._run_alone(runner)
            by_own_error = sorted(alone, key=lambda piece: -alone[piece].damage)
            effects = self._follow_to_output(runner, by_own_error)
        for piece, harm in effects.items():
            alone[piece] = replace(alone[piece], output_noise=harm.noise, kl=harm.kl, top1=harm.top1)
        ranked = sorted(by_own_error, key=lambda piece: -effects[piece].size if piece in effects else 1)
        return {piece: replace(alone[piece], megabytes=self._megabytes([piece])) for piece in ranked}

    def _megabytes(self, chosen: Collection[Piece]) -> float:
        return probing.added_bytes(self.exact.model, self._model, self._pieces, chosen) / 1e6

    def _run_alone(self, runner: PieceRunner) -> dict[Piece, Difference]:
        pieces = [piece for piece in self._pieces if piece.layers]
        entries, failures = {}, []
        with progress("Running each layer") as update:
            for at, piece in enumerate(pieces):
                update(at / len(pieces), words.count(at, "layer"))
                try:
                    entries[piece] = runner.difference(piece)
                except (RefusedError, OnnxscopeError) as error:
                    failures.append(words.shorten(f"{piece.layers[-1]}: {error}", 200))
        if failures:
            layers = words.count(len(failures), "layer")
            self._remarks.append(f"not ranked: {layers} that could not be run alone, such as {failures[0]}")
        return {piece: entry for piece, entry in entries.items() if entry.kind == "value"}

    def _follow_to_output(self, runner: PieceRunner, pieces: list[Piece]) -> dict[Piece, Harm]:
        """The harm that each piece alone does to the output, for as many as there is time for.

        A layer's own error can mislead: it may be small beside outliers that a later node clips away.
        """
        effects: dict[Piece, Harm] = {}
        try:
            for piece, harm in self._effects(runner, pieces) if pieces else ():
                effects[piece] = harm
        except (RefusedError, OnnxscopeError) as error:
            layers = words.count(len(pieces) - len(effects), "layer")
            reason = words.shorten(str(error), 200)
            self._remarks.append(f"{layers} ranked by their own error, and not by the output's: {reason}")
        return effects

    def _effects(self, runner: PieceRunner, pieces: list[Piece]) -> Iterator[tuple[Piece, Harm]]:
        deadline = time.monotonic() + _SECONDS
        with closing(Disturbed(self.exact, pieces, self._output)) as model, progress("Ranking") as update:
            if not model.repeats_the_trace():
                raise OnnxscopeError("a second run of the float model does not give the same output")
            for at, piece in enumerate(pieces):
                update(at / len(pieces), words.count(at, "layer"))
                yield piece, model.harm(runner.errors(piece))
                if time.monotonic() > deadline and piece is not pieces[-1]:
                    raise OnnxscopeError(f"the others took all of {_SECONDS} s")

    @cached_property
    def _output(self) -> Shipped:
        return shipped(self.exact, self._quantized)

    @pool.reusing()
    def _try(self, chosen: tuple[Piece, ...]) -> Gain:
        model, before = self._model, self._harm_as_it_is
        in_float = probing.with_followers(self._pieces, chosen)
        proto = probing.hybrid(self.exact.model, model, self._pieces, in_float)
        rescaled = rescale(proto, self.exact, model, in_float)
        hybrid = build(proto, model.weights, model.name, None, self._quantized.backend.limits)
        after = self._harm(hybrid)
        is_static = any(
            node.op == "QuantizeLinear" or is_qoperator(node) for node in self._quantized.model.nodes
        )
        return Gain(
            self._output.value.name,
            decibels(before.noise),
            decibels(after.noise),
            # ONNX Runtime may quantize a float layer again when it stands between two roundings.
            unoptimized=decibels(self._harm(hybrid, "none").noise) if is_static else None,
            megabytes=self._megabytes(chosen),
            kl=_both(before.kl, after.kl),
            top1=_both(before.top1, after.top1),
            calibrated=tuple(rescaled) if is_static else (),
        )

    @cached_property
    def _harm_as_it_is(self) -> Harm:
        draws = any(step.spec.is_random for step in self.exact.steps)
        if draws and decibels(self._harm(self.exact.model).noise) < _SAME_OUTPUT:
            raise OnnxscopeError("the model draws random numbers")
        return self._harm(self._quantized.model)

    def _harm(self, model: Model, level: str = "default") -> Harm:
        """To the output of a plain run, against the float trace. Raises OnnxscopeError."""
        output, feeds = self._output.value, self.exact.feeds.values
        outcome = PlainRun(model, feeds, self._quantized.backend, level).wait(seconds=_SECONDS)
        if outcome is None:
            raise OnnxscopeError(f"a run took more than {_SECONDS} s")
        if outcome.failed:
            raise OnnxscopeError(f"a run failed: {outcome.message}")
        content = outcome.outputs[[declared.name for declared in model.graph.outputs].index(output.name)]
        if content.data is None:
            raise OnnxscopeError(f"{output.name} is too large")
        if content.shape != output.shape:
            shapes = f"{words.brackets(output.shape)} against {words.brackets(content.shape)}"
            raise OnnxscopeError(f"{output.name} is {shapes}")
        return self._output.harm(tensors.decode(content.element, content.shape, content.data))


def _both(before: float | None, after: float | None) -> tuple[float, float] | None:
    return None if before is None or after is None else (before, after)
