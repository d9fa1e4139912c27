"""Keep large tensors in the worker under a memory budget, and compute dropped ones again."""

from collections import OrderedDict
from itertools import count
from pathlib import Path
from typing import Any

from onnxscope import tensors
from onnxscope.engine.content import Content, Program, Rearrange, Recipe, leaves
from onnxscope.errors import OnnxscopeError
from onnxscope.model.weights import Extent, Weights
from onnxscope.runtime.client import Worker
from onnxscope.runtime.process import RefusedError
from onnxscope.summary import Summary, summarize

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
        self._numbers = count()

    def hold(self, content: Content) -> None:
        if content.large:
            with self.worker:
                self._hold(content)

    def release(self, content: Content) -> None:
        if content.large:
            with self.worker:
                self._release(content)

    def run(self, program: Program | Rearrange, operands: list[Content]) -> tuple[list[Content], float]:
        """Compute one node. Raises RefusedError if it fails, also by killing the worker."""
        with self.worker:
            self._start()
            seconds, replies = self._run(program, operands)
            made: list[Content] = []
            results = [self._content(reply, made) for reply in replies]
            if made:
                recipe = Recipe(program, operands, results, next(self._numbers))
                random = isinstance(program, Program) and program.random
                for content in made:
                    content.source = recipe
                    if random:  # it cannot be computed again
                        content.data = self._data(content)
                    if content.element > _IN_NUMPY:
                        content.summary = summarize(
                            tensors.decode(content.element, content.shape, self._data(content))
                        )
            return results, seconds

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
            for table in (self._handles, self._spare, self._dropped, self._programs):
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

    def _run(self, program: Program | Rearrange, operands: list[Content]) -> tuple[float, list[Any]]:
        key = self._compiled(program) if isinstance(program, Program) else program
        needed = leaves(operands)
        for content in needed:
            self._hold(content)
        try:
            if needed:
                self._restore(needed)
                key = self._compiled(program) if isinstance(program, Program) else program
            self.runs += 1
            answer: tuple[float, list[Any]]
            answer = self.worker.call(
                "run", key, [self._operand(content) for content in operands], self._make_room()
            )
            return answer
        finally:
            for content in needed:
                self._release(content)

    def _compiled(self, program: Program) -> int:
        key = self._programs.get(program)
        if key is None:
            full = len(self._programs) >= _MOST_PROGRAMS
            stale = (
                [self._programs.pop(old) for old in list(self._programs) if not old.random] if full else []
            )
            key = next(self._numbers)
            program.types = self.worker.call("compile", key, program.model, program.options, stale)
            self._programs[program] = key
        return key

    def _operand(self, content: Content) -> Any:
        if content.large:
            return self._handles[content]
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
                self._adopt(recipe.results, self._run(recipe.program, recipe.operands)[1])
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
        extent = content.source
        if isinstance(extent, Extent) and isinstance(extent.source, Path):
            self.weights.verify(extent.source)
            source = [str(extent.source), extent.offset, extent.length]
        else:
            source = [self.data(content)]
        return int(self.worker.call("put", content.element, content.shape, *source))
