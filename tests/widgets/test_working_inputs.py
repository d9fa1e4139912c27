"""The widget shows the shapes of the inputs that were found to work."""

from tests.support.models import case
from tests.support.views import Headless


def test_the_working_shapes_are_put_beside_the_failing_ones():
    page = Headless(*case("clip-shorter-than-conv-stack"))
    assert "Show working shapes" in page.view.banner and page.view.scene["legend"] == ""
    page.do("compare_working")
    assert page.view.scene["legend"] == "(size) with the working inputs"
    assert "Show working shapes" not in page.view.banner and page.dbg.comparison is None


def test_good_inputs_take_their_place():
    name = "clip-shorter-than-conv-stack"
    page = Headless(*case(name), good=case(name, "good.npz")[1])
    assert "Show working shapes" not in page.view.banner
