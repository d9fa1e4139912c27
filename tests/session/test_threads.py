"""The session under several threads, and reports that arrive while the user is busy."""

import dataclasses
import random
import threading
import time

import pytest

import onnxscope
from onnxscope.base.claims import Claim
from onnxscope.checking.examination import Examination
from onnxscope.engine.background import Background
from tests.support.models import case, floats, model
from tests.support.views import Headless, loop, text_of, wait_for_widgets

TIMEOUT = 120  # seconds after which a thread counts as deadlocked
TWO_FAULTS = model("""g (float[?] x) => (float[2] y, float[3] z)
    <int64[1] two = {2}, int64[1] three = {3}, int64[1] nine = {9}> {
    a = Neg(x)
    y = Reshape(a, two)
    b = Slice(x, nine, two)
    z = Reshape(b, three)
}""")


def send(view, command, /, **arguments):
    view._handle_custom_msg({"do": command, **arguments}, [])


def run_together(*jobs):
    """Run each job in a thread, and fail if one raises or does not end."""
    errors = []

    def guarded(job):
        try:
            job()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=guarded, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(TIMEOUT)
        assert not thread.is_alive(), "deadlock"
    if errors:
        raise errors[0]


@pytest.fixture
def gates(monkeypatch):
    """Examinations wait at `start`, publish a first report, and wait at `tries` before the final one."""
    start, tries, advance = threading.Event(), threading.Event(), Examination.advance

    def in_two_stages(examination, halt):
        assert start.wait(TIMEOUT)
        advance(examination, halt)
        assert tries.wait(TIMEOUT)
        first = examination.report
        findings = [
            dataclasses.replace(finding, advice=(Claim("this was tried"),)) for finding in first.findings
        ]
        examination.report = dataclasses.replace(first, findings=findings[::-1])
        return True

    monkeypatch.setattr(Examination, "advance", in_two_stages)
    yield start, tries
    start.set()
    tries.set()


def test_the_report_rests_the_cursor_though_nobody_reads_it():
    session = onnxscope.debug(*case("crop-window-empty"))._session
    cursor = session.cursor
    session.wait_briefly(TIMEOUT)
    assert cursor.current.node == "/Slice_1"


def test_a_cursor_that_the_user_has_placed_stays(gates):
    dbg = onnxscope.debug(*case("crop-window-empty"))
    dbg._session.place_cursor(-1)
    for gate in gates:
        gate.set()
    assert dbg.report.verdict == "fails" and dbg.current is None


def test_the_first_report_shows_at_once_and_the_final_one_keeps_the_users_place(gates):
    start, tries = gates
    start.set()
    dbg = onnxscope.debug(TWO_FAULTS, floats(5))
    assert dbg.current is not None
    view, first = dbg.widget, dbg._session.report
    assert 'data-verdict="fails"' in view.banner and not view.cursor["running"]
    assert "image/svg+xml" in dbg._repr_mimebundle_()
    assert len(first.findings) == 2
    send(view, "finding", at=1)
    send(view, "view", name="all")
    send(view, "reveal", node=0)
    send(view, "tab", name="values")
    before = view.cursor, view.scene["layout"], view.panel

    tries.set()
    assert dbg.report.findings[0].help == "this was tried"
    run_together(wait_for_widgets)
    assert (view.cursor, view.scene["layout"], view.panel) == before and view.scene["view"] == "all"
    assert "this was tried" in view.banner and first.findings[1].message in text_of(view.banner)


def test_threads_that_ask_for_the_comparison_get_the_same_one():
    source, good = case("crop-window-empty", "good.npz")
    dbg, got = onnxscope.debug(source, case("crop-window-empty")[1], good=good), []
    run_together(*[lambda: got.append(dbg.comparison)] * 3)
    assert got[0].first.kind == "shape" and got[0] is got[1] is got[2]


def click_at_random(view, chance, errors):
    for _ in range(60):
        command, arguments = chance.choice(
            [
                ("move", {"name": chance.choice(["step", "next", "finish", "run", "back", "run_back"])}),
                ("goto", {"step": chance.randrange(-1, 400)}),
                ("pause", {}),
                ("break", {}),
                ("iteration", {"depth": 1, "text": str(chance.randrange(40))}),
                ("view", {"name": chance.choice(["cause", "modules", "all"])}),
                ("tab", {"name": chance.choice(["node", "values", "variables", "findings", "try"])}),
                ("set_value", {"name": "n", "text": str(chance.randrange(1, 40))}),
                ("undo", {}),
            ]
        )
        send(view, command, **arguments)
        if "os-fails" in (notice := view.cursor["notice"]):
            errors.add(text_of(notice))
        time.sleep(chance.random() / 100)  # so that recordings get under way between clicks


def call_at_random(dbg, chance):
    calls = [
        dbg.step,
        dbg.back,
        dbg.next,
        dbg.run_back,
        dbg.clear,
        dbg.undo,
        lambda: dbg.break_on(op="Concat"),
        lambda: dbg.set_value("n", chance.randrange(1, 40)),
        lambda: dbg.report,
        lambda: dbg.comparison,
        lambda: dbg["x"],
        lambda: repr(dbg),
    ]
    for _ in range(30):
        try:
            chance.choice(calls)()
        except onnxscope.OnnxscopeError as error:
            assert "no edit to undo" in str(error)


def forbid_waiting_under(lock, monkeypatch):
    def checked(method):
        def call(*arguments):
            assert not lock._is_owned(), f"{method.__name__} under the session's lock"
            return method(*arguments)

        return call

    for name in ("start", "pause", "wait", "settle"):
        monkeypatch.setattr(Background, name, checked(getattr(Background, name)))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("seed", range(3))
def test_commands_from_several_threads_end_without_deadlock_or_error(seed, monkeypatch):
    graph, feeds = loop(30, 5)
    page = Headless(graph, feeds, good={**feeds, "n": 2})
    dbg, view, errors = page.dbg, page.view, set()
    forbid_waiting_under(dbg._session.lock, monkeypatch)
    chances = [random.Random(4 * seed + at) for at in range(4)]
    run_together(
        lambda: click_at_random(view, chances[0], errors),
        lambda: click_at_random(view, chances[1], errors),
        lambda: call_at_random(dbg, chances[2]),
        lambda: call_at_random(dbg, chances[3]),
    )
    run_together(wait_for_widgets)
    assert [error for error in errors if "no edit to undo" not in error] == []

    run_together(lambda: (dbg.set_value("n", 3), dbg.report, wait_for_widgets()))
    assert dbg.report.verdict == "healthy" and dbg["y"].shape == (4, 2)
    assert view.cursor["position"] == dbg.current.index and not view.cursor["running"]
    assert 'data-verdict="healthy"' in view.banner
