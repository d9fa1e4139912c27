"""Workers on Windows: Ctrl-C, the end of their parent, a kill from outside, and their memory."""

import ctypes
import shutil
import sys
from pathlib import Path

import psutil
import pytest

import onnxscope
from onnxscope.runtime import protocol
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import RefusedError
from onnxscope.runtime.process import Process
from tests.windows.consoles import start

SETTINGS = {
    "providers": ["CPUExecutionProvider"],
    "custom_ops": [],
    "fields": {},
    "entries": {},
    "tensor": 10**10,
}


def test_ctrl_c_ends_only_the_long_kernel_and_no_worker_outlives_its_parent():
    with start("-m", "tests.windows.interrupted") as launcher:
        try:
            assert launcher.stdout.readline() == b"False [] -1.0 True\r\n"
            parent = psutil.Process(int(launcher.stdout.readline()))
            workers = [real_python(child.pid) for child in parent.children()]
            parent.kill()
            assert len(workers) >= 2
            assert psutil.wait_procs(workers, timeout=30)[1] == []
        finally:
            launcher.kill()


def started(**options):
    worker = Process(Backend(**options), stepping=True)
    worker.call("begin", SETTINGS)
    return worker


def real_python(pid):
    """The one that the launcher of a virtual environment, or a script, has started."""
    first = psutil.Process(pid)
    return max([first, *first.children(recursive=True)], key=lambda each: each.memory_info().rss)


def test_a_worker_that_task_manager_ends_is_not_taken_for_a_crash():
    worker = started()
    handle = ctypes.windll.kernel32.OpenProcess(1, False, real_python(worker._popen.pid).pid)
    assert ctypes.windll.kernel32.TerminateProcess(handle, 1)
    with pytest.raises(RefusedError, match="killed by another program") as refusal:
        worker.call("begin", SETTINGS)
    assert refusal.value.failure.is_inconclusive


def test_a_worker_behind_a_batch_file_is_ended_with_it(tmp_path):
    wrapper = tmp_path / "python.bat"
    wrapper.write_text(f'@"{sys.executable}" %*\n')
    worker = started(python=str(wrapper))
    python = real_python(worker._popen.pid)
    worker.kill()
    assert not python.is_running()
    worker.close()


def test_a_python_is_found_in_both_kinds_of_environment_and_by_its_name(tmp_path, monkeypatch):
    for place in ("venv/Scripts", "conda"):
        (tmp_path / place).mkdir(parents=True)
        shutil.copy(sys.executable, tmp_path / place / "python.exe")
    monkeypatch.setenv("PATH", str(tmp_path / "conda"))
    monkeypatch.chdir(tmp_path)
    given = ["venv", r"venv\Scripts\python", "conda", "python"]
    found = [Backend.choose("onnxruntime", each, None, None, onnxscope.Limits()).python for each in given]
    assert [Path(each).parent.name for each in found] == ["Scripts", "Scripts", "conda", "conda"]


def test_a_worker_cannot_keep_more_than_its_memory():
    """Windows refuses the allocation. Wine does not, and the worker ends itself a moment later."""
    worker = started(limits=onnxscope.Limits(worker_memory="400MB"))
    piece = (protocol.TENSOR, 2, (10**7,), bytes(10**7))
    hundred_megabytes = (protocol.STACK, 0), [piece, *[(protocol.HANDLE, worker.call("put", piece))] * 9]
    worker.call("run", [hundred_megabytes], [], 0)
    with pytest.raises(RefusedError) as refusal:
        for _ in range(5):
            worker.call("run", [hundred_megabytes], [], 0)
        psutil.Process(worker._popen.pid).wait(30)
        worker.call("begin", SETTINGS)
    assert refusal.value.failure.reason == "no-memory"
    worker.close()


def test_the_limits_follow_the_memory_of_the_machine():
    assert onnxscope.Limits().worker_memory == psutil.virtual_memory().total * 3 // 4


def test_windows_takes_the_job_that_caps_memory():
    """The worker goes on without a job if it is refused, so its other tests cannot tell."""
    script = (
        "from onnxscope.base.system import kernel32; "
        "kernel32.join_job(10**9); print(kernel32.committed_memory())"
    )
    with start("-c", script) as process:
        printed, errors = process.communicate()
    assert errors == b""
    assert 10**6 < int(printed) < 10**9
