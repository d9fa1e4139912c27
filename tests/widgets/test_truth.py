"""After any commands, all that the page shows is what the trace gives at the cursor.

The expectations are worked out from the list of steps alone, without the index that the view uses.
"""

import html
import json
import random
import re
from collections import Counter
from xml.etree import ElementTree

import pytest

from tests.support.nested import nested
from tests.support.sourced import with_lines
from tests.support.views import Headless, source_rows, text_of, wait_for_widgets


class Truth:
    def __init__(self, dbg):
        self.trace, self.current, self.findings = dbg.trace, dbg.current, dbg.report.findings
        self.position = self.current.index if self.current else -1

    def runs(self, graph):
        """The runs of a body within the shown run of the graph around it."""
        parent = self.frame(graph.owner.graph)
        frames = dict.fromkeys(frame for step in self.trace.steps for frame in step.frame.chain)
        return [frame for frame in frames if frame.graph is graph and frame.parent is parent]

    def frame(self, graph):
        if graph.owner is None:
            return self.trace.root
        runs = self.runs(graph)
        around = [run for run in runs if self.current and run in self.current.frame.chain]
        past = [run for run in runs if run.start <= self.position]
        return next(iter(around + past[-1:] + runs), None)

    def step(self, node):
        frame = self.frame(node.graph)
        return next((step for step in self.trace.steps if step.spec is node and step.frame is frame), None)

    def value(self, name, graph):
        frame = self.frame(graph)
        here = [value for value in self.trace.named.get(name, ()) if value.frame is frame]
        return self.value(name, graph.owner.graph) if name in graph.captures else next(iter(here), None)

    def exists(self, value):
        """The cursor passes over Constants, so those that follow it in its body have run."""
        frame = self.current.frame if self.current else self.trace.root
        between = self.trace.steps[self.position + 1 : value.at + 1]
        return all(step.op == "Constant" and step.frame is frame for step in between)

    def pill(self, value):
        array = self.trace.read(value)
        if array.dtype.kind in "ib" and array.ndim <= 1 and 0 < array.size <= 6:
            return "= " + str(array.tolist()).replace(" ", "")
        return "×".join(map(str, array.shape)) or "scalar"

    def roles(self, steps):
        origins = {place.step for f in self.findings for place in (f.origin, *f.other_origins) if place}
        return {"origin"} & {"origin" for step in steps if step in origins} | {
            "failure" for step in steps if step.error
        }

    def steps_inside(self, node):
        frame = self.frame(node.graph)
        bodies = [
            f for s in self.trace.steps for f in s.frame.chain if f.graph.owner is node and f.parent is frame
        ]
        return [step for step in self.trace.steps if not set(bodies).isdisjoint(step.frame.chain)]


class Drawn:
    """One box as the page shows it, after it has applied the labels and the cursor to the scene."""

    def __init__(self, element, view):
        self.id, self.name = element.get("data-box"), element.get("data-node")
        self.classes, self.horizon = element.get("class").split(), view.cursor["horizon"]
        self.parts = {part.get("class"): part for part in element}
        self.roles = set(element.get("data-role", "").split())
        self.guilty = None  # Only a loop's boxes change sides.
        if fresh := view.labels.get(self.id):
            self.guilty = fresh["guilty"]
            self.roles = set(fresh["role"].split())
            for part, key in (("os-slot", "label"), ("os-badges", "badges")):
                assert part in self.parts
                self.parts[part] = ElementTree.fromstring(f"<g>{fresh[key]}</g>")

    def texts(self, part):
        groups = [g for g in self.parts.get(part, ()) if int(g.get("data-at", -1)) <= self.horizon]
        return ["".join(group.find("text").itertext()) for group in groups]


def boxes_of(view):
    root = ElementTree.fromstring(re.sub(' xmlns="[^"]*"', "", view.scene["svg"]))
    return [Drawn(element, view) for element in root.iter("g") if element.get("data-box")]


def check_label(box, value, truth, seen):
    expected = [truth.pill(value)] if value and truth.exists(value) else []
    assert box.texts("os-slot") == expected, box.name or box.id
    seen["label"] += len(expected)


def check_badges(box, node, truth, seen):
    step, badges = truth.step(node), " ".join(box.texts("os-badges"))
    steps = [step] * bool(step) + ([] if "os-open" in box.classes else truth.steps_inside(node))
    if any(place.spec is node for finding in truth.findings for place in finding.symptoms):
        steps += [inner for inner in truth.steps_inside(node) if inner.error]
    assert box.roles - {"harmless"} == truth.roles(steps), box.name
    assert ("fails" in badges) == any(other.error for other in steps), box.name
    assert ("born" in badges or "origin" in badges) == ("origin" in box.roles)
    if not node.bodies:
        route = {value.step for f in truth.findings[:1] for way in f.routes for value in way}
        assert not box.guilty or step in route or step.error, box.name
        is_born = step and any(v.is_empty for v in step.outputs) and not any(v.is_empty for v in step.inputs)
        is_harmless = bool(is_born and step.index <= truth.position and not truth.roles(steps))
        assert ("harmless" in badges) == is_harmless, box.name
    if node.op == "Loop":
        never = bool(step and truth.trace.read(step.operands[0]) == 0)
        assert ("ran 0 times" in badges) == never
    seen.update(word for word in ("fails", "born", "harmless", "ran 0 times", "not taken") if word in badges)


def check_pickers(page, boxes, truth):
    model = truth.trace.model
    loops = {model.by_name[box.name][0] for box in boxes if "os-open" in box.classes}
    loops |= {frame.graph.owner for frame in truth.current.frame.chain} if truth.current else set()
    bodies = {loop.id: loop.bodies["body"] for loop in loops if loop.op == "Loop"}
    expected = {
        at: (len(truth.runs(body)) - 1, truth.frame(body).iteration)
        for at, body in bodies.items()
        if truth.runs(body)
    }
    assert pickers(page) == expected


def pickers(page):
    found = re.findall(r'max="(\d+)" value="(\d+)" data-do="([^"]+)"', page.view.cursor["crumbs"])
    return {json.loads(html.unescape(do))["node"]: (int(last), int(value)) for last, value, do in found}


def check_cursor(page, boxes, truth):
    cursor, current = page.view.cursor, truth.current
    printed = re.match(r"<step (\d+):", repr(current))[1] if current else "start"
    assert cursor["counter"] == f"{printed} of 0…{len(truth.trace.steps) - 1}"
    assert f"{len(truth.trace.steps):,} steps" in page.dbg.report.headline
    if cursor["drawn"]:
        assert [box.name for box in boxes if box.id == cursor["box"]] == [current.node]
    assert bool(cursor["marker"]) == bool(current and not cursor["drawn"])
    assert not cursor["marker"] or current.node in cursor["marker"]


def check_panel(page, boxes, truth, seen):
    heading = re.search(r'class="os-node-name">([^<]+)<', page.view.panel["html"])
    if not heading or heading[1] not in truth.trace.model.by_name:
        return
    if page.view.cursor["lit"]:
        assert [box.name for box in boxes if box.id == page.view.cursor["selected"]] == [heading[1]]
    step = truth.step(truth.trace.model.by_name[heading[1]][0])
    if page.view.scene["view"] == "cause":  # Its boxes stand for fixed steps.
        step = page.view._state.step
    for value in (*step.inputs, *step.outputs) if step else ():
        assert value.label in page.panel
        seen["panel"] += 1
    assert step or "has not run" in page.panel


def check_source(page, truth, seen):
    """Each line has one node, which its text names."""
    for code, shape, flags in source_rows(page).values():
        node = truth.trace.model.by_name[code.removeprefix("line_")][0]
        step, value = truth.step(node), truth.value(node.outputs[0], node.graph)
        assert shape.partition(" › ")[0] == (truth.pill(value) if value and truth.exists(value) else ""), code
        assert ("◆" in flags) == ("origin" in truth.roles([step] * bool(step))), code
        assert "fails" in flags or not (step and step.error), code
        seen["line"] += bool(shape)
    current = re.findall(r"data-cursor.*?<code[^>]*>line_(\w+)", page.view.source["rows"])
    assert current == [step.node for step in [truth.current] if step and step.spec.proto.metadata_props]


def check(page, seen):
    truth, boxes = Truth(page.dbg), boxes_of(page.view)
    assert "os-fails" not in page.view.cursor["notice"], text_of(page.view.cursor["notice"])
    check_cursor(page, boxes, truth)
    check_pickers(page, boxes, truth)
    check_panel(page, boxes, truth, seen)
    check_source(page, truth, seen)
    for box in boxes:
        standing_for = page.view._state.picture.boxes[box.id]
        if page.view.scene["view"] == "cause":
            check_label(box, standing_for.value, truth, seen)
        elif box.name:
            node = truth.trace.model.by_name[box.name][0]
            check_label(box, truth.value(node.outputs[0], node.graph), truth, seen)
            check_badges(box, node, truth, seen)
        elif len(standing_for.shows) == 1:
            check_label(box, truth.value(standing_for.shows[0], standing_for.graph), truth, seen)


def step_once(page, chance):
    def picture():
        cursor = page.view.cursor
        return cursor["box"], cursor["marker"], page.view.labels

    before, position = picture(), page.view.cursor["position"]
    page.do("move", name=chance.choice(["step", "step", "back"]))
    assert picture() != before or page.view.cursor["position"] == position


def pick_iteration(page, chance):
    if loops := pickers(page):
        loop, selected = chance.choice(sorted(loops)), page.view._state.node
        number = chance.randint(0, loops[loop][0])
        page.do("iteration", node=loop, text=str(number))
        assert pickers(page)[loop][1] == number
        assert selected is None or page.view._state.node is selected


def reveal(page, chance):
    step = chance.choice(page.dbg.trace.steps)
    node, at = chance.choice([(step.spec, step.index), (chance.choice(page.dbg.trace.model.nodes), None)])
    page.do("reveal", node=node.id, step=at)
    assert page.view.cursor["lit"] and page.view.cursor["selected"] == page.box(node.name)
    assert at is None or page.view._state.step is step


def click(page, chance):
    boxes = boxes_of(page.view)
    if folding := [box for box in boxes if "os-toggle" in box.parts and chance.random() < 0.3]:
        page.do("toggle", box=chance.choice(folding).id)
    else:
        page.do(chance.choice(["select", "select", "break"]), box=chance.choice(boxes).id)


def move(page, chance):
    if chance.random() < 0.5:
        page.do("goto", step=chance.randrange(-1, len(page.dbg.trace.steps)))
    else:
        page.do("move", name=chance.choice(["next", "finish", "run", "run_back"]))


def use_source(page, chance):
    number, (code, _, _) = chance.choice(list(source_rows(page).items()))
    name = chance.choice(["source_line", "source_break", "next_line", "step_line", "last_line"])
    page.do(name, **({"file": "net.py", "line": number} if name.startswith("source") else {}))
    if name == "source_line":
        assert page.view.cursor["selected"] == page.box(code.removeprefix("line_"))


def arrange(page, chance):
    name = chance.choice(["cause", "modules", "all", "fold", "finding", "show_cursor"])
    if name in ("cause", "modules", "all"):
        page.do("view", name=name)
    else:
        page.do(name)


class Edits:
    """Edits of the input `x`, and what undo and redo must make of them."""

    def __init__(self, page):
        self.first, self.made, self.undone = page.dbg["x"].tolist(), [], []

    def __call__(self, page, chance):
        state = page.view._state
        chosen = state.node.name if state.node and state.selected_by_user else None
        action = chance.choice(["set_value", *["undo"] * bool(self.made), *["redo"] * 2 * bool(self.undone)])
        if action == "set_value":
            self.made, self.undone = [*self.made, [float(chance.randrange(99)) for _ in range(3)]], []
            page.do(action, name="x", text=str(self.made[-1]))
        else:
            source, target = (self.made, self.undone) if action == "undo" else (self.undone, self.made)
            target.append(source.pop())
            page.do(action)
        page.dbg.report  # noqa: B018
        wait_for_widgets()
        assert page.dbg["x"].tolist() == [self.first, *self.made][-1]
        listed = text_of(page.view.cursor["editList"])
        numbers = [json.loads(found) for found in re.findall(r"Set x to (\S+)", listed)]
        assert numbers == self.undone[-1:] + self.made[::-1]
        assert ("Undo" in listed, "Redo" in listed) == (bool(self.made), bool(self.undone))
        assert chosen is None or state.node.name == chosen
        assert "The verdict is now" in page.view.cursor["notice"]
        page.do("dismiss")


def retrace(page, chance):
    state = page.view._state
    if state.history.behind and state.node:
        node, path = state.node, state.step and state.step.path
        page.do("backward")
        page.do("forward")
        assert state.node is node and (path is None or state.step.path == path)


@pytest.mark.parametrize("seed", range(4))
def test_the_view_shows_what_the_trace_gives_at_the_cursor(seed):
    made, feeds = nested(seed)
    page, chance, seen = Headless(with_lines(made, seed), feeds), random.Random(seed), Counter()
    assert bool(page.dbg.trace.failures) == bool(seed % 2)
    edits = Edits(page)
    for turn in range(120):
        check(page, seen)
        if turn == 100:
            page.do("set_value", name="n", text="2")
        elif turn in range(40, 100, 10):
            edits(page, chance)
        elif turn % 10 == 5:
            retrace(page, chance)
        else:
            chance.choice([step_once, pick_iteration, reveal, click, move, arrange, use_source])(page, chance)
    assert seen["label"] > 500 and seen["panel"] > 100 and seen["ran 0 times"]
    assert seen["line"] > 200
    assert bool(seen["fails"] and seen["born"]) == bool(seed % 2)
