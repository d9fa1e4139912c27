"""Keep large tensors in the worker under a memory budget, and compute dropped ones again."""

from collections import OrderedDict
from collections.abc import Container, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from onnxscope import tensors
from onnxscope.errors import OnnxscopeError
from onnxscope.model.weights import Extent, Weights
from onnxscope.runtime.client import Worker
from onnxscope.runtime.process import RefusedError
from onnxscope.summary import Summary, summarize
from onnxscope.trace.content import Content, Program, Rearrange, Recipe, leaves

Earlier = tuple[int, int]  # a job of the same request, and which of its results
Job = tuple[Program | Rearrange, Sequence[Content | Earlier]]
Computed = tuple[list[Content], float]  # the results, and the seconds that they took

_ROOM = 32 * 10**6  # how far one request may overshoot the budget
_MOST_PROGRAMS = 1000
_IN_NUMPY = 15  # element types above this code cannot be summarized in the worker


class Store:
    """A tensor that a later step will read is held whatever the budget, as it would be in any run."""

    def __init__(self, worker: Worker, weights: Weights, budget: int) -> None:
        self.worker = worker
        self.weights = weights
        self.budget = budget
        self.kept_bytes = 0
        self.runs = 0  # how many times a node has been computed
        self._life = 0
        self._handles: dict[Content, int] = {}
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

    def run(self, program: Program | Rearrange, operands: list[Content]) -> Computed:
        """Compute one node. Raises RefusedError if it fails, also by killing the worker."""
        return self.run_many([(program, operands)])[0]

    def run_many(self, jobs: Sequence[Job], passing: Container[Content] = ()) -> list[Computed]:
        """Compute the first job, and as many more as go smoothly. `passing` are weights not worth keeping."""
        with self.worker:
            self._start()
            done: list[Computed] = []
            for (program, given), (seconds, replies) in zip(jobs, self._run(jobs, passing), strict=False):
                made: list[Content] = []
                done.append(([self._content(reply, made) for reply in replies], seconds))
                if made:
                    operands = [done[o[0]][0][o[1]] if isinstance(o, tuple) else o for o in given]
                    self._remember(made, Recipe(program, operands, done[-1][0], next(self._numbers)))
            return done

    def compile(self, program: Program) -> None:
        """Learn the types of a program's outputs."""
        with self.worker:
            self._start()
            self._compiled(program)

    def _remember(self, made: list[Content], recipe: Recipe) -> None:
        for content in made:
            content.source = recipe
            if isinstance(recipe.program, Program) and recipe.program.random:  # it cannot be computed again
                content.data = self._data(content)
            if content.element > _IN_NUMPY:
                content.summary = summarize(
                    tensors.decode(content.element, content.shape, self._data(content))
                )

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
                raise OnnxscopeError(f"The value could not be computed again. {refusal.message}") from None

    def read(self, content: Content) -> Any:
        """A read-only array, a list for a sequence, a dict for a map, or None."""
        if content.kind == "tensor":
            return tensors.decode(content.element, content.shape, self.data(content))
        if content.kind == "sequence":
            return [self.read(item) for item in content.items]
        return content.data if content.data is None else dict(content.data)

    def summary(self, content: Content) -> Summary:
        if content.summary is None and content.kind == "tensor":
            content.summary = summarize(self.read(content))
        elif content.summary is None:
            parts = [self.summary(item) for item in content.items]
            ends = [end for part in parts for end in part[:2] if end is not None]
            counts = (sum(getattr(part, name) for part in parts) for name in ("nan", "posinf", "neginf"))
            content.summary = Summary(min(ends, default=None), max(ends, default=None), *counts)
        return content.summary

    def _start(self) -> None:
        self.worker.start()
        if self._life != self.worker.life:
            self._life, self.kept_bytes = self.worker.life, 0
            for table in (self._handles, self._spare, self._dropped, self._programs, self._stale):
                table.clear()

    def _hold(self, content: Content) -> None:
        content.holds += 1
        self._spare.pop(content, None)

    def _release(self, content: Content) -> None:
        content.holds -= 1
        if not content.holds and content in self._handles:
            self._spare[content] = None

    def _keep(self, content: Content, handle: int) -> None:
        if content in self._handles:
            self._dropped.append(handle)
            return
        self._handles[content] = handle
        self.kept_bytes += content.nbytes
        if not content.holds:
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

    def _run(self, jobs: Sequence[Job], passing: Container[Content] = ()) -> list[tuple[float, list[Any]]]:
        given = leaves(
            [operand for _, operands in jobs for operand in operands if isinstance(operand, Content)]
        )
        needed = [content for content in given if content not in passing]
        for content in needed:
            self._hold(content)
        try:
            self._restore(needed)
            self._forget_programs()
            requests = [
                (self._compiled(program), [self._operand(o) for o in operands]) for program, operands in jobs
            ]
            replies = list(self.worker.call("run", requests, self._make_room(), min(_ROOM, self.budget // 4)))
            self.runs += len(replies)
            return replies
        finally:
            for content in needed:
                self._release(content)

    def _forget_programs(self) -> None:
        if len(self._programs) > _MOST_PROGRAMS:
            self._stale += [
                self._programs.pop(program) for program in list(self._programs) if not program.random
            ]

    def _compiled(self, program: Program | Rearrange) -> int | Rearrange:
        if not isinstance(program, Program):
            return program
        key = self._programs.get(program)
        if key is None:
            key, stale, self._stale = next(self._numbers), self._stale, []
            program.types = self.worker.call("compile", key, program.model, program.options, stale)
            self._programs[program] = key
        return key

    def _operand(self, content: Content | Earlier) -> Any:
        if isinstance(content, tuple):
            return content
        if content.large:
            return self._handles.get(content) or (content.element, content.shape, *self._source(content))
        if content.kind == "tensor":
            return content.element, content.shape, content.data
        if content.kind == "sequence":
            return [self._operand(item) for item in content.items]
        return {"map": content.data} if content.kind == "map" else None

    def _content(self, reply: Any, made: list[Content]) -> Content:
        if isinstance(reply, tuple):
            if len(reply) == 3:
                return Content("tensor", *reply)
            element, shape, _, handle, summary = reply
            made.append(Content("tensor", element, shape, None, None, summary and Summary(*summary), True))
            self._keep(made[-1], handle)
            return made[-1]
        if isinstance(reply, list):
            return Content.sequence([self._content(item, made) for item in reply])
        return Content.of(reply and reply["map"])

    def _restore(self, wanted: list[Content]) -> None:
        """Bring tensors into the worker, by replaying the part of the run that they depend on."""
        missing = [content for content in wanted if content not in self._handles]
        if not missing:
            return
        plan = self._plan(missing)
        holding = [c for recipe in reversed(plan) for c in leaves(recipe.operands)]
        for content in (*wanted, *holding):
            self._hold(content)
        try:
            for recipe in plan:
                self._adopt(recipe.results, self._run([(recipe.program, recipe.operands)])[0][1])
                for _ in leaves(recipe.operands):
                    self._release(holding.pop())
            for content in missing:
                if content not in self._handles:
                    self._keep(content, self._put(content))
        finally:
            for content in (*holding, *wanted):
                self._release(content)

    def _plan(self, missing: list[Content]) -> list[Recipe]:
        recipes: set[Recipe] = set()
        pending = list(missing)
        while pending:
            content = pending.pop()
            recipe = content.source
            at_hand = content in self._handles or content.data is not None
            if isinstance(recipe, Recipe) and not at_hand and recipe not in recipes:
                recipes.add(recipe)
                pending += leaves(recipe.operands)
        return sorted(recipes, key=lambda recipe: recipe.order)

    def _adopt(self, results: list[Content], replies: list[Any]) -> None:
        for content, reply in zip(results, replies, strict=True):
            if content.large:
                if reply[1] != content.shape:
                    raise RefusedError("run", "The runtime gave another shape the second time.")
                self._keep(content, reply[3])
            elif content.kind == "sequence":
                self._adopt(content.items, reply)

    def _put(self, content: Content) -> int:
        return int(self.worker.call("put", content.element, content.shape, *self._source(content)))

    def _source(self, content: Content) -> list[Any]:
        extent = content.source
        if (
            isinstance(extent, Extent)
            and isinstance(extent.source, Path)
            and not self.weights.in_memory(extent.source)
        ):
            self.weights.verify(extent.source)
            return [str(extent.source), extent.offset, extent.length]
        return [self.data(content)]
