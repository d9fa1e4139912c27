"""The commands that save a file under the model's name, and the pieces in which the page downloads it."""

import itertools
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from onnxscope.base import jobs
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.files import writing
from onnxscope.inputs.feeds import as_npz, require_npz
from onnxscope.model.graph import Model
from onnxscope.model.save import save
from onnxscope.render import static_pages
from onnxscope.render.picture import Picture
from onnxscope.render.trying import Saved
from onnxscope.repro.reproducer import save_reproducer
from onnxscope.session.editing import caution_on_saving
from onnxscope.trials.judge import distrust
from onnxscope.widgets.commands.task import Task, by_name
from onnxscope.widgets.state import ViewState

_PIECE = 2**22  # bytes
_LONGEST_NAME = 50  # characters, of which each may take four of a file name's 255 bytes


def save_model(state: ViewState) -> Task:
    model, caution = state.session.trace.model, distrust(state.session.fixes)
    constants = caution_on_saving(state.session.made)

    def work() -> None:
        path = _unused_path(state.session.original, "edited", ".onnx")
        files = save(model.proto, model, path, overwrite=False)
        sentences = [f"Saved the model to {path}."]
        sentences += [f"Its weights are in {data.name}: keep both in one folder." for data in files[1:]]
        sentences += [f"It was repaired, but {caution}."] if caution else []
        sentences += [constants] if constants else []
        _offer(state, files, " ".join(sentences))

    return Task(work, "Saving the model", "model")


def save_inputs(state: ViewState) -> Task:
    """Those of this run, with their edits."""
    feeds = state.session.trace.feeds.given
    require_npz(feeds)

    def work() -> None:
        path = _unused_path(state.session.original, "inputs", ".npz")
        _write(path, as_npz(feeds))
        _offer(state, [path], f"Saved the inputs to {path}.")

    return Task(work, "Saving the inputs", "inputs")


def save_html(state: ViewState) -> Task:
    def work() -> None:
        session = state.session
        report, path = session.wait(), _unused_path(session.original, "report", ".html")
        with session.lock:
            shown = state.picture.comparison if state.picture.trace is report.evidence.trace else None
            edited, fixes = static_pages.edit_note(session.edits, session.model_edited), session.fixes
        picture = Picture.of(report, shown or session.comparison())
        _write(path, static_pages.html_page(picture, report, edited, fixes).encode())
        _offer(state, [path], f"Saved the report to {path}. It holds no weights.")

    return Task(work, "Saving the report", "report")


def save_repro(state: ViewState) -> Task:
    def work() -> None:
        report = state.session.wait()
        with state.session.lock:
            state.catch_up()
            chosen = [state.picture.finding] if state.picture.report is report else []
        finding = next((each for each in (*chosen, *report.findings) if each and each.can_be_cut_out), None)
        if finding is None:
            raise OnnxscopeError("No finding shows at a node, so there is nothing to cut out.")
        with tempfile.TemporaryDirectory(prefix="onnxscope-", ignore_cleanup_errors=True) as folder:
            made = save_reproducer(report, finding, Path(folder), overwrite=False)
            path = _unused_path(state.session.original, "reproducer", ".zip")
            _pack(Path(folder), path)
        _offer(state, [path], str(replace(made, folder=path)))

    return Task(work, "Cutting out the reproducer", "reproducer")


def _write(path: Path, content: bytes) -> None:
    jobs.check()
    with writing(path) as file:
        file.write(content)


def _pack(folder: Path, path: Path) -> None:
    """The archive unpacks into a folder of its own name. Weights hardly shrink, so nothing is compressed."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for member in sorted(each for each in folder.rglob("*") if each.is_file()):
            entry = zipfile.ZipInfo.from_file(member, path.stem / member.relative_to(folder))
            with member.open("rb") as source, archive.open(entry, "w") as target:
                while piece := source.read(_PIECE):
                    jobs.tell(source.tell() / entry.file_size, f"packing {member.name}")
                    target.write(piece)


def _unused_path(model: Model, what: str, suffix: str) -> Path:
    """In the kernel's folder, or in a temporary one if that is read-only. A model's name may be any text."""
    folder = Path.cwd() if os.access(Path.cwd(), os.W_OK) else Path(tempfile.mkdtemp(prefix="onnxscope-"))
    name = re.sub(r"\.(onnx|ort|onnxtxt)$", "", model.name, flags=re.IGNORECASE)
    stem = re.sub(r"[^\w.]+", "-", name).strip("-.")[:_LONGEST_NAME] or "model"
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (folder / f"{stem}-{what}{number}{suffix}" for number in numbers)
    return next(path for path in paths if not (os.path.lexists(path) or os.path.lexists(f"{path}.data")))


def _offer(state: ViewState, paths: Iterable[Path], notice: str) -> None:
    with state.session.lock:
        state.saved += [Saved(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        state.say(notice)


def piece_of(state: ViewState, number: int, start: int) -> bytes:
    """The page names a file by its place in the list, so it gets none but those that were saved here."""
    if number not in range(len(state.saved)):
        raise OnnxscopeError("No such file was saved.")
    saved = state.saved[number]
    with saved.path.open("rb") as file:
        now = os.fstat(file.fileno())
        if (now.st_size, now.st_mtime_ns) != (saved.size, saved.changed):
            raise OnnxscopeError(f"{saved.path} has changed since it was saved.")
        file.seek(start)
        return file.read(_PIECE)


def download_failed(state: ViewState, why: str) -> None:
    state.say(f"The download failed. {why}", "fails")


COMMANDS = by_name(save_model, save_inputs, save_html, save_repro, download_failed)
