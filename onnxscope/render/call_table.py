"""A page of calls as HTML: the table, and the headline and controls around it."""

from onnxscope.base import words
from onnxscope.render.call_figure import MEASURES
from onnxscope.render.call_listing import PAGE, SIDES, Listing, PortName, Side, label_of, model_of, range_of
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.watching.records import Note, Port

_HEADS = ("Call", "Model", "Inputs", "Outputs", "Time")
_SIGNS = {"fails": "✖", "suspect": "▲", "plain": "", "note": "●", "healthy": "✔"}
_PORTS_IN_A_ROW = 2
_LONGEST_ERROR = 300
_LEFT = "text-align: left; vertical-align: top"


def table(listing: Listing, page: range, chosen: int | None, unfolded: int | None) -> Markup:
    """Each call is a `tbody`, so that a click on any of its lines opens it."""
    if not page:
        return Markup()
    bodies: list[Markup] = []
    for row in page:
        note = listing.notes[row]
        if gap := listing.dropped_before(row):
            bodies.append(tag("tbody", _wide(_dropped(gap)), cls="os-gap"))
        bodies.append(_call(listing, note, note.index == chosen, note.index == unfolded))
        if note.index == unfolded:
            bodies.append(tag("tbody", _wide(_all_ports(note)), cls="os-unfolded"))
    return tag("table", tag("thead", tag("tr", [tag("th", head) for head in _HEADS])), bodies)


def _call(listing: Listing, note: Note, is_chosen: bool, is_unfolded: bool) -> Markup:
    number = button(str(note.index), "open", "os-link", f"Debug call {note.index}", index=note.index)
    name = model_of(note)
    cells = [
        [tag("span", _SIGNS[tone_of(note)], cls="os-mark", aria_hidden="true"), number],
        [tag("div", name, cls="os-cut", title=name), _fold_button(note, is_unfolded)],
        *([_short_port(port) for port in _telling(note, side)] for side in SIDES),
        [listing.time_of(note), _lacks_feeds(note) and tag("div", "no feeds kept", cls="os-dim")],
    ]
    is_first = note is listing.first_bad
    label = is_first and tag("b", listing.first_label, cls="os-first")
    trouble = bool(note.trouble) and tag("tr", tag("td"), tag("td", label, trouble_of(note), colspan=4))
    return tag(
        "tbody",
        tag("tr", [tag("td", cell) for cell in cells]),
        trouble,
        cls=f"os-call os-{tone_of(note)}",
        data_call=note.index,
        data_do={"do": "open", "index": note.index},
        data_first_bad=is_first,
        aria_current=is_chosen and "true",
    )


def tone_of(note: Note) -> str:
    if note.error:
        return "fails"
    return "suspect" if note.trouble else "plain"


def _lacks_feeds(note: Note) -> bool:
    return note.feeds is None and not note.is_load


def trouble_of(note: Note) -> str:
    return words.shorten(" ".join(note.trouble.split()), _LONGEST_ERROR)


def _fold_button(note: Note, is_unfolded: bool) -> Markup | None:
    if not (note.inputs or note.outputs):
        return None
    counts = f"{len(note.inputs)} in" + (f", {len(note.outputs)} out" if note.outputs else "")
    text, state = f"{'▾' if is_unfolded else '▸'} {counts}", {"aria_expanded": str(is_unfolded).lower()}
    return button(text, "unfold", "os-link", "All inputs and outputs", state, index=note.index)


def _telling(note: Note, side: Side) -> list[Port]:
    """The few that a row has room for, the odd ones first. An empty input is not odd: a cache begins so."""

    def is_ordinary(port: Port) -> bool:
        return port.summary.finite and not (side == "outputs" and 0 in port.shape)

    return sorted(getattr(note, side), key=is_ordinary)[:_PORTS_IN_A_ROW]


def _short_port(port: Port) -> Markup:
    content = [tag("code", port.name), tag("code", _shape(port)), _range(port, short=True)]
    return tag("div", content, cls="os-brief", title=f"{port.name}: {label_of(port)} {range_of(port)}")


def _shape(port: Port) -> str:
    return label_of(port) if port.dtype in ("", "sequence", "map") else words.brackets(port.shape)


def _range(port: Port, short: bool = False) -> Markup:
    if not port.summary.finite:
        # Where there is no room for both, the NaN matters more than the range of the rest.
        shown = port._replace(summary=port.summary._replace(low=None)) if short else port
        return tag("b", range_of(shown))
    return tag("span", range_of(_rounded(port) if short else port), cls="os-dim")


def _three_digits(end: float | None) -> float | None:
    """A whole number may be a size or a token, so it stays as it is."""
    if end is None or isinstance(end, int) or (end.is_integer() and abs(end) < 1e6):
        return end
    return float(f"{end:.3g}")


def _rounded(port: Port) -> Port:
    low, high = _three_digits(port.summary.low), _three_digits(port.summary.high)
    return port._replace(summary=port.summary._replace(low=low, high=high))


def _all_ports(note: Note) -> Markup:
    sides = [_side(side, ports) for side in SIDES if (ports := getattr(note, side))]
    return tag("div", sides, cls="os-sides")


def _side(side: Side, ports: tuple[Port, ...]) -> Markup:
    cells = [[tag("code", port.name), tag("code", label_of(port)), _range(port)] for port in ports]
    return tag("section", tag("h4", words.count(len(ports), side[:-1])), tag("div", cells))


def _wide(content: str) -> Markup:
    return tag("tr", tag("td", content, colspan=len(_HEADS), style=_LEFT))


def _dropped(gap: range) -> str:
    return f"Call {gap[0]} was dropped" if len(gap) == 1 else f"Calls {gap[0]} to {gap[-1]} were dropped"


def still_table(listing: Listing, page: range) -> Markup:
    """It needs no style sheet, because Jupyter takes those out of an untrusted notebook."""
    if not page:
        return Markup()
    rows = [tag("tr", [tag("th", head, style=_LEFT) for head in _HEADS])]
    for row in page:
        if gap := listing.dropped_before(row):
            rows.append(_wide(_dropped(gap)))
        rows.append(_still_call(listing, listing.notes[row]))
    return tag("table", rows)


def _still_call(listing: Listing, note: Note) -> Markup:
    number = tag("span", f"{_SIGNS[tone_of(note)]} {note.index}".strip(), style="white-space: nowrap")
    cells = [number, model_of(note), *(_still_ports(note, side) for side in SIDES)]
    row = tag("tr", [tag("td", cell, style=_LEFT) for cell in [*cells, listing.time_of(note)]])
    if not note.trouble:
        return row
    label = note is listing.first_bad and tag("b", f"{listing.first_label}: ")
    return join(row, tag("tr", tag("td"), tag("td", label, trouble_of(note), colspan=4, style=_LEFT)))


def _still_ports(note: Note, side: Side) -> list[Markup]:
    shown = _telling(note, side)
    lines = [tag("div", f"{port.name} {_shape(port)} ", _range(port, short=True)) for port in shown]
    more = len(getattr(note, side)) - len(shown)
    return [*lines, tag("div", f"and {more} more")] if more else lines


def frame() -> Markup:
    """The script fills each part that has a `data-part` from the trait of that name."""

    def part(name: str, **attributes: str) -> Markup:
        return tag("div", data_part=name, **attributes)

    def notice(name: str, text: str) -> Markup:
        return tag("div", text, cls=f"os-notice os-suspect os-{name}", hidden=True)

    lost = notice("lost", "The kernel that watched these calls is gone. Run the cell again.")
    waiting = notice("waiting", "Waiting for the kernel, which may be running a cell.")
    timeline = tag("div", cls="os-timeline")
    foot = tag("div", waiting, part("status", role="status"), cls="os-foot")
    return join(part("banner"), lost, part("controls"), timeline, part("table"), part("pager"), foot)


def banner(listing: Listing) -> Markup:
    first = listing.first_bad
    without_a_bad_call = "note" if listing.running or not listing.notes else "healthy"
    tone = tone_of(first) if first else without_a_bad_call
    remarks = [tag("p", remark, cls="os-dim") for remark in _remarks(listing)]
    error = first and first.error and tag("p", trouble_of(first))
    actions = [
        *(button(f"Debug call {note.index}", "open", index=note.index) for note in listing.bad),
        bool(listing.running) and button("Refresh", "refresh"),
    ]
    return tag(
        "div",
        tag("span", _SIGNS[tone], cls="os-sign", aria_hidden="true"),
        tag("div", tag("b", listing.headline), error or None, remarks, cls="os-words"),
        tag("div", actions, cls="os-actions"),
        cls=f"os-verdict os-{tone}",
    )


def _remarks(listing: Listing) -> list[str]:
    remarks = []
    if not listing.count:
        remarks.append("No run of an InferenceSession was seen in this process, and no load that failed.")
    if listing.running:
        remarks.append(f"{words.count(len(listing.running), 'call')} had not ended when this was drawn.")
    if len(listing.notes) < listing.count:
        remarks.append(
            f"Only {len(listing.notes):,} of them are kept, so their numbers have gaps. "
            "To keep more, watch again with a larger most= or memory=."
        )
    first = listing.first_bad
    later = [note for note in listing.bad[1:] if note is not first]
    remarks += [f"Call {note.index} is bad too: {trouble_of(note)}." for note in later]
    return [*remarks, *(f"{remark[0].upper()}{remark[1:]}." for remark in listing.remarks)]


def controls(listing: Listing, measure: str, port: PortName | None) -> Markup:
    buttons = []
    for name in MEASURES:
        state = {
            "disabled": name != "time" and not listing.ports,
            "aria_pressed": str(name == measure).lower(),
        }
        buttons.append(button(name.title(), "measure", attributes=state, name=name))
    menu = measure != "time" and tag("label", "of", _port_menu(listing, port))
    advice = tag("span", "Click a point or a row to debug that call.", cls="os-dim os-end")
    return tag("div", tag("div", buttons, cls="os-set"), menu, advice, cls="os-row")


def _port_menu(listing: Listing, chosen: PortName | None) -> Markup:
    options: dict[Side, list[Markup]] = {side: [] for side in SIDES}
    for at, port in enumerate(listing.ports):
        options[port.side].append(
            tag("option", words.shorten(port.name, 60), value=at, selected=port == chosen)
        )
    groups = [tag("optgroup", options[side], label=side.title()) for side in SIDES]
    return tag("select", groups, aria_label="Input or output", data_do={"do": "port"})


def pager(listing: Listing, page: range) -> Markup:
    if len(listing.notes) <= PAGE:
        return Markup()

    def turn(text: str, to: str) -> Markup:
        return button(text, "turn", attributes={"disabled": listing.turned(page, to) == page}, to=to)

    turns = [turn(to.title(), to) for to in ("first", "earlier", "later", "last")]
    field = tag("input", type="number", min=0, max=listing.count - 1, data_do={"do": "find"})
    return tag(
        "div",
        tag("div", turns, cls="os-set"),
        listing.first_bad and turn(listing.first_label.capitalize(), "bad"),
        tag("label", "Go to call", field),
        tag("span", _extent(listing, page), cls="os-dim os-end"),
        cls="os-row",
    )


def _extent(listing: Listing, page: range) -> str:
    return f"Calls {listing.notes[page[0]].index} to {listing.notes[page[-1]].index}, of {listing.count:,}"


def opening(note: Note) -> Markup:
    return _status("note", f"Opening call {note.index} in the debugger…", tag("progress"))


def opened(note: Note, good: Note | None) -> Markup:
    """`good` is the model's last good call before it, if that is still kept."""
    text = f"Below is call {note.index}, {'' if note.is_load else 'of '}{model_of(note)}."
    if note.departs:
        text += " Its logits are compared with those of one call on all tokens so far."
    elif good and good.feeds is not None:
        text += f" It is compared with call {good.index}, the last good one before it."
    elif note.good is not None:
        text += f" The feeds of call {note.good}, the last good one before it, are not kept."
    return _status("note", text, button("Close", "close"))


def kept(calls: list[int]) -> Markup:
    """The calls whose debuggers were left with edits."""
    links = [button(f"Back to call {index}", "open", index=index) for index in calls]
    return _status("note", "Your edits are kept.", join(links)) if calls else Markup()


def refused(reason: str) -> Markup:
    return _status("fails", reason, button("Close", "close"))


def _status(tone: str, text: str, end: Markup) -> Markup:
    return tag("div", tag("span", text), end, cls=f"os-notice os-{tone}")


def saved_output(listing: Listing, key: str, below: list[str]) -> Markup:
    """What a saved notebook shows. While the kernel runs, the widget with this key covers it."""
    page = listing.first_page
    extent = f"{_extent(listing, page)}. " if len(page) < len(listing.notes) else ""
    content = [
        tag("div", tag("b", listing.headline)),
        [tag("div", remark) for remark in _remarks(listing)],
        still_table(listing, page),
        tag("div", tag("small", f"{extent}A saved table. Run the cell for the timeline and the debugger.")),
        [tag("p", line) for line in below],
    ]
    return tag("onnxscope-place", tag("div", content), data_key=key)
