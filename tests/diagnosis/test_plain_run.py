"""A verdict rests on a plain run, and a cause is named only if changing it alone ends the failure."""

import os
import signal
import sys

import onnx
import pytest

import onnxscope
from onnxscope import cli
from onnxscope.engine import plain
from onnxscope.runtime.client import Worker
from tests.support.models import case, floats, model

SOUND = model("g (float[2] x) => (float[2] y) { y = Relu(x) }")


def outcome(*arguments):
    report = onnxscope.check(*arguments)
    return report.verdict, [finding.rule for finding in report.findings]


@pytest.fixture
def signals(monkeypatch):
    """A list of signals. Each run of the chosen kind of worker gets the next, while there are any."""

    def send(pending, stepping=False):
        call = Worker.call

        def signalled(worker, command, *arguments):
            if command == "run" and worker._stepping == stepping and pending:
                os.kill(worker._process._popen.pid, pending.pop())
            return call(worker, command, *arguments)

        monkeypatch.setattr(Worker, "call", signalled)

    return send


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_plain_run_that_is_killed_once_is_made_again(signals, number):
    signals([number])
    assert outcome(SOUND, floats(2)) == ("healthy", [])


def test_a_step_that_is_killed_is_not_blamed(signals):
    signals([signal.SIGKILL] * 2, stepping=True)
    assert outcome(SOUND, floats(2)) == ("healthy", [])


def test_a_plain_run_that_is_killed_twice_gives_no_verdict(signals):
    signals([signal.SIGKILL] * 2)
    report = onnxscope.check(SOUND, floats(2))
    assert (report.verdict, [finding.rule for finding in report.findings]) == ("unknown", ["no-plain-run"])
    assert "killed by SIGKILL" in str(report)
    assert "without a plain run there is no verdict" in str(report)


def test_a_crash_that_does_not_come_back_is_told_as_that(signals):
    signals([signal.SIGSEGV])
    assert outcome(SOUND, floats(2)) == ("suspect", ["unrepeatable-failure"])


@pytest.fixture
def lost_thread(monkeypatch):
    def die(*_):
        raise MemoryError

    monkeypatch.setattr(plain.PlainSession, "run", die)


def test_without_a_plain_run_the_steps_are_still_explained(lost_thread):
    verdict, rules = outcome(*case("crop-window-empty"))
    assert verdict == "unknown"
    assert rules[0] == "empty-slice" and "no-plain-run" in rules


def test_without_a_plain_run_the_command_cannot_tell(lost_thread, tmp_path, monkeypatch, capfd):
    onnx.save(SOUND, tmp_path / "m.onnx")
    monkeypatch.setattr(sys, "argv", ["onnxscope", "check", str(tmp_path / "m.onnx")])
    assert cli.cli(standalone_mode=False) == 2
    assert "MemoryError" in capfd.readouterr().out


@pytest.mark.parametrize("name", ["m.ort", os.fsdecode(b"caf\xe9.onnx")])
def test_a_path_that_the_runtime_cannot_take_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(SOUND.SerializeToString())
    assert outcome(tmp_path / name, floats(2)) == ("fails", ["unusable-path"])
    (tmp_path / name).rename(tmp_path / "plain.onnx")
    assert outcome(tmp_path / "plain.onnx", floats(2)) == ("healthy", [])
