"""Background jobs: their progress, the ways in which they end, and the files that they save."""

import html
import json
import re
import threading
import time
import zipfile

import numpy as np
import onnx
import psutil
import pytest
from onnx import numpy_helper

import onnxscope
from onnxscope.base import jobs
from onnxscope.base.progress import progress
from onnxscope.engine.plain import PlainSession
from onnxscope.repair import offers
from onnxscope.repro.script import run_script
from onnxscope.runtime.backend import Backend
from onnxscope.widgets.commands import saving
from tests.support.models import case, floats, model
from tests.support.views import Headless, endless, text_of, wait_for_widgets

# It is quick for n = 1, and takes minutes from n = 2 on.
SLOW = """g (int64 n, float[2] x) => (float[2] y) <int64 one = {1}, int64 many = {1000000000}> {
    more = Sub(n, one)
    trips = Mul(more, many)
    y = Loop(trips, "", x) <body = b (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity(go)
        step = Cast<to = 1>(i)
        b = Sub(step, a)
    }>
}"""
ENDLESS_SWEEP = {"name": "n", "first": "1", "last": "9"}


def slow():
    return model(SLOW), {"n": np.array(1), "x": floats(2)}


def start(page, command, **arguments):
    page.view._handle_custom_msg({"do": command, **arguments}, [])


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def notice(page):
    return text_of(page.view.cursor["notice"])


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def children():
    return {child.pid for child in psutil.Process().children()}


def stop(page):
    page.do("stop", number=until(lambda: page.view.jobs)[0]["id"])
    assert page.view.jobs == []


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("onnxscope.runtime.pool._MOST_SPARES", 0)  # the suite keeps processes for later tests


def test_a_sweep_shows_progress_lets_save_and_undo_through_and_stops(tmp_path, capfd):
    page = Headless(*slow(), limits=onnxscope.Limits(steps=10**9))
    page.do("set_value", name="x", text="[5, 6]")
    before = children()
    start(page, "sweep", **ENDLESS_SWEEP)
    until(lambda: page.view.jobs and page.view.jobs[0]["detail"].startswith("1 of 9"))
    assert page.view.jobs[0]["done"] == 1 / 9
    start(page, "sweep", **ENDLESS_SWEEP)
    assert "Checking 9 inputs is still under way" in notice(page)
    start(page, "save_inputs")
    until(lambda: "Saved the inputs" in notice(page))
    assert np.load(tmp_path / "model-inputs.npz")["x"].tolist() == [5, 6]
    start(page, "undo")
    until(lambda: page.view.cursor["edits"] == 0)
    stop(page)
    assert "Stopped: checking 9 inputs." in notice(page)
    assert children() <= before and capfd.readouterr() == ("", "")


def test_closing_ends_a_job_with_its_processes():
    before = children()
    page = Headless(*slow(), limits=onnxscope.Limits(steps=10**9))
    start(page, "sweep", **ENDLESS_SWEEP)
    until(lambda: page.view.jobs and page.view.jobs[0]["done"])
    page.dbg.close()
    assert children() <= before


def test_undo_takes_over_from_an_edit_that_never_ends():
    page = Headless(*slow(), limits=onnxscope.Limits(steps=10**9))
    start(page, "set_value", name="n", text="2")
    until(lambda: page.view.cursor["edits"] == 1 and page.view.jobs)
    page.do("undo")
    assert page.view.cursor["edits"] == 0 and 'data-verdict="healthy"' in page.view.banner
    assert "Stopped" not in notice(page) and "Changed" not in notice(page)


def test_stopping_an_edit_pauses_its_recording():
    page = Headless(*slow(), limits=onnxscope.Limits(steps=10**9))
    start(page, "set_value", name="n", text="2")
    until(lambda: page.view.cursor["edits"] == 1 and page.view.jobs and "step" in page.view.jobs[0]["detail"])
    stop(page)
    assert page.view.cursor["edits"] == 1 and not page.view.cursor["running"]
    assert "Stopped: running again." in notice(page)


def test_stop_ends_the_script_of_a_reproducer(tmp_path):
    (tmp_path / "run.py").write_text("open('began', 'w').close()\nimport time\ntime.sleep(600)")
    job, before = jobs.Job(), children()
    threading.Thread(target=lambda: until((tmp_path / "began").exists) and job.stop()).start()
    with job.running(), pytest.raises(jobs.Stopped):
        run_script(tmp_path, Backend())
    assert children() <= before


@pytest.mark.parametrize(
    ("message", "owner", "name"),
    [
        ({"command": "fix", "at": 0}, offers, "asked_for"),
        ({"command": "save_repro"}, saving, "save_reproducer"),
        ({"command": "compare", "runtime": "reference"}, "onnxscope.comparing.traces", "node_by_node"),
        ({"command": "tab", "name": "sizes"}, "onnxscope.session.run", "sizes_of"),
    ],
)
def test_stop_ends_the_runtime_that_a_job_waits_for(message, owner, name, monkeypatch, tmp_path):
    page = Headless(*case("reshape-zero-beyond-rank"))
    with onnxscope.record(*slow()) as trace:
        hanging = PlainSession(trace.model, trace.backend)
    began = threading.Event()

    def hang(*_, **__):
        began.set()
        hanging.run({"n": np.array(9), "x": floats(2)})

    monkeypatch.setattr(*([f"{owner}.{name}"] if isinstance(owner, str) else [owner, name]), hang)
    before = children()
    start(page, **message)
    # Between two commands there is nothing to end, and `hang` does not close its session as a job does.
    until(lambda: began.is_set() and hanging._store._programs and hanging.worker._process.deadline)
    stop(page)
    assert children() <= before and page.view.cursor["edits"] == 0 and not names_in(tmp_path)
    monkeypatch.undo()
    if message["command"] == "tab":
        assert "was stopped" in page.panel
        page.do("resume_sizes")
        assert "was stopped" not in page.panel and "Working out" not in page.panel
    else:
        assert "Stopped: " in notice(page)


def test_a_job_takes_the_progress_and_a_stopped_recording_ends(capfd):
    job = jobs.Job()
    with job.running(), progress("Waiting", after=0) as update:
        update(0.5, "half")
        assert (job.fraction, job.detail) == (0.5, "half")
    stopper = threading.Thread(target=lambda: until(lambda: "step" in job.detail) and job.stop())
    stopper.start()
    before = set(threading.enumerate())
    with job.running(), pytest.raises(jobs.Stopped):
        onnxscope.record(*endless(), limits=onnxscope.Limits(steps=10**9))
    until(lambda: not [t for t in set(threading.enumerate()) - before if t.name == "onnxscope-record"])
    assert capfd.readouterr() == ("", "")


def downloads(page):
    """The files that the Try tab offers, fetched as the page does."""
    fetched = {}
    for written in re.findall('data-download="([^"]+)"', page.view.panel["html"]):
        file, content = json.loads(html.unescape(written)), b""
        while len(content) < file["size"]:
            content += page.view._requests["file"](number=file["number"], start=len(content))
        fetched[file["name"]] = content
    return fetched


def test_saved_files_have_the_models_name_and_replace_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_PIECE", 1000)
    made, weight = (
        model("g (float[600] x) => (float[600] y) { s = Add(x, w) y = Elu<alpha = 1.0>(s) }"),
        floats(600),
    )
    made.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    onnx.save(made, "my net.v2.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "my-net.v2-edited.onnx.data").write_text("mine")
    page = Headless("my net.v2.onnx", {"x": floats(600)})
    page.do("tab", name="try")
    page.do("set_attribute", node=1, name="alpha", text="2.0")
    assert "Undo" not in page.panel
    page.do("save_model")
    fetched = downloads(page)
    assert list(fetched) == ["my-net.v2-edited-2.onnx", "my-net.v2-edited-2.onnx.data"]
    assert (tmp_path / "my-net.v2-edited.onnx.data").read_text() == "mine"
    (tmp_path / "elsewhere").mkdir()
    for name, content in fetched.items():
        (tmp_path / "elsewhere" / name).write_bytes(content)
    graph = onnx.load("elsewhere/my-net.v2-edited-2.onnx").graph
    assert graph.node[1].attribute[0].f == 2 and (numpy_helper.to_array(graph.initializer[0]) == weight).all()
    (tmp_path / "my-net.v2-edited-2.onnx").write_text("another file")
    for number, why in ((0, "has changed"), (2, "No such file"), (-1, "No such file")):
        with pytest.raises(onnxscope.OnnxscopeError, match=why):
            page.view._requests["file"](number=number, start=0)


def test_a_reproducer_is_one_archive_and_undo_stands_beside_the_last_repair(tmp_path):
    page = Headless(*case("reshape-zero-beyond-rank"))
    page.do("tab", name="try")
    page.do("save_repro")
    assert "model-reproducer.zip; it shows the same fault" in notice(page)
    assert names_in(tmp_path) == list(downloads(page)) == ["model-reproducer.zip"]
    zipfile.ZipFile("model-reproducer.zip").extractall()
    assert names_in(tmp_path / "model-reproducer") == ["inputs.npz", "model.onnx", "run.py"]
    assert onnxscope.check("model-reproducer/model.onnx", "model-reproducer/inputs.npz").verdict == "fails"
    page.do("fix", at=0)
    assert page.panel.count("Undo") == 1
    page.dbg.set_value(*next(iter(page.dbg.trace.feeds.given.items())))
    wait_for_widgets()
    assert "Applied" in page.panel and "Undo" not in page.panel
