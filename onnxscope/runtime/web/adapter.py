"""onnxruntime-web as an adapter. The runtime is in the browser, so this runs in the kernel."""

import itertools
import re
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.runtime.adapters.messages import of_any_runtime, of_onnxruntime_web
from onnxscope.runtime.failure import Failure, RefusedError, Stage
from onnxscope.runtime.providers import ON_GPU, ON_WASM
from onnxscope.runtime.web import runner
from onnxscope.runtime.web.runner import GoneError, Reply, Runner
from onnxscope.runtime.web.tab import tab_for
from onnxscope.runtime.web.versions import Newest, example
from onnxscope.runtime.web_setup import LEVELS, WEBGPU, Setup

T = TypeVar("T")
WORDLESS = "The runtime threw the bare number"
_STATUS = re.compile(
    r"^(?:Can't create a session|failed to call OrtRun\(\))\. ERROR_CODE: \d+, ERROR_MESSAGE: "
)
_SHADER_LISTING = re.compile(r"(Error while parsing WGSL: )(?::\d+:\d+ error: )?([^\n]*).*", re.DOTALL)
_PLACED = re.compile(r"placed on \[(\w+)\]|\]\s+(\w+) \((.*)\)\s*$")


class Session:
    """It is made again in the page whenever its runner has been replaced."""

    types: list[str] | None = None

    def __init__(self, runtime: "Runtime", model: bytes | str, options: dict[str, Any]) -> None:
        self.runtime, self.model, self.options = runtime, model, options
        self.key, self.made_in = next(runtime.keys), weakref.WeakSet[Runner]()
        self.providers: tuple[Any, ...] = ()
        weakref.finalize(self, runtime.dropped.append, self.key)

    def run(self, operands: list[Any]) -> list[Any]:
        if not all(map(runner.is_passable, operands)):
            message = "A page can pass only tensors of the common types, and no sequence or map."
            raise RefusedError(Failure("run", message, "unpassable"))
        return self.runtime.attempt("run", lambda: self._run(operands))

    def _run(self, operands: list[Any]) -> list[Any]:
        if self.runtime.runner() not in self.made_in:
            self.make()
        given = list(map(runner.described, operands))
        feeds = dict(zip(self.options["inputs"], (description for description, _ in given), strict=False))
        request = {"do": "run", "key": self.key, "feeds": list(feeds.items())}
        reply, blobs = self.runtime.ask("run", request, [blob for _, blob in given])
        return list(map(runner.tensor, reply["results"], blobs))

    def make(self) -> None:
        """A file is loaded by its address, as a page would."""
        data: dict[str, str] = self.options.get("data_files", {})
        files = {f"data{at}": Path(path) for at, path in enumerate(data.values())}
        files |= {"model.onnx": Path(self.model)} if isinstance(self.model, str) else {}
        folder, withdraw = self.runtime.tab.site.offer(files)
        request = {
            "do": "compile",
            "key": self.key,
            "address": f"{folder}/model.onnx" if isinstance(self.model, str) else None,
            "data": [{"path": where, "data": f"{folder}/data{at}"} for at, where in enumerate(data)],
            "level": LEVELS.get(self.options.get("level", "none"), "all"),
        }
        try:
            reply, _ = self.runtime.ask("compile", request, [] if request["address"] else [self.model])
        finally:
            withdraw()
        self.made_in.add(self.runtime.runner())
        self.providers = _providers(reply["placements"]) if self.runtime.is_gpu else ((ON_WASM,), (ON_WASM,))


def _providers(log: list[str]) -> tuple[Any, ...]:
    """The fields of a ProviderUse. The runtime says where it has placed each node only in its log."""
    ran: dict[str, list[tuple[str, str]]] = {}
    for found in filter(None, map(_PLACED.search, log)):
        if found[1]:
            nodes = ran.setdefault(ON_WASM if found[1] == "CPUExecutionProvider" else ON_GPU, [])
        elif ran:
            nodes.append((found[2], found[3]))
    if ran.get(ON_GPU) and all(op.startswith("Memcpy") for op, _ in ran[ON_GPU]):
        del ran[ON_GPU]
    started, left = (ON_GPU, ON_WASM), tuple(ran.get(ON_WASM, ()))
    return started, tuple(name for name in started if name in ran or not ran), bool(ran), left


class Runtime:
    explain = staticmethod(of_any_runtime)

    def __init__(self, runtime: str, setup: Setup, go_on: Callable[[], None]) -> None:
        self.is_gpu, self._setup, self._go_on = runtime == WEBGPU, setup, go_on
        self.tab, self.keys, self.dropped = tab_for(setup.browser), itertools.count(), list[int]()
        self._runner: Runner | None = None
        self._version = ""
        self._newest: Newest | None = None
        self.about: dict[str, Any] = {}  # the parts of that name, and what the adapter can do

    def begin(self, settings: dict[str, Any]) -> str:
        self.runner()
        return self._version

    def compile(self, model: bytes | str, options: dict[str, Any]) -> Session:
        session = Session(self, model, options)
        if self._newest and (too_new := self._newest.refusal(model)):
            raise RefusedError(too_new)
        try:
            self.attempt("compile", session.make)
        except RefusedError as refusal:
            if self._newest or not refusal.failure.message.startswith(WORDLESS):
                raise
            self._newest = self.attempt("compile", lambda: Newest.seen_by(self._loading))
            raise RefusedError(self._newest.refusal(model) or refusal.failure) from None
        return session

    def _loading(self, models: list[bytes]) -> int:
        return int(self.ask("compile", {"do": "count"}, models)[0]["loaded"])

    def attempt(self, stage: Stage, work: Callable[[], T]) -> T:
        """Runners share their tab and their GPU, so only a second loss in a row is this work's own."""
        for _ in range(2):
            try:
                return work()
            except GoneError as error:
                self.close()
                message = str(error) or "The page crashed, or was closed."
        raise RefusedError(Failure("crash", message))

    def ask(self, stage: Stage, request: Reply, blobs: Sequence[Any]) -> tuple[Reply, list[memoryview]]:
        dropped = [self.dropped.pop() for _ in range(len(self.dropped))]
        reply, results = self.runner().ask(request | {"dropped": dropped}, blobs)
        if "lost" in reply:
            raise GoneError(f"The GPU device was lost: {reply['lost']}")
        if "error" in reply:
            is_status = bool(_STATUS.match(reply["error"]))
            if not is_status or (self.is_gpu and stage == "run"):  # every later kernel might raise too
                self.close()
            raise RefusedError(failure_of(reply, stage))
        return reply, results

    def runner(self) -> Runner:
        """Raises OnnxscopeError if the bundle or the browser cannot run any model."""
        if self._runner is None:
            reply = self._start()
            if reply.get("lacks") == "adapter" and self.tab.use_software():
                reply = self._start()
            if "error" in reply:
                self.close()
                raise OnnxscopeError(_why_not(reply, self._setup, self.is_gpu))
            self.about = reply["about"] | {"bundle": self._setup.bundle.name}
            self._version = _name(self.about)
        assert self._runner
        return self._runner

    def _start(self) -> Reply:
        """Another runner may end the browser just then, to start it in another way."""
        for _ in range(3):
            self.close()
            folder, withdraw = self.tab.site.offer(self._setup.files)
            request = {"do": "begin", "bundle": f"{folder}/{self._setup.bundle.name}", "gpu": self.is_gpu}
            try:
                self._runner = Runner(self.tab, self._go_on)
                return self._runner.ask(request, [example()])[0]
            except GoneError:
                continue
            finally:
                withdraw()
        return {"error": "the page crashed, or was closed"}

    def close(self) -> None:
        ended, self._runner = self._runner, None
        if ended:
            ended.close()


def _name(about: dict[str, Any]) -> str:
    adapter = [f"adapter {about['adapter']}"] if about["adapter"] else []
    parts = [about["bundle"], ON_GPU if adapter else ON_WASM, about["browser"], *adapter]
    return f"onnxruntime-web {about['version']} ({', '.join(parts)})"


def failure_of(reply: Reply, stage: Stage) -> Failure:
    """What C++ throws arrives as a number, and then only the log has the words."""
    message = _STATUS.sub("", reply["error"])
    message = _SHADER_LISTING.sub(r"\1\2", message)  # its lines of code would crowd out the reason
    if message.isdecimal():
        message = reply["logged"] or f"{WORDLESS} {message}."
    return of_onnxruntime_web(message, stage)


def _why_not(reply: Reply, setup: Setup, is_gpu: bool) -> str:
    if reply.get("lacks") == "adapter":
        return "This browser offers no WebGPU adapter: use one that does, or the runtime web."
    said = words.shorten(reply["error"], 300)
    if is_gpu and "backend not found" in said:
        return f"{setup.bundle.name} has no WebGPU: give a bundle that has, such as ort.webgpu.min.js."
    if not setup.files.keys() - {setup.bundle.name}:
        return f"{setup.bundle} cannot start without the ort-wasm files of its package beside it."
    return f"{setup.bundle} cannot start in the browser: {said}"
