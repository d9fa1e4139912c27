"""`onnxscope.watch`: the calls that a block of code makes of ONNX Runtime."""

from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from onnxscope.api.debugger import Debugger, debug
from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import parse_size
from onnxscope.checking.examination import check
from onnxscope.diagnosis.report import Report
from onnxscope.engine.record import DEFAULT_MEMORY, Options
from onnxscope.render import call_listing
from onnxscope.watching.block import Loops, reopened_departure, report_on_block, report_on_departure
from onnxscope.watching.hooks import HOOKS
from onnxscope.watching.log import Log
from onnxscope.watching.records import Note, Port
from onnxscope.watching.reopening import reopened, why_not

if TYPE_CHECKING:
    from onnxscope.widgets.calls import CallsView


def watch(*, memory: int | str = DEFAULT_MEMORY, most: int = 10_000) -> "Calls":
    """Note every call of an InferenceSession in a `with` block, from any thread.

    It keeps the summaries of `most` calls, and as many feeds as fit into `memory`.
    """
    if not isinstance(most, Integral) or most < 1:
        raise OnnxscopeError(f"most must be a whole number of 1 or more, not {most!r}.")
    return Calls(Log(parse_size(memory, "memory"), most))


class DroppedCallError(OnnxscopeError, IndexError):
    """There is no such call, or no longer."""


class Call:
    """One run of a session, or one session that failed to load."""

    def __init__(self, note: Note, log: Log, loops: Loops) -> None:
        self._note, self._log, self._loops = note, log, loops

    @property
    def index(self) -> int:
        return self._note.index

    @property
    def model(self) -> str:
        return self._note.model.name

    @property
    def error(self) -> str | None:
        return self._note.error

    @property
    def seconds(self) -> float | None:
        """None while it runs, and if it was interrupted."""
        return self._note.seconds

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._note.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._note.outputs

    @property
    def feeds(self) -> dict[str, Any] | None:
        """Copies of what it was given; None if they were dropped."""
        return self._note.feeds

    def debug(self, **options: Any) -> Debugger:
        """Open the debugger on this call, with the model's last good call as `good=`.

        A call that was seen to depart from a whole call gets that as its reference instead.
        """
        if departure := self._loops.departure_at(self._note):
            return debug(*reopened_departure(departure), **{"reference": departure.reference, **options})
        good = self._log.get(self._note.good)
        return debug(*reopened(self._note, self._log.get), **{"good": good and good.feeds, **options})

    def check(self, **options: Unpack[Options]) -> Report:
        if departure := self._loops.departure_at(self._note):
            return report_on_departure(departure, options)
        return check(*reopened(self._note, self._log.get), **options)

    def __repr__(self) -> str:
        return "\n".join(
            map(words.plain, filter(None, [*call_listing.details(self._note), why_not(self._note)]))
        )


class Calls:
    """Made by `watch`. A call keeps its index when earlier ones are dropped."""

    def __init__(self, log: Log) -> None:
        self._log, self._loops = log, Loops(log)
        self._view: CallsView | None = None

    def __enter__(self) -> Self:
        HOOKS.add(self._log)
        return self

    def __exit__(self, *_: object) -> None:
        HOOKS.remove(self._log)

    @property
    def first_bad(self) -> Call | None:
        """The first call that failed; or else the first with NaN, wrong logits or an empty output."""
        if not self._log.first_failure:
            self._loops.check()
        return self._call(note) if (note := self._log.first_bad) else None

    def check(self, **options: Unpack[Options]) -> Report:
        """Examine the whole block: the first call that failed, the first with NaN, and its decoding loops."""
        return report_on_block(self._log, self._loops, options)

    def _call(self, note: Note) -> Call:
        return Call(note, self._log, self._loops)

    def __len__(self) -> int:
        return self._log.count

    def __iter__(self) -> Iterator[Call]:
        return (self._call(note) for note in self._log.notes())

    @overload
    def __getitem__(self, index: int) -> Call: ...
    @overload
    def __getitem__(self, index: slice) -> list[Call]: ...
    def __getitem__(self, index: int | slice) -> Call | list[Call]:
        """A slice gives those calls that are kept."""
        log = self._log
        if isinstance(index, slice):
            return [self._call(note) for at in range(log.count)[index] if (note := log.get(at))]
        if not -log.count <= index < log.count:
            raise DroppedCallError(
                f"There is no call {index}: the block made {words.count(log.count, 'call')}."
            )
        if note := log.get(index % log.count):
            return self._call(note)
        raise DroppedCallError(
            f"Call {index} was dropped. To keep more, watch again with a larger most= or memory=."
        )

    @property
    def widget(self) -> Any:
        """The table and the timeline, for use inside ipywidgets layouts."""
        from onnxscope.widgets.calls import CallsView

        if self._view is None:
            self._view = CallsView(self._log, lambda note: self._call(note).debug(), self._loops.check)
        return self._view

    def _ipython_display_(self) -> None:
        """IPython's terminal does not call this, and prints the text."""
        self.widget._ipython_display_()

    def __repr__(self) -> str:
        self._loops.check()
        return "\n".join(map(words.plain, call_listing.table(self._log)))
