"""Run the files of a loop again, and measure how far two calls' logits are apart."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.engine.record import Options, backend_for, load_for
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.graph import Model, Node
from onnxscope.runtime.session import InSession
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.runner import Runner
from onnxscope.watching.records import WatchedModel
from onnxscope.watching.sessions import as_it_ran


class Runs(ExitStack):
    """Each file is loaded once, and stays so until the end of the `with` block."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self._loaded: dict[WatchedModel, tuple[Model, Runner]] = {}

    def model(self, watched: WatchedModel) -> Model:
        """Raises OnnxscopeError if its file is gone."""
        if watched not in self._loaded:
            if watched.source is None:
                raise OnnxscopeError(watched.lost)
            given = InSession(as_it_ran(watched), watched.settings)
            backend = backend_for(given, self._options)
            model = load_for(given, backend)
            runner = Runner(model, Feeds({}, {}, []), backend)
            self.enter_context(runner.working(bounded=False))  # the verdict needs them, and they are counted
            self._loaded[watched] = model, runner
        return self._loaded[watched][0]

    def run(self, watched: WatchedModel, feeds: Mapping[str, Any]) -> Observation:
        self.model(watched)
        laid_out = {name: np.asarray(feed, order="C") for name, feed in feeds.items()}
        return self._loaded[watched][1].run(Change(feeds=laid_out))

    def tolerance(self, watched: WatchedModel) -> float:
        return measure.Tolerance("float32", len(self.model(watched).nodes)).whole

    def is_noisy(self, watched: WatchedModel) -> bool:
        """Whether it rounds what it computes to integers, so that two right ways give other numbers."""
        return any(map(_quantizes, self.model(watched).nodes))


def _quantizes(node: Node) -> bool:
    if node.op == "MatMulNBits":
        return bool(node.attribute("accuracy_level") == 4)
    is_fused = node.op == "QAttention" or bool(node.attribute("kv_cache_bit_width"))
    return is_fused or node.op.startswith(("DynamicQuantize", "QuantizeLinear"))


def gap(ours: Array | None, theirs: Array | None, counts: Array) -> float:
    """Between samples of logits, over the last tokens that both have and that `counts` marks.

    A number that is added to all the logits of a token changes nothing, so it is no part of their scale.
    """
    if ours is None or theirs is None or ours.shape[::2] != theirs.shape[::2]:
        return math.inf
    last = min(ours.shape[1], theirs.shape[1], counts.shape[1])
    ours, theirs = (side[:, -last:][counts[:, -last:]] for side in (ours, theirs))
    if not ours.size:
        return 0.0
    middle = np.nan_to_num(np.median(theirs, -1, keepdims=True), posinf=0, neginf=0)
    return measure.error(ours - middle, theirs - middle)
