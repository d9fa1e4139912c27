"""The traits that the page is sent, from the session and the user's choices. It needs no browser."""

import time
from collections.abc import Hashable
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.diagnosis.report import Report
from onnxscope.render import banner, notices, predicted, sizes_panel
from onnxscope.render.crumbs import crumbs, marker
from onnxscope.render.edit_list import edit_list
from onnxscope.render.layout import Box
from onnxscope.session.cursor import BIRTHS
from onnxscope.widgets import source, tabs
from onnxscope.widgets.commands import running
from onnxscope.widgets.state import MOVING, ViewState


def _works_at_other_shapes(report: Report) -> bool:
    """A repair of the feeds was made before stepping, so the trace has those shapes already."""
    if report.working_inputs is None:
        return False
    fix = report.findings[0].fix
    return not (fix and fix.repair_feeds)


class Presenter:
    """Remembers what the page has, so that a costly trait is made only when it has changed."""

    def __init__(self, state: ViewState) -> None:
        self._state = state
        self._session = state.session
        self.repaint_interval = 0.3  # seconds between pictures while recording; it grows if they are slow
        self._scene_key: Hashable = None
        self._plot_key: Hashable = None
        self._forecast_key: Hashable = None

    def traits(self) -> dict[str, Any]:
        """The traits to send. The caller holds the session's lock."""
        state = self._state
        state.catch_up()
        state.note_selection()
        traits = {"banner": str(self._banner()), "matches": str(state.matches), **self._changed_scene()}
        try:
            traits |= self._panel()
        except OnnxscopeError as error:
            traits["panel"] = {"tab": state.tab, "html": str(notices.error(str(error))), "plot": False}
        traits["jobs"] = running.shown(state)
        traits["source"] = source.trait(state)
        if (labels := state.picture.repeating_labels()) is not None:
            traits["labels"] = labels
        return traits | self._changed_forecast() | {"sliders": self._sliders(), "cursor": self._cursor()}

    def _changed_forecast(self) -> dict[str, Any]:
        """The `forecast` trait, or nothing if the page has it already."""
        picture, live = self._state.picture, self._state.live
        key = live.forecast and (live.forecast, picture.layouts)
        if key == self._forecast_key:
            return {}
        self._forecast_key = key
        if live.forecast is None:
            return {"forecast": {}}
        names = live.outlook.sizes.analysis.dimensions.explained if live.outlook else {}
        return {"forecast": predicted.overlay(picture, live.forecast, names) | {"lights": live.lights}}

    def _sliders(self) -> dict[str, Any]:
        live, outlook = self._state.live, self._state.live.outlook
        if self._state.tab != "sizes" or outlook is None or live.trouble:
            return {}
        return {
            "html": str(sizes_panel.sliders(outlook.spans, outlook.sizes.analysis.dimensions)),
            "point": outlook.point,
            "strips": {name: str(sizes_panel.strip(line)) for name, line in outlook.lines.items()},
            "closeUps": {
                name: str(sizes_panel.close_up(near, outlook.point))
                for name, near in outlook.close_ups.items()
            },
            "moved": live.request.sizes is not None,
        }

    def _naming_note(self) -> str:
        state, naming = self._state, self._state.picture.naming
        if not state.shows_names:
            return ""
        if naming is None and state.live.is_stopped:
            return "Stopped before the formulas were worked out."
        if naming is None:
            return state.live.trouble or "Working out the formulas…"
        if not naming.dimensions.axes:
            return "The model has no free dimension."
        return "" if naming.is_complete else "Sizes in this style have no known formula."

    def _naming_key(self) -> str:
        """Which axes the exporter's names in the formulas stand for."""
        naming = self._state.picture.naming if self._state.shows_names else None
        axes = naming.dimensions.axes if naming else {}
        told = naming.dimensions.explained if naming else {}
        return " · ".join(f"{name} is {axes[name][0].name}" for name in told if told[name] != name)

    def _banner(self) -> str:
        session, picture = self._session, self._state.picture
        if session.error:
            return banner.trouble(str(session.error))
        if picture.is_hidden:
            return banner.hidden(session.trace.model.name)
        if picture.report is None:
            return banner.recording(session.trace.model.name, *session.status(), paused=not session.recording)
        is_shown = picture.comparison is not None and picture.comparison is self._state.with_working
        can_compare = not (session.has_good or is_shown) and _works_at_other_shapes(picture.report)
        return banner.banner(picture.report, picture.finding, can_compare=can_compare)

    def _changed_scene(self) -> dict[str, Any]:
        """The `scene` trait, or nothing if the page has it already."""
        picture, started = self._state.picture, time.monotonic()
        _ = picture.scene  # A new layout counts up `picture.layouts`.
        # While recording, a step must not cost a new picture: the watcher's next round brings one.
        progress = started // self.repaint_interval if self._session.recording else len(picture.trace.steps)
        naming = picture.naming if picture.shows_names else None
        marks = (id(picture.report), id(picture.finding), id(picture.comparison), naming, picture.is_hidden)
        key = (self._state.runs, picture.layouts, progress, marks)
        if key == self._scene_key:
            return {}
        self._scene_key = key
        picture.refresh()
        scene = self._scene()
        self._state.anchor = None
        if self._session.recording:
            self.repaint_interval = max(self.repaint_interval, 5 * (time.monotonic() - started))
        return {"scene": scene}

    def _scene(self) -> dict[str, Any]:
        picture, focus = self._state.picture, self._focus()
        boxes = [[box.id, round(x), round(y), box.width, box.height] for box, x, y in picture.scene.walk()]
        return {
            "svg": str(picture.svg()),
            "view": picture.view,
            "hasCause": picture.has_cause,
            "layout": f"{self._state.runs}.{picture.layouts}",
            "anchor": self._state.anchor,
            "legend": picture.marks.legend,
            "focus": focus and focus.id,
            "boxes": boxes,
        }

    def _focus(self) -> Box | None:
        """What a new layout should show first: the user's choice, the origin, or the graph's first node."""
        state, picture, finding = self._state, self._state.picture, self._state.picture.finding
        targets = [state.step or state.node] if state.selected_by_user else []
        at_start = state.current is None and picture.view != "cause"
        if finding and not at_start and (place := finding.origin or finding.symptom):
            targets.append(place.step or place.spec)
        for target in targets:
            if target and (box := picture.box_for(target)):
                return box
        boxes = [box for box in picture.scene.boxes if box.kind != "input" and box.weight > 0]
        return min(boxes, key=lambda box: box.y, default=None)

    def _panel(self) -> dict[str, Any]:
        """The `panel` trait, and the `figure` trait if the page does not have that figure."""
        tab, panel = self._state.tab, tabs.panel(self._state, self._scene_key)
        traits: dict[str, Any] = {"panel": {"tab": tab, "html": str(panel.html), "plot": bool(panel.plot)}}
        if panel.plot and (key := (self._state.runs, panel.plot.key)) != self._plot_key:
            self._plot_key = key
            traits["figure"] = {"json": panel.plot.make().to_json(), "tab": tab}
        return traits

    def _cursor(self) -> dict[str, Any]:
        session, state, picture = self._session, self._state, self._state.picture
        step, selected = state.current, self._selected_box()
        holder = picture.box_for(step) if step else None
        described = [point.description for point in session.breakpoints]
        searching = session.cursor_awaits_report and session.recording
        return {
            "position": state.position,
            "horizon": picture.position,
            "steps": len(session.trace.steps),
            "counter": self._counter(),
            "ended": session.trace.ended,
            "running": session.recording or state.busy == MOVING,
            "depth": step.frame.depth if step else 0,
            "edits": session.edits,
            "editList": str(edit_list(session.made, session.undone)),
            "births": [of for of, words in BIRTHS.items() if words in described],
            "run": state.runs,
            "box": holder and holder.id,
            "drawn": bool(step and picture.is_drawn(step)),
            "marker": str(marker(picture, step)),
            "selected": selected and selected.id,
            "lit": bool(selected and (selected.kind == "input" or self._is_selection_drawn())),
            "scrollRequests": state.scroll_requests,
            "breaks": self._boxes_with_breakpoints(),
            "moves": state.moves,
            "crumbs": str(crumbs(picture, step, searching, session.breakpoints, state.picks)),
            "watches": str(state.watches.line(picture.index, picture.position) or ""),
            "names": state.shows_names,
            "namingKey": self._naming_key(),
            "namingNote": self._naming_note(),
            "notice": str(state.notice),
        }

    def _counter(self) -> str:
        """The cursor's step, by the index that Python prints and `goto` takes."""
        current, trace = self._state.current, self._session.trace
        steps = f"0…{max(len(trace.steps) - 1, 0)}{'' if trace.ended else '+'}"
        return f"{current.index if current else 'start'} of {steps}"

    def _is_selection_drawn(self) -> bool:
        target = self._state.step or self._state.node
        return bool(target and self._state.picture.is_drawn(target))

    def _selected_box(self) -> Box | None:
        picture, selected = self._state.picture, self._state.selected
        if isinstance(selected, tuple):
            return picture.input_box(*selected)
        target = self._state.step or selected
        return picture.box_for(target) if target else None

    def _boxes_with_breakpoints(self) -> list[str]:
        picture, by_name = self._state.picture, self._session.trace.model.by_name
        nodes = [node for point in self._session.breakpoints for node in by_name.get(point.node or "", ())]
        boxes = [box for node in nodes if (box := picture.box_for(node))]
        # The other branch of an open If is not in its box.
        return list(dict.fromkeys(box.id for box in boxes if not box.body or box.nodes[0] in nodes))
