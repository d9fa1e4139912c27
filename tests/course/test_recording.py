"""What lesson 8 shows without a browser is what a real one does."""

import json
import re

import pytest

from onnxscope import pitfalls
from onnxscope.pitfalls.browser import MODELS, RECORDING
from scripts.record_browser import BUNDLE, RELEASES, result
from tests.support.models import session
from tests.support.web import bundle

RECORDED = json.loads(RECORDING.read_text(encoding="utf-8"))


def timeless(text):
    """Without the versions of ONNX Runtime and of the browser, and without the adapter."""
    return re.sub(r"ONNX Runtime [\d.]+|(?<=WebGPU), [^)]*", "", text)


@pytest.mark.parametrize("name", MODELS)
def test_the_recording_is_of_todays_model_and_says_that_it_is_one(name):
    case = pitfalls.browser_case(name)
    assert RECORDED[name]["model"] == case.listing.text, "run scripts/record_browser.py"
    assert re.findall(r"onnxruntime-web ([\d.]+)", case.recorded) == RELEASES[name]
    assert case.recorded.startswith("These results were recorded")
    [small] = session(case.model).run(None, case.inputs)
    assert small[0, 0].tolist() == [[10 * row + column for column in (1, 3, 5, 7)] for row in (1, 3, 5, 7)]


@pytest.mark.xdist_group("web")
@pytest.mark.parametrize(("name", "release"), [(name, each) for name in RELEASES for each in RELEASES[name]])
def test_a_real_browser_gives_what_was_recorded(name, release):
    assert timeless(result(name, bundle(BUNDLE, release))) == timeless(RECORDED[name]["results"][release])
