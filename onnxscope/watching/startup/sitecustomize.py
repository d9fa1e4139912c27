"""Watch the Python that is starting, and each Python that it starts. `onnxscope run` has it import this.

Python itself runs the program, so its flags, arguments and `__main__` are the usual ones. This takes itself
out of the path and the environment again. Until the program imports ONNX Runtime, it uses only modules that
Python has loaded anyway: a program may set OMP_NUM_THREADS before it imports NumPy, or have its own `re.py`.
"""

# ruff: noqa: PTH110, PTH113, PTH118, PTH119, PTH120, PTH123 (pathlib is not loaded yet)
import _thread
import os
import sys
from _frozen_importlib_external import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

RUNTIME = "onnxruntime.capi.onnxruntime_inference_collection"
_HERE = os.path.dirname(__file__)
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))
_OUR_WORKER = os.path.join(_PACKAGE, "runtime")
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver", "backend.resource_tracker")
_SHELL = "a command of os.system" if sys.platform == "win32" else "sh"
_LAUNCHERS = ("sh", "bash", "dash", "zsh", "cmd", "env", "nice", "nohup", "timeout", "taskset", "setsid")


def _by_path(*parts: str) -> "dict[str, Any]":
    """The names of one of our modules, without importing the package."""
    names = {"__name__": "onnxscope.by_path"}
    exec(SourceFileLoader("part", os.path.join(_PACKAGE, *parts)).get_code("part") or "", names)
    return names


is_the_programs = _by_path("base", "interruptions.py")["is_the_programs"]


class WhenImported:
    """Acts on a module as soon as the program imports it, without importing it first."""

    def __init__(self, name: str, action: "Callable[[ModuleType], None]") -> None:
        self._name, self._action = name, action
        if name in sys.modules:
            action(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def cancel(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec:
            self._loader, spec.loader = spec.loader, self
        return spec  # type: ignore[no-any-return]

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)
        self.cancel()  # only now, since an import that was interrupted may be made again


class _OwnImports:
    """Keeps our imports apart from the program's modules of the same names."""

    def __init__(self) -> None:
        self._preloaded, self._path, self._thread = set(sys.modules), list(sys.path), 0

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        """The program's other threads go on importing from its own path."""
        is_ours = path is None and _thread.get_ident() == self._thread
        return PathFinder.find_spec(name, self._path) if is_ours else None

    def __enter__(self) -> None:
        standard = [name for name in self._shadowed() if name.partition(".")[0] in sys.stdlib_module_names]
        self._hidden = {name: sys.modules.pop(name) for name in standard}
        self._before, self._thread = set(sys.modules), _thread.get_ident()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        for name in set(self._shadowed()) - self._before:
            del sys.modules[name]
        sys.modules.update(self._hidden)

    def _shadowed(self) -> list[str]:
        names = [name for name in list(sys.modules) if name not in self._preloaded]
        tops = set(filter(self._is_shadowed, {name.partition(".")[0] for name in names} - {"onnxscope"}))
        return [name for name in names if name.partition(".")[0] in tops]

    def _is_shadowed(self, name: str) -> bool:
        theirs, ours = PathFinder.find_spec(name, sys.path), PathFinder.find_spec(name, self._path)
        return bool(theirs and theirs.origin and ours and ours.origin != theirs.origin)


def with_watching(spool: str, path: str | None) -> str:
    """The PYTHONPATH for a Python that is to be watched. An empty entry would add the current folder."""
    return os.pathsep.join([_HERE, spool] if path is None else [_HERE, spool, path or _HERE])


def ignores_path(options: list[str]) -> bool:
    """Whether these arguments make a Python pass over PYTHONPATH or `sitecustomize`."""
    for before, word in zip(["", *options], options, strict=False):
        if before in ("-W", "-X"):
            continue
        if not word.startswith("-"):
            return False
        for letter in word[1:].partition("W")[0].partition("X")[0]:
            if letter in "IEScm":
                return letter in "IES"
    return False


def _is_our_python(word: str, path: list[str]) -> bool:
    """Or a script that names it in its first line, as those of pip do."""
    places = [word] if os.path.dirname(word) else [os.path.join(folder, word) for folder in path]
    file = next((p + end for p in places for end in ("", ".exe") if os.path.isfile(p + end)), None)
    if file is None:
        return False
    if os.path.realpath(file) in map(os.path.realpath, (sys.executable, vars(sys)["_base_executable"])):
        return True
    if not os.access(file, os.R_OK | os.X_OK):
        return False
    with open(file, "rb") as opened:
        line = opened.readline(300)
    named = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    return any(
        "python" in os.path.basename(name) and _is_our_python(name, path) and not ignores_path(named[at:])
        for at, name in enumerate(named, 1)
    )


class _Spawning:
    """Gives the PYTHONPATH to those new processes that will take it out again, and names the others."""

    def __init__(self, spool: str) -> None:
        self._spool, self._lock = spool, _thread.RLock()
        self._wrap("os", "system", command=0, environment=1)
        if sys.platform == "win32":
            self._wrap("_winapi", "CreateProcess", command=1, environment=6)
            return
        os.register_at_fork(after_in_child=self._after_fork)
        self._wrap("_posixsubprocess", "fork_exec", command=0, environment=5)
        for name in ("posix_spawn", "posix_spawnp", "execve", "execv"):
            self._wrap("os", name, command=1, environment=2)

    def leave(self, name: str, text: str = "") -> None:
        try:
            with open(os.path.join(self._spool, name), "a", encoding="utf-8", errors="replace") as file:
                file.write(text)
        except OSError as error:  # the run has ended, or this process has become another user's
            if is_the_programs(error):
                raise

    def _after_fork(self) -> None:
        self._lock = _thread.RLock()
        self.leave(f"process.{os.getpid()}")

    def _wrap(self, module: str, name: str, command: int, environment: int) -> None:
        original = getattr(__import__(module), name)

        def start(*args: "Any", **kwargs: "Any") -> "Any":
            try:
                return self._start(original, list(args), kwargs, command, environment)
            except BaseException as error:
                error.__traceback__ = without_frames_of(globals(), error.__traceback__)
                raise

        start.__name__, start.__qualname__, start.__module__ = name, name, module
        start.__doc__ = original.__doc__
        setattr(sys.modules[module], name, start)
        if original in os.supports_fd:
            os.supports_fd.add(start)
        if name == "fork_exec" and hasattr(sys.modules.get("subprocess"), "_fork_exec"):
            vars(sys.modules["subprocess"])["_fork_exec"] = start

    def _start(self, original: "Any", args: "list[Any]", kwargs: "Any", command: int, at: int) -> "Any":
        given, is_shell = args[at] if at < len(args) else None, original.__name__ == "system"
        try:
            listed = isinstance(given, list)
            pairs = [entry.split(b"=", 1) for entry in given] if listed else (given or {}).items()  # type: ignore[union-attr]
            names = os.environ if given is None else {os.fsdecode(k): os.fsdecode(v) for k, v in pairs}
            words = _words(args[command])
            is_nested = _HERE in names.get("PYTHONPATH", "")  # the program is another `onnxscope run`
            is_watched = not is_nested and self._is_watched([_SHELL, *words] if is_shell else words, names)
        except Exception as error:  # the call itself will say what is wrong with its arguments
            if is_the_programs(error):
                raise
            is_watched = False
        if not is_watched:
            return original(*args, **kwargs)
        path = with_watching(self._spool, names.get("PYTHONPATH"))
        if is_shell:
            quoted = path.replace("'", "'\\''")
            return original(f"export PYTHONPATH='{quoted}'; {os.fsdecode(args[0])}")
        if given is None:
            started = self._inheriting(path, lambda: original(*args, **kwargs))
        else:
            added = {**names, "PYTHONPATH": path}
            args[at] = [os.fsencode(f"{k}={v}") for k, v in added.items()] if listed else added
            started = original(*args, **kwargs)
        if not any(helper in word for helper in _HELPERS for word in words):
            self.leave(f"process.{started[2] if isinstance(started, tuple) else started}")
        return started

    def _inheriting(self, path: str, start: "Callable[[], Any]") -> "Any":
        """`os.environ` lacks what libraries have set, so a copy of it would not do."""
        with self._lock:
            try:
                os.putenv("PYTHONPATH", path)
                return start()
            finally:
                if "PYTHONPATH" in os.environ:
                    os.putenv("PYTHONPATH", os.environ["PYTHONPATH"])
                else:
                    os.unsetenv("PYTHONPATH")

    def _is_watched(self, words: list[str], environment: "Mapping[str, str]") -> bool:
        if any(_OUR_WORKER in word for word in words):
            return False
        name = os.path.basename(words[0])
        is_launcher = name.lower().removesuffix(".exe") in _LAUNCHERS
        if is_launcher:
            words = [part for word in words[1:] for part in _words(word)]
            name = next((os.path.basename(w) for w in words if w[:1] not in "-" and "=" not in w), name)
        path = environment.get("PATH", os.defpath).split(os.pathsep)
        for at, word in enumerate(words if is_launcher else words[:1], 1):
            if _is_our_python(word, path):
                if not (ignores_path(words[at:]) or any(w.startswith("PYTHONPATH=") for w in words[:at])):
                    return True
                name = "a Python that ignores our PYTHONPATH"
        self.leave("unwatched", f"{name}\n")
        return False


def _words(command: "Any") -> list[str]:
    """Of a list or a command line, well enough to find a program in it."""
    if not isinstance(command, str | bytes):
        return [os.fsdecode(word) for word in command]
    parts = os.fsdecode(command).replace("'", '"').split('"')
    apart = str.maketrans(";&|()", "     ")
    return [w for at, part in enumerate(parts) for w in ([part] if at % 2 else part.translate(apart).split())]


def without_frames_of(names: "dict[str, Any]", frames: "Any") -> "Any":
    while frames and frames.tb_frame.f_globals is names:
        frames = frames.tb_next
    return frames


def _begin() -> None:
    entries = os.environ["PYTHONPATH"].split(os.pathsep)
    at = entries.index(_HERE)
    spool, theirs = entries[at + 1], entries[:at] + entries[at + 2 :]
    if theirs:
        os.environ["PYTHONPATH"] = os.pathsep.join(entry for entry in theirs if entry != _HERE)
    else:
        del os.environ["PYTHONPATH"]
    for entry in (_HERE, spool):
        sys.path.remove(entry)
        sys.path_importer_cache.pop(entry, None)
    imports, spawning = _OwnImports(), _Spawning(spool)
    if not os.path.exists(os.path.join(spool, "first")):
        spawning.leave("first", str(os.getpid()))

    def watch(_: object) -> None:
        """For good: other threads and exit handlers may go on calling."""
        try:
            with imports:
                spooling = __import__("onnxscope.watching.spool", fromlist=["watch_into"])
            spooling.watch_into(spool)
        except Exception as error:
            if is_the_programs(error):
                raise
            spawning.leave("unwatched", f"a Python in which importing onnxscope raised {error!r}\n")

    WhenImported(RUNTIME, watch)
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")  # the user's own; Python passes over the error if there is none


if __name__ == "sitecustomize":
    _begin()
