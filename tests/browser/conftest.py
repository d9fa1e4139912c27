"""One JupyterLab, one page and one kernel serve all the browser tests."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import lab as jupyter
from tests.support.models import require
from tests.support.notebook import Notebook

PRELUDE = f"""
import sys; sys.path.append({str(Path(__file__).parents[2])!r})
import onnxscope
from tests.support.models import case
from tests.support.views import chain, endless, hostile, loop, tangle
"""


@pytest.fixture(scope="package")
def launched():
    require(jupyter.chromium(), "Chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with jupyter.browser() as browser:
        yield browser


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with jupyter.jupyterlab(tmp_path_factory.mktemp("lab")) as started:
        yield started


@pytest.fixture(scope="package")
def shared(launched, lab):
    notebook = Notebook(lab, jupyter.new_page(launched, height=1600))
    notebook.python(PRELUDE)
    return notebook


@pytest.fixture
def notebook(shared):
    yield shared
    shared.clear()
    errors, strays = shared.page.errors.copy(), shared.page.strays.copy()
    shared.page.errors.clear()
    shared.page.strays.clear()
    assert errors == [] and strays == []
