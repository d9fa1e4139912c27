"""The few calls of the Windows API that the worker makes. It may lack psutil and pywin32."""

from __future__ import annotations

import ctypes
import sys
from ctypes import POINTER, Structure, byref, c_size_t, c_uint64, sizeof
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, UINT
from typing import Any

assert sys.platform == "win32"

_THIS_PROCESS = HANDLE(-1)
_SYNCHRONIZE = 0x100000
_WAIT_OBJECT_0 = 0
_SEM_FAILCRITICALERRORS, _SEM_NOGPFAULTERRORBOX = 0x1, 0x2
_JOB_OBJECT_LIMIT_PROCESS_MEMORY = 0x100
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9


class _BasicLimits(Structure):  # JOBOBJECT_BASIC_LIMIT_INFORMATION
    _fields_ = (
        ("user_time_limits", c_uint64 * 2),
        ("flags", DWORD),
        ("working_set_sizes", c_size_t * 2),
        ("active_process_limit", DWORD),
        ("affinity", c_size_t),
        ("priority_and_scheduling_class", DWORD * 2),
    )


class _JobLimits(Structure):  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    _fields_ = (
        ("basic", _BasicLimits),
        ("io_counters", c_uint64 * 6),
        ("process_memory", c_size_t),
        ("job_memory", c_size_t),
        ("peaks", c_size_t * 2),
    )


class _MemoryCounters(Structure):  # PROCESS_MEMORY_COUNTERS
    _fields_ = (
        ("size", DWORD),
        ("page_faults", DWORD),
        ("working_sets_and_pools", c_size_t * 6),
        ("pagefile_usage", c_size_t),
        ("peak_pagefile_usage", c_size_t),
    )


_library = ctypes.WinDLL("kernel32", use_last_error=True)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = _library[name]
    function.restype, function.argtypes = result, arguments
    return function


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


_set_error_mode = _function("SetErrorMode", UINT, UINT)
_create_job = _function("CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
_set_job_information = _function("SetInformationJobObject", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_assign_to_job = _function("AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
_get_memory_info = _function("K32GetProcessMemoryInfo", BOOL, HANDLE, POINTER(_MemoryCounters), DWORD)
_open_process = _function("OpenProcess", HANDLE, DWORD, BOOL, DWORD)
_wait = _function("WaitForSingleObject", DWORD, HANDLE, DWORD)


def show_no_error_dialogs() -> None:
    _set_error_mode(_SEM_FAILCRITICALERRORS | _SEM_NOGPFAULTERRORBOX)


def join_job(memory: int) -> None:
    """Put this process into a new job, in which an allocation beyond `memory` bytes in all fails."""
    limits = _JobLimits(process_memory=min(memory, sys.maxsize))
    limits.basic.flags = _JOB_OBJECT_LIMIT_PROCESS_MEMORY
    job = _checked(_create_job(None, None))
    _checked(_set_job_information(job, _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION, byref(limits), sizeof(limits)))
    _checked(_assign_to_job(job, _THIS_PROCESS))


def committed_memory() -> int:
    """The bytes of this process that no file backs, which is what a job counts."""
    counters = _MemoryCounters()
    _checked(_get_memory_info(_THIS_PROCESS, byref(counters), sizeof(counters)))
    return int(counters.pagefile_usage)


def open_process(process: int) -> int:
    """A handle that goes on meaning this process, even after its id has gone to another."""
    return _checked(_open_process(_SYNCHRONIZE, False, process))


def has_ended(handle: int) -> bool:
    return bool(_wait(handle, 0) == _WAIT_OBJECT_0)
