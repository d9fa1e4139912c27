"""What a batch should give: the original's results on its parts, each of the export's size."""

from collections.abc import Sequence

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.inputs.resizing import Axis, FeedValues, size_of
from onnxscope.trials.workshop import Workshop


class Parts:
    def __init__(self, workshop: Workshop, feeds: FeedValues, batch: Sequence[Axis], exported: int) -> None:
        self.feeds = feeds
        self._exported, self._rows = exported, size_of(feeds, batch[0])
        self._results = [
            workshop.outputs((), self._part(batch, start)) for start in range(0, self._rows, exported)
        ]

    def joined(self, outputs: Sequence[object]) -> list[Array] | None:
        """What these outputs should be; None if the parts cannot say, as for a sum over the batch."""
        joined = []
        for at, output in enumerate(outputs):
            pieces = [results[at] if results else None for results in self._results]
            arrays = [piece for piece in pieces if isinstance(piece, np.ndarray)]
            if not isinstance(output, np.ndarray) or len(arrays) < len(pieces):
                return None
            if (axis := self._batch_axis(arrays, output)) is None:
                return None
            length = arrays[0].shape[axis] * self._rows // self._exported
            joined.append(np.concatenate(arrays, axis).take(np.arange(length), axis))
        return joined

    def _part(self, batch: Sequence[Axis], start: int) -> FeedValues:
        """The last part is filled up with the first rows."""
        rows = np.arange(start, start + self._exported)
        return {
            **self.feeds,
            **{axis.feed: self.feeds[axis.feed].take(rows, 0, mode="wrap") for axis in batch},
        }

    def _batch_axis(self, pieces: Sequence[Array], output: Array) -> int | None:
        shape = pieces[0].shape
        if any(piece.shape != shape for piece in pieces) or len(shape) != output.ndim:
            return None
        axes = [at for at, size in enumerate(shape) if size != output.shape[at]]
        return axes[0] if len(axes) == 1 and shape[axes[0]] % self._exported == 0 else None
