"""The table and the timeline of calls, driven as their page drives them."""

import contextlib
import json
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope
from onnxscope.watching.log import Taken
from tests.support.models import floats, model
from tests.support.views import HOSTILE, hostile, text_of, wait_for_widgets
from tests.watching.programs import FILTER, LIMITED, SCALE


def session(source):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    given = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnxruntime.InferenceSession(given, options)


def look_up(positions, **options):
    """The table has 6 rows, and the cache is as long as the number of calls so far, up to 50."""
    limited = session(LIMITED)
    with onnxscope.watch(**options) as calls:
        for at, position in enumerate(positions):
            with contextlib.suppress(Exception):
                limited.run(None, {"position": np.array([position]), "past": floats(at % 51)})
    return calls


class Page:
    def __init__(self, calls):
        self.view, self.traits = calls.widget, calls.widget.page

    def do(self, command, /, **arguments):
        self.traits._handle_custom_msg({"do": command, **arguments}, [])
        wait_for_widgets()

    def text(self, name):
        return text_of(getattr(self.traits, name))

    @property
    def rows(self):
        return [int(index) for index in re.findall(r'data-call="(\d+)"', self.traits.table)]

    @property
    def traces(self):
        return {trace["name"]: trace for trace in json.loads(self.traits.figure)["data"]}


def test_the_first_bad_call_is_in_sight_and_named_and_the_pages_turn():
    page = Page(look_up([0] * 20 + [9, 0, 9] + [0] * 17))
    assert page.rows == list(range(16, 24))
    assert re.findall(r'data-call="(\d+)"[^>]* data-first-bad', page.traits.table) == ["20"]
    assert page.text("table").count("first bad call") == 1 and page.text("table").count("✖") == 2
    assert page.traces["fails"]["x"] == [20, 22] and "first bad call: 20" in page.traits.figure
    for to, first in (("later", 24), ("last", 32), ("later", 32), ("first", 0), ("earlier", 0), ("bad", 16)):
        page.do("turn", to=to)
        assert page.rows == list(range(first, first + 8))
    for text, first in (("30", 26), ("", 26), ("-1", 26), ("999", 32)):
        page.do("find", text=text)
        assert page.rows[0] == first


def test_each_model_has_a_trace_of_its_time_and_of_a_ports_size_or_range(tmp_path):
    for name, source in (("scale", SCALE), ("filter", FILTER)):
        onnx.save(source, tmp_path / name)
    scale, smooth = session(tmp_path / "scale"), session(tmp_path / "filter")
    with onnxscope.watch() as calls:
        for length in (3, 4):
            scale.run(None, {"x": floats(length)})
            smooth.run(None, {"state": floats(2), "x": floats(2) - (length - 3)})
    page = Page(calls)
    assert page.traces["filter"]["y"] == pytest.approx([1000 * c.seconds for c in calls[1::2]], abs=1e-4)
    assert page.traces["NaN or empty"]["x"] == [3] and "first bad callNaN in next" in page.text("table")
    page.do("measure", name="size")
    assert (page.traces["scale"]["y"], page.traces["filter"]["y"]) == ([3, 4], [2, 2])
    page.do("measure", name="range")
    page.do("port", text=re.search(r'value="(\d+)">y<', page.traits.controls)[1])
    assert page.traces["scale"]["y"] == [1.5, 4.5, None, 1.5, 6, None] and "filter" not in page.traces


def test_a_failure_after_a_nan_is_not_called_the_first_bad_call():
    smooth = session(FILTER)
    with onnxscope.watch() as calls, pytest.raises(Exception, match="invalid dimensions"):
        for length in (2, 3):
            smooth.run(None, {"state": floats(2), "x": floats(length) * 0})
    page = Page(calls)
    assert "first failure" in page.text("table") and "first failure: 1" in page.traits.figure
    assert "invalid dimensions" in page.text("banner") and "first bad call" not in page.text("table")


def test_the_banner_names_the_nan_that_came_long_before_the_error():
    smooth = session(FILTER)
    with onnxscope.watch() as calls, pytest.raises(Exception, match="invalid dimensions"):
        for at in range(16):
            x = np.full(3 if at == 15 else 2, at < 6, np.float32)
            smooth.run(None, {"state": floats(2), "x": x})
    banner = Page(calls).text("banner")
    assert "The first is call 15" in banner and "invalid dimensions" in banner
    assert re.search("call 6 was bad: .*NaN", banner) and "Debug call 6" in banner
    assert all("9 calls gave NaN, from call 6 to call 14" in text for text in (banner, repr(calls)))


def test_a_row_shows_the_odd_one_of_many_ports_and_unfolds_to_all():
    outputs = ", ".join(f"float[2] y{at}" for at in range(30))
    body = " ".join(f"y{at} = {'Sqrt' if at == 17 else 'Neg'}(x)" for at in range(30))
    wide = session(model(f"g (float[2] x) => ({outputs}) {{ {body} }}"))
    with onnxscope.watch() as calls:
        wide.run(None, {"x": np.float32([-1, 4])})
    page = Page(calls)
    assert "y17[2]1 NaNy0[2]-4 to 1" in page.text("table") and "y29" not in page.text("table")
    page.do("unfold", index=0)
    assert page.text("table").count("float32[2]") == 31 and "y17float32[2]2, 1 NaN" in page.text("table")
    page.do("unfold", index=0)
    assert "y29" not in page.text("table")


def test_opening_says_so_compares_with_the_last_good_call_and_closes_the_last_debugger():
    page, said = Page(look_up([0, 9] + [1] * 20)), []
    page.traits.observe(lambda change: said.append(text_of(change.new)), "status")
    page.do("open", index=1)
    first, widget = page.view.debugger, page.view.children[1]
    assert said[0].startswith("Opening call 1") and "compared with call 0" in said[1]
    assert first.report.verdict == "fails" and first.comparison is not None and widget is first.widget
    page.do("open", index=20)
    assert page.view.debugger.report.verdict == "healthy" and 20 in page.rows
    assert widget.comm is None and len(page.view.children) == 2
    page.do("close")
    assert (page.view.debugger, page.traits.status, len(page.view.children)) == (None, "", 1)


def test_many_calls_make_small_messages_that_keep_the_extremes_and_tell_of_gaps():
    page = Page(look_up([0, 9] + [0] * 3998, most=3000))
    assert page.rows[:3] == [0, 1, 1002] and "Calls 2 to 1001 were dropped" in page.text("table")
    assert "Only 3,000 of them are kept" in page.text("banner")
    page.do("measure", name="size")
    page.do("port", text="1")
    sizes = next(iter(page.traces.values()))["y"]
    assert len(sizes) <= 600 and sizes.count(50) == len([at for at in range(1002, 4000) if at % 51 == 50])
    assert len(page.traits.figure) < 60_000 and len(page.traits.table) < 12_000


def test_a_call_that_cannot_be_opened_says_why(monkeypatch):
    scale = session(SCALE)
    with onnxscope.watch(memory=300_000) as calls:
        for _ in range(6):
            scale.run(None, {"x": floats(25_000)})
    page = Page(calls)
    page.do("open", index=0)
    assert "The feeds of call 0 were dropped" in page.text("status") and "no feeds kept" in page.text("table")
    monkeypatch.setattr("onnxscope.api.watch.debug", lambda *_, **__: 1 / 0)
    page.do("open", index=5)
    assert page.text("status").startswith("Call 5 cannot be opened. ZeroDivisionError")
    assert page.view.debugger is None and len(page.view.children) == 1


def test_an_empty_block_a_running_call_and_a_failed_load():
    calls = onnxscope.watch()
    page = Page(calls)
    assert "No call was made" in page.text("banner") and page.traits.table == page.traits.figure == ""
    running = calls._log.begin(session(SCALE), Taken.of({"x": floats(2)}))
    page.do("refresh")
    assert "still running" in page.text("table") and page.traces["running"]["x"] == [0]
    assert "1 call had not ended" in page.text("banner") and "✔" not in page.text("banner")
    calls._log.end(running, 0.25, Taken.of({"y": floats(2)}), None)
    with calls, pytest.raises(Exception, match="INVALID_PROTOBUF"):
        session(b"junk")
    page.do("refresh")
    assert page.rows == [0, 1] and "250.00 ms" in page.text("table") and "loading " in page.text("table")
    assert "had not ended" not in page.text("banner") and "no feeds kept" not in page.text("table")


def test_text_from_a_model_stays_text(tmp_path):
    made, feeds = hostile()
    onnx.save(made, path := tmp_path / f"{HOSTILE[:10]}.onnx")
    with onnxscope.watch() as calls, pytest.raises(Exception, match="Reshape"):
        session(path).run(None, feeds)
    page = Page(calls)
    page.do("unfold", index=0)
    page.do("measure", name="range")
    shown = [page.traits.banner, page.traits.controls, page.traits.table, page.view._still()["text/html"]]
    assert all(HOSTILE[:10] in text_of(markup) for markup in shown)
    assert not any(re.search("<img|<script|\x1b", text) for text in [*shown, str(page.traces)])


def test_ipythons_terminal_prints_the_text(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    command = [sys.executable, "-m", "IPython", "-c", "import onnxscope; onnxscope.watch()"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "No call was made." in printed and "onnxscope-place" not in printed
