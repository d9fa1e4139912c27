"""What stands around the table of calls: the headline, the timeline's controls, the pager and the status."""

from onnxscope.base import words
from onnxscope.render import call_table
from onnxscope.render.call_figure import MEASURES
from onnxscope.render.call_listing import PAGE, SIDES, Listing, PortName, model_of, sign_of
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.watching.records import Note


def frame() -> Markup:
    """The script fills each part that has a `data-part` from the trait of that name."""

    def part(name: str, **attributes: str) -> Markup:
        return tag("div", data_part=name, **attributes)

    def notice(name: str, text: str) -> Markup:
        return tag("div", text, cls=f"os-notice os-suspect os-{name}", hidden=True)

    return join(
        [
            part("banner"),
            notice("lost", "The kernel that watched these calls is gone. Run the cell again."),
            part("controls"),
            tag("div", cls="os-timeline"),
            part("table"),
            part("pager"),
            tag(
                "div",
                notice("waiting", "Waiting for the kernel, which may be running a cell."),
                part("status", role="status"),
                cls="os-foot",
            ),
        ]
    )


def banner(listing: Listing) -> Markup:
    first = listing.first_bad
    if first:
        tone, sign = call_table.tone_of(first), sign_of(first)
    elif listing.running or not listing.notes:
        tone, sign = "note", "●"
    else:
        tone, sign = "healthy", "✔"
    remarks = [tag("p", remark, cls="os-dim") for remark in _remarks(listing)]
    error = first and first.error and tag("p", call_table.trouble_of(first))
    actions = [
        first and button(f"Debug call {first.index}", "open", index=first.index),
        bool(listing.running) and button("Refresh", "refresh"),
    ]
    return tag(
        "div",
        tag("span", sign, cls="os-sign", aria_hidden="true"),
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
    return remarks


def controls(listing: Listing, measure: str, port: PortName | None) -> Markup:
    buttons = [
        tag(
            "button",
            name.title(),
            type="button",
            disabled=name != "time" and not listing.ports,
            aria_pressed=str(name == measure).lower(),
            data_do={"do": "measure", "name": name},
        )
        for name in MEASURES
    ]
    return tag(
        "div",
        tag("div", buttons, cls="os-set"),
        measure != "time" and tag("label", "of", _port_menu(listing, port)),
        tag("span", "Click a point or a row to debug that call.", cls="os-dim os-end"),
        cls="os-row",
    )


def _port_menu(listing: Listing, chosen: PortName | None) -> Markup:
    groups = [
        tag(
            "optgroup",
            [
                tag("option", words.shorten(port.name, 60), value=at, selected=port == chosen)
                for at, port in enumerate(listing.ports)
                if port.side == side
            ],
            label=side.title(),
        )
        for side in SIDES
    ]
    return tag("select", groups, aria_label="Input or output", data_do={"do": "port"})


def pager(listing: Listing, page: range) -> Markup:
    rows, first = len(listing.notes), listing.first_bad
    if rows <= PAGE:
        return Markup()

    def turn(text: str, name: str, start: int) -> Markup:
        is_there = listing.page(start) == page
        return tag("button", text, type="button", disabled=is_there, data_do={"do": "turn", "to": name})

    turns = [
        turn("First", "first", 0),
        turn("Earlier", "earlier", page.start - PAGE),
        turn("Later", "later", page.start + PAGE),
        turn("Last", "last", rows),
    ]
    field = tag("input", type="number", min=0, max=listing.count - 1, data_do={"do": "find"})
    return tag(
        "div",
        tag("div", turns, cls="os-set"),
        first and turn(listing.first_label.capitalize(), "bad", listing.first_page.start),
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
    if good and good.feeds is not None:
        text += f" It is compared with call {good.index}, the last good one before it."
    elif note.good is not None:
        text += f" The feeds of call {note.good}, the last good one before it, are not kept."
    return _status("note", text, button("Close", "close"))


def refused(reason: str) -> Markup:
    return _status("fails", reason, button("Close", "close"))


def _status(tone: str, text: str, end: Markup) -> Markup:
    return tag("div", tag("span", text), end, cls=f"os-notice os-{tone}")


def saved_output(listing: Listing, key: str) -> Markup:
    """What a saved notebook shows. While the kernel runs, the widget with this key covers it."""
    page = listing.first_page
    extent = f"{_extent(listing, page)}. " if len(page) < len(listing.notes) else ""
    content = [
        tag("div", tag("b", listing.headline)),
        [tag("div", remark) for remark in _remarks(listing)],
        call_table.still_table(listing, page),
        tag("div", tag("small", f"{extent}A saved table. Run the cell for the timeline and the debugger.")),
    ]
    return tag("onnxscope-place", tag("div", content), data_key=key)
