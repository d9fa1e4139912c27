"""`pytest --onnxscope` adds the diagnosis to each test that failed after a failing call of ONNX Runtime.

pytest loads this in every run, so it stands outside the package. Without the flag it adds no hook to a test
and imports nothing. It uses only what old releases of pytest and pluggy have too.
"""

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--onnxscope", action="store_true", help="explain tests that fail inside ONNX Runtime")


def pytest_configure(config: Any) -> None:
    if config.getoption("--onnxscope", False):
        import pytest

        for hook in (_Watcher.pytest_runtest_call, _Watcher.pytest_runtest_makereport):
            pytest.hookimpl(hookwrapper=True)(hook)
        config.pluginmanager.register(_Watcher())


class _Watcher:
    """Each report, be it of a subtest, is explained by the calls since the report before it."""

    def __init__(self) -> None:
        self._watching = ExitStack()
        self._calls: Any = None
        self._earlier: Any = (
            None  # the latest calls before these, for a subtest that only reads their results
        )
        self._is_running = False

    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self._is_running = True
        self._watch()
        with self._watching:
            yield
        self._is_running = False

    pytest_runtest_setup = pytest_runtest_call

    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = yield
        self._watching.close()
        calls, self._calls, self._earlier = self._calls or self._earlier, None, None
        if outcome.excinfo is None and (report := outcome.get_result()).failed:
            _explain(report, calls)
        elif self._is_running:
            self._earlier = calls
        if self._is_running:
            self._watch()

    def _watch(self) -> None:
        import onnxscope

        self._calls = self._watching.enter_context(onnxscope.watch())


def _explain(report: Any, calls: Any) -> None:
    if calls and (call := calls.first_bad) and (diagnosis := _diagnosis(call)):
        report.sections.append(("onnxscope", f"{str(call).splitlines()[0]}\n\n{diagnosis}"))


def _diagnosis(call: Any) -> str:
    """Empty for a sound call, such as one that gives an empty cache."""
    try:
        found = call.check()
    except Exception as error:  # raising here would end the whole run of pytest
        return f"The call could not be checked. {error}"
    return "" if found.verdict == "healthy" and not call.error else str(found)
