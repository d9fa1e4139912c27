"""What the user has chosen in one widget: the view, the selection and the tab. It needs no browser."""

from dataclasses import dataclass, field, replace

from onnxscope.base.jobs import Job
from onnxscope.base.tensors import Array
from onnxscope.comparing.comparison import Comparison
from onnxscope.diagnosis.report import Report
from onnxscope.model.graph import Node
from onnxscope.model.lines import Call
from onnxscope.operators.terms import Ref
from onnxscope.render import notices, seeking
from onnxscope.render.grid import Room, Window
from onnxscope.render.picture import Picture
from onnxscope.render.trying import Saved
from onnxscope.render.watches import Watches
from onnxscope.session.cursor import horizon_of
from onnxscope.session.run import resting_place
from onnxscope.session.session import DebugSession
from onnxscope.sweeps.result import Sweep
from onnxscope.trace.steps import Step, Value
from onnxscope.widgets.live import Live
from onnxscope.widgets.selection import Bookmark, History, Selection

MOVING = "move"  # what `ViewState.busy` holds while the cursor moves in the background
RUN = "run"  # the lane of the tasks that move the cursor or replace the run


@dataclass(eq=False)
class Running:
    """A task that is under way."""

    number: int
    doing: str
    lane: str
    is_quiet: bool
    job: Job = field(default_factory=Job)
    is_replaced: bool = False  # another task has stopped it


@dataclass
class SourceChoice:
    """What the user has chosen in the source view."""

    is_open: bool | None = None  # until it is toggled, it opens if there is something to read
    call: Call | None = None  # the call to stay in
    node: Node | None = None  # while this one is selected
    light: tuple[int, Selection] = (
        0,
        None,
    )  # the forecast's latest light, and what was selected at that time
    follows_light: bool = False  # until the user selects something else

    def is_picked(self, node: Node) -> bool:
        return self.call is not None and self.node is node


class ViewState:
    """Commands change it, and the presenter shows it. The session's lock guards it."""

    def __init__(self, session: DebugSession) -> None:
        self.session = session
        self.tab = "node"
        self.notice = ""  # HTML on the outcome of the last command
        self.running: list[Running] = []
        self.saved: list[Saved] = []  # the files that this widget has written, which the page may download
        self.matches = ""  # HTML of the search's results
        self.last_search = ""  # searching for the same again goes to the next match
        self.shows_names = False  # whether the graph's shapes are formulas
        self.plot_kind = ""
        self.shows_both = True  # whether a value stands beside the reference's tensor
        self.timeline_measure = ""  # until one is chosen, the first that there is
        self.variables_filter = ""
        self.variables_page = 0
        self.room = Room()
        self.watches = Watches()
        self.sweep_form: dict[str, str] = {}  # what was last sent with the form of the Try tab
        self.runs = 0  # goes up with each edit and undo
        self.moves = 0  # goes up when the user moves the cursor, which the graph then follows
        self.picks = 0  # goes up when an index or iteration is typed, so that a refused one is written over
        self.history = History()
        self._kept: Bookmark | None = None  # the selection before an edit, until the new report comes
        self.source = SourceChoice()
        self._start_run("modules")

    def _start_run(self, view: str) -> None:
        """Forget all that belongs to the previous trace."""
        self.picture = Picture(self.session.trace, self.session.is_hidden)
        self.picture.show(view)
        self.live = Live(self.session.sizing)
        if not self.busy:  # The edit came from Python, and the notice is about an earlier one.
            self.notice = ""
        self.runs += 1
        self.walked_from: Selection = None  # where the last move along an edge began
        self.experiment: Comparison | Sweep | None = None
        self.other_experiment: Comparison | Sweep | None = None  # the last one of the other kind
        self.with_working: Comparison | None = None  # the comparison with the working inputs, once made
        self.anchor: str | None = None  # the box that should stay where it is when the layout changes
        self.scroll_requests = 0  # goes up when the selection should be brought into sight
        # A move goes on outside the lock. One repaint shows one step: the cursor's at the last `catch_up`.
        self.current = self.session.cursor.current
        self.select(self.current, by_user=False)

    def select(self, target: Selection, by_user: bool = True) -> None:
        """Choose what the inspector shows."""
        self.selected = target
        self.selected_by_user = by_user
        if by_user:
            self._kept = None
        self.value: Value | None = None
        self.axis: Ref | None = None
        self.window = Window()

    def bookmark(self) -> Bookmark | None:
        step, value = self.step, self.shown_value()
        shown = (self.value.name if self.value else "", value.shape if value else None, self.window)
        if isinstance(self.selected, tuple):
            name, graph = self.selected
            return Bookmark(graph.owner.id if graph.owner else None, (), (name, graph.key), *shown)
        return Bookmark(self.node.id, step.path if step else (), None, *shown) if self.node else None

    def return_to(self, mark: Bookmark) -> None:
        """Select what a bookmark is on, as far as this run has it. The cursor stays where it is."""
        if (target := mark.target(self.picture)) is None:
            return
        self.select(self.selected if target is self.node else target)
        self.value = mark.value_at(self.picture, self.step)
        if (value := self.shown_value()) and mark.shape is not None and len(value.shape) == len(mark.shape):
            self.window = mark.window

    def note_selection(self) -> None:
        """Add what is about to be shown to the history, unless it is only passed on the way."""
        if not (self._kept or self.history.waits or self.busy == MOVING):
            self.history.note(self.bookmark())

    def say(self, text: str, tone: str = "note") -> None:
        """Show a notice. `tone` is a verdict or `note`."""
        with self.session.lock:
            self.notice = notices.notice(text, tone)

    def say_verdict(self, done: str, verdict: str, tone: str) -> None:
        if self.session.is_hidden:
            self.say(done)
        else:
            self.say(f"{done} The verdict is now: {verdict}.", tone)

    @property
    def busy(self) -> str:
        """What is moving the cursor or replacing the run, if anything is."""
        return next((each.doing for each in reversed(self.running) if each.lane == RUN), "")

    @property
    def has_ended(self) -> bool:
        """Whether the picture's run has its report, be that shown or hidden."""
        if self.picture.is_hidden:
            return self.session.report is not None and self.picture.trace is self.session.trace
        return self.picture.report is not None

    @property
    def step(self) -> Step | None:
        """The selected step, or that of the selected node at the cursor."""
        if isinstance(self.selected, Node):
            return self.picture.index.step(self.selected, self.picture.position)
        return self.selected if isinstance(self.selected, Step) else None

    @property
    def node(self) -> Node | None:
        if isinstance(self.selected, Step):
            return self.selected.spec
        return self.selected if isinstance(self.selected, Node) else None

    def shown_value(self) -> Value | None:
        """What the Values and Plot tabs are about."""
        if self.value:
            return self.value
        if isinstance(self.selected, tuple):
            return self.picture.index.value(*self.selected, self.picture.position)
        step = self.step
        return next(iter((*step.outputs, *step.inputs)), None) if step else None

    def shown_tensors(self) -> tuple[Array, Array] | None:
        """The shown value's tensor and the reference's, if they are to stand side by side."""
        pairs, value = self.picture.marks.pairs, self.shown_value()
        pair = pairs.by_value.get(value) if pairs and value and self.shows_both else None
        if pair is None or pair.theirs is None or not pair.value.is_tensor:
            return None
        return self.picture.trace.read(pair.value), pair.theirs

    def shown_window(self) -> Window:
        value = self.shown_value()
        if value is None:
            return self.window
        window = seeking.opening(self.picture.index, value, self.window, self.shown_tensors())
        # In another iteration, a sequence may be shorter.
        item = window.item and max(0, min(window.item, (*value.shape, 1)[0] - 1))
        return replace(window, item=item, typed=self.window.typed)

    def catch_up(self) -> None:
        """Follow what has changed in the session: the trace, the report and the cursor."""
        session = self.session
        if self.picture.trace is not session.trace:
            self._kept = self._kept or (self.bookmark() if self.selected_by_user else None)
            self._start_run(self.picture.view)
        picture, report = self.picture, session.shown_report
        picture.is_hidden = session.is_hidden
        before, self.current = self.current, session.cursor.current
        # Until the cursor has its place, the graph fills in as far as the recording has come.
        steps = session.trace.steps
        is_unplaced = session.cursor_awaits_report
        picture.position = len(steps) - 1 if is_unplaced else horizon_of(steps, self.position)
        picture.shows_names = self.shows_names
        picture.index.update()
        is_first = report is not None and picture.report is None
        if report and is_first:
            self._show_first_report(report)
        elif report and picture.report is not report:
            picture.replace_report(report)
        if self.current is not before:
            self._follow_cursor(by_user=not is_first)
        if self._kept:
            self._keep_selection(self._kept)
        self._keep_selection_in_iteration()

    def _keep_selection(self, mark: Bookmark) -> None:
        """A new run fills in bit by bit, and its first report moves the cursor."""
        self.return_to(mark)
        self._kept = None if self.has_ended else mark
        if self.node and self.selected_by_user and not self._kept:
            self.picture.expose(self.step or self.node)

    @property
    def position(self) -> int:
        return self.current.index if self.current else -1

    def _follow_cursor(self, by_user: bool) -> None:
        """Select the cursor's step. If the user moved it, unfold the graph around it."""
        picture, step = self.picture, self.current
        self.select(step, by_user)
        if by_user:
            self.moves += 1
            self.live.end_forecast()
            box = picture.box_for(step) if step else None
            self.anchor = box.id if box else None
        picture.follow_branches()
        if by_user and step:
            picture.reveal(step.spec)

    def _keep_selection_in_iteration(self) -> None:
        """Only the Cause view draws steps of other iterations. Elsewhere such a step stands for its node."""
        picture, step = self.picture, self.selected
        if not isinstance(step, Step) or picture.view == "cause":
            return
        if picture.index.step(step.spec, picture.position) is not step:
            self.select(step.spec, self.selected_by_user)

    def _show_first_report(self, report: Report) -> None:
        """Open the Cause view, unless the user is somewhere else, where it would not show the cursor."""
        picture, cursor, view = self.picture, self.session.cursor, self.picture.view
        picture.set_report(report)
        finding = picture.finding
        if view == "all" or not cursor.position <= resting_place(report) <= cursor.reach:
            picture.show(view)
            for place in (finding.origin, finding.symptom, cursor.current) if finding else ():
                if place:
                    picture.reveal(place.spec)
        if finding and not (picture.has_cause or self._kept):
            self.tab = "findings"
