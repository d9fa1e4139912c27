"""A page of calls as an HTML table: with buttons for the widget, and still for a saved notebook."""

from onnxscope.base import words
from onnxscope.render.call_listing import SIDES, Listing, Side, label_of, model_of, range_of, sign_of
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.watching.records import Note, Port

_HEADS = ("Call", "Model", "Inputs", "Outputs", "Time")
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
        [tag("span", sign_of(note), cls="os-mark", aria_hidden="true"), number],
        [tag("div", name, cls="os-cut", title=name), _fold_button(note, is_unfolded)],
        *(_short_ports(note, side) for side in SIDES),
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
    return "suspect" if note.oddity else "plain"


def _lacks_feeds(note: Note) -> bool:
    return note.feeds is None and not note.is_load


def trouble_of(note: Note) -> str:
    return words.shorten(" ".join(note.trouble.split()), _LONGEST_ERROR)


def _fold_button(note: Note, is_unfolded: bool) -> Markup | None:
    if not (note.inputs or note.outputs):
        return None
    counts = f"{len(note.inputs)} in" + (f", {len(note.outputs)} out" if note.outputs else "")
    return tag(
        "button",
        f"{'▾' if is_unfolded else '▸'} {counts}",
        type="button",
        cls="os-link",
        title="All inputs and outputs",
        aria_expanded=str(is_unfolded).lower(),
        data_do={"do": "unfold", "index": note.index},
    )


def _telling(note: Note, side: Side) -> list[Port]:
    """The few that a row has room for, the odd ones first. An empty input is not odd: a cache begins so."""

    def is_ordinary(port: Port) -> bool:
        return port.summary.finite and not (side == "outputs" and 0 in port.shape)

    return sorted(getattr(note, side), key=is_ordinary)[:_PORTS_IN_A_ROW]


def _short_ports(note: Note, side: Side) -> list[Markup]:
    return [
        tag(
            "div",
            tag("code", port.name),
            tag("code", _shape(port)),
            _range(port, short=True),
            cls="os-brief",
            title=f"{port.name}: {label_of(port)} {range_of(port)}",
        )
        for port in _telling(note, side)
    ]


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
    return tag(
        "div", [_side(side, getattr(note, side)) for side in SIDES if getattr(note, side)], cls="os-sides"
    )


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
    number = tag("span", f"{sign_of(note)} {note.index}".strip(), style="white-space: nowrap")
    cells = [number, model_of(note), *(_still_ports(note, side) for side in SIDES)]
    row = tag("tr", [tag("td", cell, style=_LEFT) for cell in [*cells, listing.time_of(note)]])
    if not note.trouble:
        return row
    label = note is listing.first_bad and tag("b", f"{listing.first_label}: ")
    return join([row, tag("tr", tag("td"), tag("td", label, trouble_of(note), colspan=4, style=_LEFT))])


def _still_ports(note: Note, side: Side) -> list[Markup]:
    shown = _telling(note, side)
    lines = [tag("div", f"{port.name} {_shape(port)} ", _range(port, short=True)) for port in shown]
    more = len(getattr(note, side)) - len(shown)
    return [*lines, tag("div", f"and {more} more")] if more else lines
