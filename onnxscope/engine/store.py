"""Keep large tensors in the worker under a memory budget, and compute dropped ones again."""

from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from onnxscope.base import tensors
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.summary import Summary, combined, summarize
from onnxscope.base.walks import reached
from onnxscope.model.weights import Extent, Piece, Weights
from onnxscope.runtime import protocol
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.runtime.protocol import Tagged
from onnxscope.trace.content import Content, large_tensors

Computed = tuple[list[Content], float]  # the results, and the seconds that they took

_ROOM = 32 * 10**6  # how far one request may overshoot the budget
_MOST_PROGRAMS = 1000
_IN_NUMPY = 15  # element types above this code cannot be summarized in the worker


@dataclass(eq=False, slots=True)
class Program:
    """A serialized model of one node; for a plain run, the whole model or its path."""

    model: list[Piece] | str
    random: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    types: list[str] | None = None  # of its outputs, once a runtime has said
    fits_a_page: bool = True  # whether a browser can pass its inputs and outputs


class Earlier(NamedTuple):
    """A result of another task of the same request."""

    task: int
    output: int


Action = Program | Tagged  # or one of the protocol's actions that need no program
Task = tuple[Action, list[Content | Earlier]]


@dataclass(eq=False, slots=True)
class Recipe:
    """How to compute large tensors again after they were dropped."""

    action: Action
    operands: list[Content]
    results: list[Content]
    order: int  # rises with time, so operands' recipes have a lower one


class Store:
    """A tensor that a later step will read is held whatever the budget, as it would be in any run."""

    def __init__(self, worker: Worker, weights: Weights, budget: int) -> None:
        self.worker = worker
        self.weights = weights
        self.budget = budget
        self.kept_bytes = 0
        self.beside: Store | None = None  # a second one, which is closed with this
        self.runs = 0  # how many times a node has been computed
        self._life = 0
        self._handles: dict[Content, int] = {}
        self._holds: dict[Content, int] = {}  # how many names that a later step will read are bound to each
        self._spare: OrderedDict[Content, None] = OrderedDict()  # not held; least recently used first
        self._dropped: list[int] = []
        self._programs: dict[Program, int] = {}
        self._stale: list[int] = []
        self._numbers = count()

    def hold(self, content: Content) -> None:
        if content.large:
            with self.worker:
                self._hold(content)

    def release(self, content: Content) -> None:
        if content.large:
            with self.worker:
                self._release(content)

    def run(self, action: Action, operands: list[Content]) -> Computed:
        """Compute one node. Raises RefusedError if it fails, also by killing the worker."""
        return self.run_many([(action, [*operands])])[0]

    def run_many(self, tasks: Sequence[Task], passing: Container[Content] = ()) -> list[Computed]:
        """Compute the first task, and as many more as go smoothly. Of `passing`, only held ones stay."""
        with self.worker:
            self._start()
            done: list[Computed] = []
            for (action, given), (seconds, replies) in zip(tasks, self._run(tasks, passing), strict=False):
                kept: list[Content] = []
                results = [self._content(reply, kept) for reply in replies]
                done.append((results, seconds))
                if kept:
                    operands = [done[o.task][0][o.output] if isinstance(o, Earlier) else o for o in given]
                    self._remember(kept, Recipe(action, operands, results, next(self._numbers)))
            return done

    def compile(self, program: Program) -> None:
        """Learn the types of a program's outputs."""
        with self.worker:
            self._start()
            self._compiled(program)

    def _remember(self, made: list[Content], recipe: Recipe) -> None:
        for content in made:
            content.source = recipe
            if isinstance(recipe.action, Program) and recipe.action.random:  # it cannot be computed again
                content.data = self._data(content)
            if content.element > _IN_NUMPY:
                array = tensors.decode(content.element, content.shape, self._data(content))
                content.summary = summarize(array)

    def data(self, content: Content) -> Any:
        if content.data is not None:
            return content.data
        if isinstance(content.source, Extent):
            return self.weights.read(content.source)
        with self.worker:
            self._start()
            try:
                return self._data(content)
            except RefusedError as refusal:
                raise OnnxscopeError(f"The value could not be computed again. {refusal}") from None

    def read(self, content: Content) -> Any:
        """A read-only array, a list for a sequence, a dict for a map, or None."""
        if content.kind == "tensor":
            return tensors.decode(content.element, content.shape, self.data(content))
        if content.kind == "sequence":
            return [self.read(item) for item in content.items]
        return content.data if content.data is None else dict(content.data)

    def summary(self, content: Content) -> Summary:
        if content.summary is None and content.kind == "tensor":
            content.summary = combined([summarize(part) for part in self._parts(content)])
        elif content.summary is None:
            content.summary = combined([self.summary(item) for item in content.items])
        return content.summary

    def _parts(self, tensor: Content) -> Iterator[tensors.Array]:
        """The elements of a tensor. A weight comes in chunks, unless its elements share their bytes."""
        width, spare_bits = divmod(tensors.bits_of(tensor.element), 8)
        if tensor.data is None and isinstance(tensor.source, Extent) and not spare_bits:
            for chunk in self.weights.chunks(tensor.source):
                yield tensors.decode(tensor.element, (len(chunk) // width,), chunk)
        else:
            yield self.read(tensor)

    def close(self) -> None:
        """End the worker. It starts again when it is needed."""
        self.worker.stop()
        if self.beside:
            self.beside.close()

    def _start(self) -> None:
        self.worker.start()
        if self._life != self.worker.life:
            self._life, self.kept_bytes = self.worker.life, 0
            for table in (self._handles, self._spare, self._dropped, self._programs, self._stale):
                table.clear()

    def _hold(self, content: Content) -> None:
        self._holds[content] = self._holds.get(content, 0) + 1
        self._spare.pop(content, None)

    def _release(self, content: Content) -> None:
        if holds := self._holds.pop(content) - 1:
            self._holds[content] = holds
        elif content in self._handles:
            self._spare[content] = None

    def _keep(self, content: Content, handle: int) -> None:
        if content in self._handles:
            self._dropped.append(handle)
            return
        self._handles[content] = handle
        self.kept_bytes += content.nbytes
        if content not in self._holds:
            self._spare[content] = None

    def _make_room(self) -> list[int]:
        while self.kept_bytes > self.budget and self._spare:
            content, _ = self._spare.popitem(last=False)
            self._dropped.append(self._handles.pop(content))
            self.kept_bytes -= content.nbytes
        dropped, self._dropped = self._dropped, []
        return dropped

    def _data(self, content: Content) -> Any:
        self._restore([content])
        return self.worker.call("get", self._handles[content])

    def _run(self, tasks: Sequence[Task], passing: Container[Content] = ()) -> list[tuple[float, list[Any]]]:
        given = [operand for _, operands in tasks for operand in operands if isinstance(operand, Content)]
        needed = [
            content for content in large_tensors(given) if content not in passing or content in self._holds
        ]
        for content in needed:
            self._hold(content)
        try:
            self._restore(needed)
            self._forget_programs()
            requests = [(self._compiled(action), list(map(self._operand, each))) for action, each in tasks]
            replies = list(self.worker.call("run", requests, self._make_room(), min(_ROOM, self.budget // 4)))
            self.runs += len(replies)
            return replies
        finally:
            for content in needed:
                self._release(content)

    def _forget_programs(self) -> None:
        if len(self._programs) > _MOST_PROGRAMS:
            self._stale += [self._programs.pop(each) for each in list(self._programs) if not each.random]

    def _compiled(self, action: Action) -> Tagged:
        if not isinstance(action, Program):
            return action
        key = self._programs.get(action)
        if key is None:
            key, stale, self._stale = next(self._numbers), self._stale, []
            model = action.model if isinstance(action.model, str) else list(map(self._piece, action.model))
            action.types = self.worker.call("compile", key, model, action.options, stale)
            self._programs[action] = key
        return protocol.PROGRAM, key

    def _piece(self, piece: Piece) -> bytes | tuple[str, int, int]:
        """Bytes, or where in a file the worker finds them."""
        if isinstance(piece, bytes):
            return piece
        if not isinstance(piece.source, Path) or self.weights.in_memory(piece.source):
            return self.weights.read(piece)
        self.weights.verify(piece.source)
        return str(piece.source), piece.offset, piece.length

    def _operand(self, operand: Content | Earlier) -> Tagged:
        if isinstance(operand, Earlier):
            return protocol.EARLIER, operand.task, operand.output
        if operand in self._handles:
            return protocol.HANDLE, self._handles[operand]
        if operand.kind == "tensor":
            return self._whole(operand)
        if operand.kind == "sequence":
            return protocol.SEQUENCE, [self._operand(item) for item in operand.items]
        return (protocol.MAP, operand.data) if operand.kind == "map" else (protocol.NOTHING,)

    def _whole(self, tensor: Content) -> Tagged:
        """A tensor that the worker does not have: its data, or where in a file that is."""
        extent = tensor.source
        if tensor.data is not None or not isinstance(extent, Extent):
            return protocol.TENSOR, tensor.element, tensor.shape, tensor.data
        piece = self._piece(extent)
        if isinstance(piece, bytes):
            return protocol.TENSOR, tensor.element, tensor.shape, piece
        return protocol.FILE, tensor.element, tensor.shape, *piece

    def _content(self, reply: Tagged, kept: list[Content]) -> Content:
        """Read one result. The tensors of it that stay in the worker are added to `kept`."""
        tag = reply[0]
        if tag == protocol.TENSOR:
            return Content("tensor", *reply[1:])
        if tag == protocol.KEPT:
            _, element, shape, handle, summary = reply
            kept.append(Content("tensor", element, shape, summary=summary and Summary(*summary), large=True))
            self._keep(kept[-1], handle)
            return kept[-1]
        if tag == protocol.SEQUENCE:
            return Content.sequence([self._content(item, kept) for item in reply[1]])
        return Content.of(reply[1] if tag == protocol.MAP else None)

    def _restore(self, wanted: list[Content]) -> None:
        """Bring tensors into the worker, by replaying the part of the run that they depend on."""
        missing = [content for content in wanted if content not in self._handles]
        if not missing:
            return
        plan = self._plan(missing)
        holding = [c for recipe in reversed(plan) for c in large_tensors(recipe.operands)]
        for content in (*wanted, *holding):
            self._hold(content)
        try:
            for recipe in plan:
                self._adopt(recipe.results, self._run([(recipe.action, [*recipe.operands])])[0][1])
                for _ in large_tensors(recipe.operands):
                    self._release(holding.pop())
            for content in missing:
                if content not in self._handles:
                    self._keep(content, self.worker.call("put", self._whole(content)))
        finally:
            for content in (*holding, *wanted):
                self._release(content)

    def _plan(self, missing: list[Content]) -> list[Recipe]:
        def making(contents: Iterable[Content]) -> list[Recipe]:
            sources = (each.source for each in contents if each not in self._handles and each.data is None)
            return [source for source in sources if isinstance(source, Recipe)]

        recipes = reached(making(missing), lambda recipe: making(large_tensors(recipe.operands)))
        return sorted(recipes, key=lambda recipe: recipe.order)

    def _adopt(self, results: list[Content], replies: list[Tagged]) -> None:
        """Take the tensors of a replay for those that were recorded."""
        for content, reply in zip(results, replies, strict=True):
            if content.large:
                if reply[:3] != (protocol.KEPT, content.element, content.shape):
                    raise RefusedError(Failure("run", "The runtime gave another shape the second time."))
                self._keep(content, reply[3])
            elif content.kind == "sequence":
                self._adopt(content.items, reply[1])
