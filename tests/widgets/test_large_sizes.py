"""The Sizes tab where few sizes work, as in a U-Net on large images, and an exporter's names for axes."""

import re

import pytest

from tests.support.models import floats, model
from tests.support.views import Headless, text_of

# It works where both sides are multiples of 16.
UNET = """g (float[1,1,s73,s27] image) => (float[1,2,?,?] y) <float[4] scales = {1, 1, 16, 16}> {
    down = MaxPool<kernel_shape = [16, 16], strides = [16, 16]>(image)
    up = Resize(down, "", scales)
    y = Concat<axis = 1>(image, up)
}"""


@pytest.fixture
def page():
    page = Headless(model(UNET), {"image": floats(1, 1, 512, 512)})
    page.do("tab", name="sizes")
    return page


def drawn(markup, kind):
    return "".join(re.findall(f'd="([^"]*)" class="os-would-{kind}"', markup))


def test_a_sound_model_is_not_drawn_red(page):
    strip, near = page.view.sliders["strips"]["s73"], page.view.sliders["closeUps"]["s73"]
    assert drawn(strip, "some") == "M0 0h1024v1H0z" and drawn(strip, "fails") == "M0 0h15v1h-15z"
    assert drawn(near, "works") == "".join(f"M{size - 496} 0h1v1h-1z" for size in (496, 512, 528))
    assert drawn(page.view.panel["html"], "works") == "M0 0h64v64H0z"
    assert "s73 in steps of 16" in page.panel and "some of them do not work" in page.panel
    assert "<i style" in page.view.panel["html"]
    page.do("slide", sizes={"s73": 513})
    assert "<i style" not in page.view.panel["html"] and "It would fail" in page.panel


def test_it_goes_to_the_next_size_that_works(page):
    def go(name, direction):
        page.do("next_size", name=name, direction=direction)
        return tuple(page.view.sliders["point"].values())

    assert [go("s73", 1), go("s27", -1)] == [(528, 512), (528, 496)]
    page.do("slide", sizes={"s73": 20, "s27": 301})
    assert go("s73", -1) == (16, 304) and "it would run" in page.panel
    assert go("s73", -1) == (16, 304) and "No size of s73" in page.view.cursor["notice"]
    page.do("run_size")
    assert page.dbg.report.verdict == "healthy" and page.dbg["y"].shape == (1, 2, 16, 304)


def test_an_exporters_name_comes_with_its_axis(page):
    assert "s73image.shape[2]" in text_of(page.view.sliders["html"])
    assert "s27 (image.shape[3])" in page.panel
    page.do("slide", sizes={"s73": 64})
    assert "s73 (image.shape[2]) = 64" in page.view.forecast["bar"]
    page.do("names")
    assert page.view.cursor["namingKey"] == "s73 is image.shape[2] · s27 is image.shape[3]"
    assert "at s73 (image.shape[2]) = 512" in str(page.dbg.why("down", 2))
    page.do("tab", name="try")
    assert "s27 (image.shape[3])" in page.panel
