"""What the page shows, as a function of the workbench and of what the user has chosen.

It needs no browser.
"""

import time
from typing import Any

from onnxscope.diagnosis.report import Report
from onnxscope.errors import OnnxscopeError
from onnxscope.model.graph import Graph, Node
from onnxscope.provenance import story
from onnxscope.provenance.terms import Ref, empty_axes
from onnxscope.render import banner, grid, inspector, trying
from onnxscope.render.banner import button
from onnxscope.render.markup import Markup, join, tag
from onnxscope.render.picture import Picture
from onnxscope.render.scene import Box
from onnxscope.trace.steps import Step, Value
from onnxscope.widgets import figures
from onnxscope.workbench.workbench import Workbench, resting_place


class Presenter:
    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        self.tab = "node"
        self.notice = Markup()  # the outcome of the last thing that was tried
        self.busy = ""  # the command that runs in the background
        self.matches = Markup()
        self.plot, self.measure = "", "size"
        self.query, self.page = "", 0
        self.patience = 0.3  # seconds between pictures while recording
        self.runs = 0  # goes up with each edit
        self.moves = 0  # goes up when the user moves the cursor, which the graph then follows
        self._restart("modules")

    def _restart(self, view: str) -> None:
        self.picture = Picture(self.bench.trace)
        self.picture.show(view)
        if not self.busy:  # an edit from Python: what was said of the last one no longer holds
            self.notice = Markup()
        self.runs += 1
        self.experiment: Any = None  # a comparison or a sweep
        self.anchor: str | None = None  # the box that should stay where it is when the layout changes
        self.sought = 0  # goes up when the selection should be brought into sight
        self._position = self.bench.cursor.position
        self.chosen = False  # whether the selection is the user's doing
        self._drawn: object = None
        self._plotted: object = None
        self.select(self.bench.cursor.current, chosen=False)

    def select(self, target: Step | Node | tuple[str, Graph] | None, chosen: bool = True) -> None:
        """Choose a step, a node, or an input of a graph for the inspector."""
        self.selected, self.chosen = target, chosen
        self.value: Value | None = None
        self.axis: Ref | None = None
        self.window = grid.Window()

    def state(self) -> dict[str, Any]:
        """The traits to send. Those that are costly and have not changed are left out."""
        self._catch_up()
        state: dict[str, Any] = {"banner": str(self._banner()), "matches": str(self.matches), **self._scene()}
        try:
            state |= self._panel()
        except OnnxscopeError as error:
            state["panel"] = {
                "tab": self.tab,
                "html": str(tag("p", str(error), cls="os-error")),
                "plot": False,
            }
        if (labels := self.picture.repeating_labels()) is not None:
            state["labels"] = labels
        return state | {"cursor": self._cursor()}

    def _catch_up(self) -> None:
        bench = self.bench
        if self.picture.trace is not bench.trace:
            self._restart(self.picture.view)
        picture, report, cursor = self.picture, bench.report, bench.cursor
        # Until the cursor has its place, the graph fills in as far as the recording has come.
        picture.position = len(bench.trace.steps) - 1 if bench.to_rest else cursor.horizon
        arrived = report is not None and picture.report is not report
        if report and arrived:
            self._take(report)
        if cursor.position != self._position:
            self._position, step = cursor.position, cursor.current
            picture.index.update()
            self.select(step, chosen=not arrived)
            self.moves += not arrived
            if step and not arrived:
                box = picture.box_for(step)
                self.anchor = box and box.id
                picture.reveal(step.spec)

    def _take(self, report: Report) -> None:
        """Open the Cause view, unless the user is somewhere else, where it would not show the cursor."""
        picture, cursor, view = self.picture, self.bench.cursor, self.picture.view
        picture.set_report(report)
        finding = picture.finding
        if view == "all" or not cursor.position <= resting_place(report) <= cursor.horizon:
            picture.show(view)
            places = (finding.origin, finding.symptom) if finding else ()
            for place in filter(None, (*places, cursor.current if finding else None)):
                picture.reveal(place.spec)
        if finding and not picture.has_cause:
            self.tab = "findings"

    def _banner(self) -> Markup:
        bench, report = self.bench, self.picture.report
        if bench.job.error:
            return banner.trouble(str(bench.job.error))
        if report is None:
            return banner.recording(
                bench.trace.model.name, *bench.examination.status(), paused=not bench.job.running
            )
        return banner.banner(report, self.picture.finding)

    def _scene(self) -> dict[str, Any]:
        picture, started = self.picture, time.monotonic()
        _ = picture.scene
        # While recording, a step must not cost a new picture: the watcher's next round brings one.
        steps = len(picture.trace.steps) if not self.bench.job.running else started // self.patience
        drawn = (picture.layouts, steps, id(picture.report), id(picture.finding), id(picture.comparison))
        if drawn == self._drawn:
            return {}
        self._drawn = drawn
        picture.refresh()
        focus = self._focus()
        scene = {
            "svg": str(picture.svg()),
            "view": picture.view,
            "hasCause": picture.has_cause,
            "layout": f"{self.runs}.{picture.layouts}",
            "anchor": self.anchor,
            "legend": picture.marks.legend,
            "focus": focus and focus.id,
            "boxes": [
                [box.id, round(x), round(y), box.width, box.height] for box, x, y in picture.scene.walk()
            ],
        }
        self.anchor = None
        if self.bench.job.running:
            self.patience = max(self.patience, 5 * (time.monotonic() - started))
        return {"scene": scene}

    def _focus(self) -> Box | None:
        """What a new layout should show first: the user's choice, the origin, or the graph's first node."""
        picture, finding = self.picture, self.picture.finding
        place = finding and (finding.origin or finding.symptom)
        chosen = (self.step or self.node) if self.chosen else None
        waiting = self.bench.cursor.current is None and picture.view != "cause"
        for target in (chosen, None if waiting else place and (place.step or place.spec)):
            if target and (box := picture.box_for(target)):
                return box
        boxes = [box for box in picture.scene.boxes if box.kind != "input" and box.weight > 0]
        return min(boxes, key=lambda box: box.y, default=None)

    def _cursor(self) -> dict[str, Any]:
        bench, picture = self.bench, self.picture
        step, selected = bench.cursor.current, self.selected
        holder = step and picture.box_for(step)
        if isinstance(selected, tuple):
            chosen = next(
                (b for b in picture.boxes.values() if b.kind == "input" and (b.title, b.graph) == selected),
                None,
            )
        else:
            chosen = selected and picture.box_for(selected)
        stops = [
            node
            for point in bench.cursor.breakpoints
            for node in bench.trace.model.by_name.get(point.node or "", ())
        ]
        return {
            "position": bench.cursor.position,
            "horizon": picture.position,
            "steps": len(bench.trace.steps),
            "ended": bench.trace.ended,
            "running": bench.job.running or self.busy == "move",
            "depth": step.frame.depth if step else 0,
            "edits": len(bench.history),
            "run": self.runs,
            "box": holder and holder.id,
            "drawn": bool(step and picture.is_drawn(step)),
            "selected": chosen and chosen.id,
            "sought": self.sought,
            "breaks": [box.id for node in stops if picture.is_drawn(node) and (box := picture.box_for(node))],
            "moves": self.moves,
            "crumbs": str(self._crumbs(step)),
            "notice": str(self.notice),
        }

    def _crumbs(self, step: Step | None) -> Markup:
        """Where the cursor is, with a picker for each iteration."""
        picture, parts = self.picture, list[Any]()
        for frame in step.frame.chain if step else ():
            owner = frame.graph.owner
            assert owner
            branch = next(
                (
                    name
                    for name, body in owner.bodies.items()
                    if body is frame.graph and len(owner.bodies) > 1
                ),
                "",
            )
            parts += [button(owner.name, "reveal", cls="os-link", node=owner.id), branch and f" {branch}"]
            if frame.iteration is not None:
                last = len(picture.index.iterations(frame)) - 1
                command = {"do": "iteration", "depth": frame.depth}
                picker = tag(
                    "input",
                    type="number",
                    min=0,
                    max=last,
                    value=frame.iteration,
                    data_do=command,
                    aria_label="Iteration",
                )
                parts += [" iteration ", picker, f" of 0…{last}"]
            parts.append(" › ")
        if step is None:
            waiting = self.bench.to_rest and self.bench.job.running
            return tag("span", "Looking for a fault…" if waiting else "Before the first node", cls="os-dim")
        if picture.is_drawn(step):
            return join([parts, tag("span", f"▶ {step.op} {step.node}")])
        here = tag("span", f"▶ {step.op} {step.node}", data_node=step.node, data_role="current")
        if picture.box_for(step) is None:
            link = button("show it", "show_cursor", cls="os-link")
            where = (
                "is drawn in another iteration or call" if picture.box_for(step.spec) else "is off this path"
            )
            return join([parts, here, tag("span", f" {where}: ", cls="os-dim"), link])
        return join([parts, here, tag("span", " (inside the dashed box)", cls="os-dim")])

    @property
    def step(self) -> Step | None:
        selected = self.selected
        if isinstance(selected, Node):
            return self.picture.index.step(selected, self.picture.position)
        return selected if isinstance(selected, Step) else None

    @property
    def node(self) -> Node | None:
        selected = self.selected
        return (
            selected.spec if isinstance(selected, Step) else selected if isinstance(selected, Node) else None
        )

    def shown_value(self) -> Value | None:
        """What the Values and Plot tabs are about."""
        if self.value or self.selected is None:
            return self.value
        if isinstance(self.selected, tuple):
            return self.picture.index.value(*self.selected, self.picture.position)
        return next(iter((*step.outputs, *step.inputs)), None) if (step := self.step) else None

    def _panel(self) -> dict[str, Any]:
        picture, index, value = self.picture, self.picture.index, self.shown_value()
        plotted: Any = None
        make: Any = None
        if self.tab == "node":
            html = self._node_panel()
        elif self.tab == "variables":
            step = self.bench.cursor.current
            html = inspector.variables(
                index,
                step.frame if step else index.trace.interpreter.root,
                picture.position,
                self.query,
                self.page,
            )
        elif self.tab == "findings":
            html = (
                banner.findings(picture.report, picture.finding)
                if picture.report
                else tag("p", "Still recording.")
            )
        elif self.tab == "try":
            html = trying.panel(self.bench, picture.report, self.experiment)
            plotted, make = self.experiment and id(self.experiment), self.experiment and self.experiment.plot
        elif self.tab == "timeline":
            html = _choices("measure", figures.MEASURES, self.measure)
            plotted, make = (
                (self._drawn, self.measure),
                lambda: figures.timeline(index.trace, self.measure, picture.report),
            )
        elif self.tab == "netron" or value is None:
            html = Markup() if self.tab == "netron" else tag("p", "Select a node that has run.", cls="os-dim")
        elif self.tab == "values":
            html = join([grid.neighbours(self.step, value), grid.grid(index, value, self.window)])
        else:
            array = grid.tensor_in(index, value, self.window)
            kinds = figures.kinds(array)
            kind = self.plot if self.plot in kinds else next(iter(kinds), "")
            head = grid.heading(index, value, array, self.window, figures.axes_shown(array, kind))
            html = join(
                [
                    grid.neighbours(self.step, value),
                    head,
                    _choices("plot", kinds, kind)
                    if kinds
                    else tag("p", "There is nothing to plot.", cls="os-dim"),
                ]
            )
            plotted, make = (
                kind and (value, kind, self.window),
                lambda: figures.of_value(array, kind, self.window),
            )
        state: dict[str, Any] = {"panel": {"tab": self.tab, "html": str(html), "plot": bool(plotted)}}
        if plotted and plotted != self._plotted:
            self._plotted = plotted
            state["figure"] = {"json": make().to_json(), "tab": self.tab}
        return state

    def _node_panel(self) -> Markup:
        index, step, node = self.picture.index, self.step, self.node
        axis = self.axis or self._axis_in_question(step)
        told = axis and story.why(index.tracer, axis)
        if node:
            return inspector.node_panel(index, node, step, self.picture.position, told)
        if isinstance(self.selected, tuple):
            return inspector.input_panel(index, self.selected[0], self.shown_value(), told)
        return inspector.why_panel(told) if told else tag("p", "Press Step, or click a node.", cls="os-dim")

    def _axis_in_question(self, step: Step | None) -> Ref | None:
        """The axis that the finding blames on this step, or else its first empty one."""
        origin = self.picture.finding and self.picture.finding.origin
        if step and origin and origin.step is step and origin.axes:
            return next(
                (Ref("axis", v, origin.axes[0]) for v in step.outputs if v.name == origin.value), None
            )
        values = (step.outputs or step.inputs) if step else ()
        return next((ref for value in values for ref in empty_axes(value)), None)


def _choices(do: str, options: Any, chosen: str) -> Markup:
    return tag(
        "div",
        [button(option.title(), do, cls="os-on" * (option == chosen), name=option) for option in options],
        cls="os-row os-choices",
    )
