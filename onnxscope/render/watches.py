"""The values that the user keeps in sight: what each is at the cursor, and the line that shows them."""

from bisect import bisect_right
from dataclasses import dataclass

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.model.graph import Graph
from onnxscope.render import inspector
from onnxscope.render.grid import exactly, item_of
from onnxscope.render.index import Index
from onnxscope.render.markup import Markup, button, tag
from onnxscope.render.value_heading import iterations
from onnxscope.trace.steps import Value

Scope = tuple[tuple[str, str], ...]  # each node around a graph, with the name of its body


@dataclass(frozen=True)
class Watch:
    """It holds names and no records, so that it outlasts edits."""

    name: str
    scope: Scope
    at: tuple[int, ...] | None = None  # None for the whole value
    item: int | None = None  # of a sequence

    @staticmethod
    def on(value: Value, at: tuple[int, ...] | None = None, item: int | None = None) -> "Watch":
        return Watch(value.name, _scope(value.frame.graph), at or None, item)

    @property
    def indices(self) -> str:
        return ("" if self.item is None else f"[{self.item}]") + (words.brackets(self.at) if self.at else "")

    def value(self, index: Index, position: int) -> Value | None:
        """The latest of that name up to a step. Two branches or two calls may use one name."""
        values = index.trace.named.get(self.name, [])
        for at in range(bisect_right(values, position, key=lambda value: value.at) - 1, -1, -1):
            frame = values[at].frame
            if (frame.start <= position or not frame.depth) and _scope(frame.graph) == self.scope:
                return values[at]
        return None


def _scope(graph: Graph) -> Scope:
    owner = graph.owner
    if owner is None:
        return ()
    body = next((name for name, body in owner.bodies.items() if body is graph), "")
    return (*_scope(owner.graph), (owner.name, body))


class Watches:
    """Remembers what each one showed last, so that a step reads no large value again."""

    def __init__(self) -> None:
        self._shown: dict[Watch, tuple[Value | None, str]] = {}

    def add(self, watch: Watch) -> None:
        self._shown.setdefault(watch, (None, ""))

    def remove(self, watch: Watch) -> None:
        del self._shown[watch]

    def find(self, label: str, at: int) -> Watch | None:
        """One of the listed watches, unless the list has changed since the page was drawn."""
        return next((watch for watch in list(self._shown)[at : at + 1] if _label(watch) == label), None)

    def line(self, index: Index, position: int) -> Markup | None:
        chips = [self._chip(at, watch, index, position) for at, watch in enumerate(list(self._shown))]
        title = tag("span", "Watches", cls="os-dim")
        return tag("div", title, chips, cls="os-chips os-watches") if chips else None

    def _chip(self, at: int, watch: Watch, index: Index, position: int) -> Markup:
        value, label = watch.value(index, position), _label(watch)
        if value is not self._shown[watch][0]:
            self._shown[watch] = value, _reading(index, watch, value) if value else ""
        short = words.shorten(watch.name, 32) + watch.indices
        name = button(short, "open_watch", "os-link", f"Show {label}", label=label, at=at)
        reading = tag("code", self._shown[watch][1]) if value else tag("span", "not made", cls="os-dim")
        when = value and _when(value)
        spoken = {"aria_label": f"Remove the watch on {label}"}
        remove = button("×", "remove_watch", "os-link", "Remove", spoken, label=label, at=at)
        return tag("span", name, reading, when, remove, cls="os-watch")


def _when(value: Value) -> Markup | None:
    loops = [str(at) for _, at in value.frame.path if at is not None]
    text = f"iteration {' › '.join(loops)}"
    return tag("span", text, cls="os-dim", title=iterations(value.frame)) if loops else None


def _label(watch: Watch) -> str:
    return words.plain(watch.name + watch.indices)


def _reading(index: Index, watch: Watch, value: Value) -> str:
    """An index that the value does not have is said to be outside it, and never moved."""
    if watch.item is not None:
        if value.content.kind != "sequence" or watch.item >= value.shape[0]:
            return f"is outside {value.label}"
        value = item_of(value, watch.item)
    try:
        if watch.at is None:
            return f"{value.label} {inspector.gist(index, value)}".strip()
        has_rank = value.is_tensor and len(watch.at) == len(value.shape)
        if not has_rank or any(at >= size for at, size in zip(watch.at, value.shape, strict=True)):
            return f"is outside {value.label}"
        return f"= {exactly(index.provenance.read(value)[watch.at])}"
    except OnnxscopeError as error:
        return f"cannot be read: {words.shorten(str(error), 80)}"
