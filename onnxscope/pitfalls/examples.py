"""The small faulty models of the course, each with its PyTorch source, its feeds and its fix.

The files under ``gallery/`` are data: ``scripts/build_pitfalls.py`` exports the models from the sources
beside them, and nothing here needs PyTorch or a download.
"""

import difflib
import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

GALLERY = Path(__file__).parent / "gallery"


@dataclass(frozen=True, repr=False)
class Listing:
    """Code to read: it prints as text, and a notebook highlights it."""

    text: str
    language: str

    def _repr_markdown_(self) -> str:
        return f"```{self.language}\n{self.text}\n```"

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False, repr=False)
class Pitfall:
    """One way in which an export goes wrong.

    Attributes:
        name: What `load` takes.
        title: The pitfall in one line.
        summary: What happens, why, and what the fix does.
        source: The PyTorch code that was exported. The model's source lines call it ``faulty.py``.
        fixed_source: The corrected code, ``fixed.py``.
        model: The export of `source`.
        fixed_model: The export of `fixed_source`. It is healthy on `inputs` too.
        inputs: Feeds that show the pitfall.
        good_inputs: Feeds on which `model` is healthy, or None if the pitfall does not depend on the feeds.
        origin: The node of `model` where the fault begins, or None if ONNX Runtime meets no fault
            in a node.
        lesson: The file name of the notebook that teaches it.
        expected: What PyTorch returns for `inputs`, by output name, or None if the lesson does not need it.
        activations: What each layer returns in PyTorch, by module name, or None likewise.
    """

    name: str
    title: str
    summary: str
    source: str
    fixed_source: str
    model: Path
    fixed_model: Path
    inputs: Arrays
    good_inputs: Arrays | None
    origin: str | None
    lesson: str
    expected: Arrays | None = None
    activations: Arrays | None = None

    @property
    def listing(self) -> Listing:
        """`source` with the line numbers that a report refers to."""
        lines = (f"{number:2}  {line}".rstrip() for number, line in enumerate(self.source.splitlines(), 1))
        return Listing("\n".join(lines), "python")

    @property
    def diff(self) -> Listing:
        """The change from `source` to `fixed_source`."""
        before, after = self.source.splitlines(), self.fixed_source.splitlines()
        lines = difflib.unified_diff(before, after, "faulty.py", "fixed.py", n=1, lineterm="")
        return Listing("\n".join(lines), "diff")

    def __repr__(self) -> str:
        return f"<Pitfall {self.name}: {self.title}>"


def names() -> list[str]:
    """Return the name of every pitfall, in the order of the course."""
    return list(_catalogue())


def load(name: str) -> Pitfall:
    """Return the pitfall of this name. Its feeds are read anew on each call, so they are yours to change.

    Raises:
        ValueError: If `name` is not one of `names()`.
    """
    require_name("pitfall", name, names())
    entry = _catalogue()[name]
    folder = GALLERY / name
    return Pitfall(
        name=name,
        title=entry["title"],
        summary=" ".join(entry["summary"].split()),
        source=(folder / "faulty.py").read_text(encoding="utf-8"),
        fixed_source=(folder / "fixed.py").read_text(encoding="utf-8"),
        model=folder / "model.onnx",
        fixed_model=folder / "fixed.onnx",
        inputs=_read(folder / "inputs.npz"),
        good_inputs=read_optional(folder / "good.npz"),
        origin=entry.get("origin"),
        lesson=entry["lesson"],
        expected=read_optional(folder / "expected.npz"),
        activations=read_optional(folder / "activations.npz"),
    )


def sources_of(model: bytes) -> dict[str, str]:
    """The code of the pitfall whose model or fixed model this is, by file name. An exercise keeps its own."""
    for export, name in (("model.onnx", "faulty.py"), ("fixed.onnx", "fixed.py")):
        for path in GALLERY.glob(f"*/{export}") if len(model) < 2**20 and name.encode() in model else ():
            if path.stat().st_size == len(model) and path.read_bytes() == model:
                return {name: path.with_name(name).read_text(encoding="utf-8")}
    return {}


def require_name(kind: str, name: str, known: list[str]) -> None:
    if name not in known:
        close = difflib.get_close_matches(str(name).lower(), known, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"There is no {kind} named {name!r}.{hint} The names are: {', '.join(known)}.")


def read_optional(path: Path) -> Arrays | None:
    return _read(path) if path.exists() else None


@functools.cache
def _catalogue() -> dict[str, dict[str, str]]:
    return tomllib.loads((GALLERY / "catalogue.toml").read_text(encoding="utf-8"))


def _read(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)
