"""What differs between Linux and macOS, and between their ways to limit memory. Windows has tests/windows."""

import resource
import signal
import sys

import pytest

from onnxscope.base.system import Ending, posix
from onnxscope.runtime.adapters.messages import of_onnxruntime

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"
UNLIMITED = 9223372036854771712  # as version 1 writes it
GROUPS = {
    "a container": ("0::/\n", {f"{V2}/memory.max": 2000}, [2000]),
    "a step of a job": (
        "0::/job_7/step_0\n",
        {f"{V2}/job_7/step_0/memory.max": "max", f"{V2}/job_7/memory.max": 500, f"{V2}/other/memory.max": 1},
        [500],
    ),
    "a container that is told its name on the host": (
        "5:cpu:/docker/abc\n4:memory:/docker/abc\n",
        {f"{V1}/memory.limit_in_bytes": 3000},
        [3000],
    ),
    "version 1 beside version 2": (
        "4:hugetlb,memory:/a:b\n0::/\n",
        {f"{V1}/a:b/memory.limit_in_bytes": 700, f"{V1}/memory.limit_in_bytes": UNLIMITED},
        [700, UNLIMITED],
    ),
}


@pytest.mark.parametrize("name", GROUPS)
def test_the_limits_of_control_groups_are_found(name, tmp_path):
    groups, files, limits = GROUPS[name]
    for file, content in (files | {"proc/self/cgroup": groups.strip()}).items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"{content}\n")
    assert list(posix.cgroup_limits(tmp_path)) == limits


def test_a_system_without_proc_has_no_control_groups(tmp_path):
    assert list(posix.cgroup_limits(tmp_path)) == []


def test_on_macos_the_cap_is_held_against_the_peak_in_bytes(monkeypatch):
    monkeypatch.setattr(resource, "getrusage", lambda _: resource.struct_rusage((0, 0, 5000, *[0] * 13)))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert (posix.is_above_cap(4999), posix.is_above_cap(5000)) == (True, False)


@pytest.mark.parametrize(
    ("status", "ending"),
    [
        (1, None),
        (-signal.SIGTRAP, Ending("SIGTRAP", "crash")),  # as a failed check ends on Apple's processors
        (-signal.SIGKILL, Ending("SIGKILL", "killed")),
        (-40, Ending("the signal 40", "killed")),
    ],
)
def test_a_status_is_told_in_words(status, ending):
    assert posix.ending(status) == ending


@pytest.mark.parametrize(
    "place",
    [
        "matmul_helper.h:61 onnxruntime::MatMulComputeHelper::Compute",
        r"N:\_work\1\s\core\tree.h:649 onnxruntime::ml::TreeEnsembleCommon<float,float>::ComputeAgg",
        r"N:\_work\x.cc:7 onnxruntime::Pad<class std::vector<unsigned char> >::<lambda_1>::operator ()",
    ],
)
def test_a_windows_build_loses_its_source_locations_too(place):
    assert of_onnxruntime(RuntimeError(f"{place} Sizes differ."), "run").message == "Sizes differ."


def test_a_windows_build_runs_out_of_memory_in_other_words():
    assert of_onnxruntime(RuntimeError("Status Message: bad allocation"), "run").reason == "no-memory"
