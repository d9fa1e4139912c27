"""`pytest --onnxscope` adds the diagnosis to each test that failed after a failing call of ONNX Runtime.

pytest loads this in every run, so it stands outside the package, and imports that only with the flag.
"""

from collections.abc import Generator
from typing import Any

import pytest

_CALLS = pytest.StashKey[Any]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--onnxscope", action="store_true", help="explain tests that fail inside ONNX Runtime")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, object, object]:
    return (yield from _watched(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    return (yield from _watched(item))


def _watched(item: pytest.Item) -> Generator[None, object, object]:
    if not item.config.getoption("--onnxscope"):
        return (yield)
    import onnxscope

    with onnxscope.watch() as item.stash[_CALLS]:
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    calls = item.stash.get(_CALLS, None)
    item.stash[_CALLS] = None  # or each test's feeds would stay to the end
    if report.failed and calls and (call := calls.first_bad) and (diagnosis := _diagnosis(call)):
        report.sections.append(("onnxscope", f"{str(call).splitlines()[0]}\n\n{diagnosis}"))
    return report


def _diagnosis(call: Any) -> str:
    """Empty for a sound call, such as one that gives an empty cache."""
    try:
        found = call.check()
    except Exception as error:  # raising here would end the whole run of pytest
        return f"The call could not be checked. {error}"
    return "" if found.verdict == "healthy" and not call.error else str(found)
