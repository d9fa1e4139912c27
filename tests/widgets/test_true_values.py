"""A random walk over Values and the watches, whose numbers are held against the list of steps."""

import random
import re
from collections import Counter

import pytest

from tests.support.nested import nested
from tests.support.views import Headless, boxes_in, text_of, watches_in
from tests.widgets.test_truth import Truth, move, pick_iteration, reveal, step_once


def shown_value(page):
    """It is the one of that name which the heading describes: by its iterations, and as ahead or not."""
    value, truth = page.view._state.shown_value(), Truth(page.dbg)
    if value is None:
        return None
    assert f'"os-node-name">{value.name}<' in page.view.panel["html"]
    told = re.findall(r", iteration (\d+)", page.panel)
    assert told == [str(at) for _, at in value.frame.path if at is not None]
    assert ("Ahead of the cursor" in page.panel) == (not truth.exists(value))
    return value


def check_numbers(page, seen):
    value = shown_value(page)
    if value is None or len(value.shape) != 1 or value.shape[0] < 2 or page.view.panel["tab"] != "values":
        return
    array, at = page.dbg.trace.read(value), boxes_in(page)[0]
    assert 0 <= at < array.size and f"[{at}] = {array[at]!s}" in page.panel
    marked = re.search('class="os-here">(.*?)</td>', page.view.panel["html"])[1]
    assert float(text_of(marked)) == pytest.approx(array[at], rel=1e-3)
    seen["number"] += 1


def check_watches(page, watched, seen):
    truth = Truth(page.dbg)
    assert len(watches_in(page)) == len(watched)
    for (name, at), (title, reading, *when) in zip(watched, watches_in(page), strict=True):
        made = [value for value in truth.trace.named.get(name, ()) if truth.exists(value)]
        made = [value for value in made if value.frame.start <= truth.position or not value.frame.depth]
        assert title == f"{name}[{at}]"
        if not made:
            assert reading == "not made"
            continue
        array, loops = truth.trace.read(made[-1]), [str(i) for _, i in made[-1].frame.path if i is not None]
        assert reading == (f"= {array[at]!s}" if at < array.size else f"is outside {made[-1].label}")
        assert when == [f"iteration {' › '.join(loops)}"] * bool(loops)
        seen["watch"] += 1


@pytest.mark.parametrize("seed", range(2))
def test_typed_indices_and_watches_show_what_the_trace_gives(seed):
    page, chance, seen, watched = Headless(*nested(seed)), random.Random(seed), Counter(), []
    for turn in range(150):
        if turn == 110:
            page.do("set_value", name="x", text="[7, 8, 9, 10]")
        chance.choice([step_once, pick_iteration, reveal, move])(page, chance)
        page.do("tab", name="values")
        if boxes_in(page):
            size, typed = shown_value(page).shape[0], chance.randint(-12, 12)
            page.do("index", axis=0, text=str(typed))
            at = range(size)[typed] if -size <= typed < size else (size - 1) * (typed > 0)
            assert boxes_in(page) == {0: at}
            if chance.random() < 0.3 and (key := (shown_value(page).name, at)) not in watched:
                page.do("watch", element=True)
                watched.append(key)
        if len(watched) > 4:
            at = chance.randrange(len(watched))
            page.do("remove_watch", label="{}[{}]".format(*watched.pop(at)), at=at)
        check_numbers(page, seen)
        check_watches(page, watched, seen)
    assert seen["number"] > 20 and seen["watch"] > 100
