"""What is noted of a call, and of the model that it was made on."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxscope.base.summary import Summary
from onnxscope.base.tensors import Shape
from onnxscope.model.remembered import RememberedFile
from onnxscope.runtime.session import Earlier, SessionSettings

UNNAMED = "output #"


class Port(NamedTuple):
    """An input or an output of one call."""

    name: str
    dtype: str  # of a sequence or a map: "sequence" or "map"; empty if the value could not be had
    shape: Shape
    summary: Summary


class Output(NamedTuple):
    """An output that may come back as a feed."""

    call: int
    model: str
    name: str
    born: int | None  # the call in which its NaN began; or else its Inf
    born_in: str = ""  # the output of that call that had it


class Trail(NamedTuple):
    """How a feed has come to be what it is, over the calls of one model."""

    port: Port
    change: tuple[int, ...]  # from call to call: of each axis, and then of its largest number
    times: int  # how often in a row it has changed so
    since: int  # the call before the first of those changes
    start: Port  # the feed in that call
    shape_since: int  # the first call in a row in which it had this shape
    source: Output | None


@dataclass(frozen=True)
class Added:
    """The weights that a session's options hold, in place of those of the model."""

    tensors: dict[str, Any] = field(default_factory=dict)  # OrtValues or arrays, by name
    files: dict[str, Any] = field(default_factory=dict)  # buffers, by external location


@dataclass(eq=False)
class WatchedModel:
    """A session, without keeping it alive."""

    name: str
    source: RememberedFile | bytes | None  # None if it could not be had, or was dropped
    settings: SessionSettings
    added: Added = field(default_factory=Added)
    seen: int = field(default_factory=time.time_ns)
    lost: str = ""  # why there is no source
    has_trouble: bool = False
    trails: dict[str, Trail] = field(default_factory=dict)  # of its latest call
    latest: int = 0
    last_good: int | None = None


@dataclass(eq=False, slots=True)
class Note:
    """One call. A session that fails to load counts as one, without inputs."""

    index: int
    model: WatchedModel
    inputs: tuple[Port, ...]
    feeds: dict[str, Any] | None  # None if they were dropped, or could not be had
    trails: tuple[Trail, ...] = ()  # kept as long as the feeds are
    unreadable: str = ""  # why the feeds could not be had
    good: int | None = None  # the model's last good call before it
    outputs: tuple[Port, ...] = ()
    seconds: float | None = None  # None while it runs, and if it was interrupted
    error: str | None = None
    is_load: bool = False
    remark: Earlier | None = None  # of a failed call: what it asked for that a plain run does not
    departs: str = ""  # what is at fault, once a check has seen it depart from a whole call
    is_sound: bool = False  # once such a check has passed it: a merged decoder gives empty outputs by design
    process: tuple[str, ...] = ()  # under `run`: those that its process was forked from, and then that one

    @property
    def oddity(self) -> str:
        """What is wrong with the outputs; empty if nothing is."""
        for port in self.outputs:
            if port.summary.nan:
                return f"NaN in {port.name}"
        empty = (port for port in self.outputs if 0 in port.shape and not self.is_sound)
        return next((f"{port.name} is empty" for port in empty), "")

    @property
    def has_nan(self) -> bool:
        return any(port.summary.nan for port in self.outputs)

    @property
    def departure(self) -> str:
        said = f"its logits are not those of one call on all tokens so far, because of {self.departs}"
        return said if self.departs else ""

    @property
    def trouble(self) -> str:
        return self.error or self.departure or self.oddity

    @property
    def born(self) -> int | None:
        """The call in which the NaN or Inf of its feeds began."""
        return min(
            (t.source.born for t in self.trails if t.source and t.source.born is not None), default=None
        )
