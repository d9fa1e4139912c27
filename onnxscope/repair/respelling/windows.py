"""Other spellings of convolutions and pools: their padding and their defaults, written out.

Each of them writes out the window too, since one node may meet two faults.
"""

from dataclasses import dataclass

import numpy as np

from onnxscope.base import tensors
from onnxscope.repair.respelling.writer import Spell, Writer
from onnxscope.trials.case import DeclinedError

_PADS_AS_OPERAND = 11  # the opset from which Pad takes them so


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    mode: str  # auto_pad

    @staticmethod
    def of(writer: Writer) -> "Window":
        node = writer.node
        kernel = node.attribute("kernel_shape") or list(writer.operand(1).dims[2:])
        if not kernel or None in kernel or node.attribute("output_shape") or writer.output(1):
            raise DeclinedError("its window is not fixed, or it gives positions")
        ones, mode = [1] * len(kernel), node.attribute("auto_pad") or "NOTSET"
        pads = (mode == "NOTSET" and node.attribute("pads")) or [0, 0] * len(kernel)
        return Window(
            kernel, node.attribute("strides") or ones, node.attribute("dilations") or ones, pads, mode
        )

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_same(self) -> bool:
        return self.mode.startswith("SAME")

    def shared_out(self, totals: list[int]) -> list[int]:
        before = [(total + (self.mode == "SAME_LOWER")) // 2 for total in totals]
        return before + [total - each for total, each in zip(totals, before, strict=True)]


def _fixed_pads(writer: Writer, window: Window) -> list[int] | None:
    """The pads with which rounding down gives the node's windows; None if they depend on a free size."""
    rank, axes = len(window.kernel), list(zip(window.spans, window.strides, strict=True))
    if writer.node.op == "ConvTranspose" and window.is_same:
        extras = writer.node.attribute("output_padding") or [0] * rank
        totals = [span + extra - stride for (span, stride), extra in zip(axes, extras, strict=True)]
    elif window.is_same:
        sizes = writer.operand(0).dims[2:]
        if any(size is None and stride > 1 for size, stride in zip(sizes, window.strides, strict=True)):
            return None
        totals = [
            span - 1 - ((size or 1) - 1) % stride for (span, stride), size in zip(axes, sizes, strict=True)
        ]
    elif writer.node.attribute("ceil_mode"):
        # stride - 1 more places round up at every size, and no window may begin behind the data.
        ends = zip(axes, window.pads[rank:], strict=True)
        return window.pads[:rank] + [min(end + stride - 1, span - 1) for (span, stride), end in ends]
    else:
        return window.pads
    return window.shared_out([max(total, 0) for total in totals])


def _plain_window(writer: Writer) -> Window:
    """Runtimes do not agree on what these mean, so nothing else is sure to mean the same."""
    window = Window.of(writer)
    is_sparse = any(stride > span + 1 for span, stride in zip(window.spans, window.strides, strict=True))
    if writer.node.op == "ConvTranspose":
        is_sparse = any(map(int.__gt__, window.strides, window.spans))
    if window.is_same and (is_sparse or max(window.dilations) > 1 or writer.node.attribute("ceil_mode")):
        raise DeclinedError("its padding is ambiguous")
    return window


def _aim(writer: Writer, window: Window) -> str:
    names = ["auto_pad"] * (window.mode != "NOTSET") + ["ceil_mode"] * bool(
        writer.node.attribute("ceil_mode")
    )
    return " and ".join(names)


def _counts_padding(writer: Writer) -> bool:
    return bool(writer.node.attribute("count_include_pad"))


def explicit_pads(writer: Writer) -> str:
    window = _plain_window(writer)
    aim, pads = _aim(writer, window), _fixed_pads(writer, window)
    if not aim or pads is None:
        return ""
    changes: dict[str, object] = {"auto_pad": None, "ceil_mode": None, "pads": pads}
    if writer.node.op.endswith("Pool") and any(map(int.__ge__, pads, window.kernel * 2)):
        return ""  # which a runtime refuses
    if _counts_padding(writer) and writer.node.attribute("ceil_mode"):  # what rounding up adds never counts
        if any(window.pads):
            return ""
        changes["count_include_pad"] = 0
    writer.again([], [], **_absent(writer, window), **changes)
    return f"with explicit pads in place of {aim}"


def padded_before(writer: Writer) -> str:
    """It is also for pads that depend on a free size, which it computes from the operand's shape."""
    window, element = _plain_window(writer), writer.operand(0).element
    pads, op = _fixed_pads(writer, window), writer.node.op
    if writer.opset < _PADS_AS_OPERAND or not tensors.is_float(element) or (pads and not any(pads)):
        return ""
    amounts = _as_operand(writer, pads) if pads else _computed_pads(writer, window)
    filler = [writer.constant(-np.inf, element)] if op == "MaxPool" else []
    padded = writer.add("Pad", writer.input(0), amounts, *filler)
    unpadded = _absent(writer, window) | dict.fromkeys(("auto_pad", "ceil_mode", "pads"))
    if op != "AveragePool" or (_counts_padding(writer) and not writer.node.attribute("ceil_mode")):
        writer.again([padded, *writer.inputs[1:]], [], **unpadded)
    else:
        parts = (padded, _counted_places(writer, window, pads or [], amounts))
        sums, shares = (writer.again([part], [writer.name("pooled")], **unpadded) for part in parts)
        writer.add("Div", sums, shares, result=writer.output(0))
    return f"with a Pad before it in place of {_aim(writer, window) or 'pads'}"


def _as_operand(writer: Writer, pads: list[int]) -> str:
    rank = len(pads) // 2
    return writer.constant([0, 0, *pads[:rank], 0, 0, *pads[rank:]])


def _computed_pads(writer: Writer, window: Window) -> str:
    add, constant = writer.add, writer.constant
    last = add("Sub", add("Shape", writer.input(0)), constant(1))
    left_over = add("Mod", last, constant([1, 1, *window.strides]))
    lacking = add("Sub", constant([0, 0, *(span - 1 for span in window.spans)]), left_over)
    total = add("Div", add("Add", lacking, add("Abs", lacking)), constant(2))  # early opsets lack such a Max
    less = add("Div", total, constant(2))
    halves = [less, add("Sub", total, less)]
    return add("Concat", *(halves[::-1] if window.mode == "SAME_LOWER" else halves), axis=0)


def _counted_places(writer: Writer, window: Window, pads: list[int], amounts: str) -> str:
    """Ones where an average counts a place, and zeros in the rest of the padding."""
    one = writer.constant(1, writer.operand(0).element)
    ones = writer.add("Expand", one, writer.add("Shape", writer.input(0)))
    if _counts_padding(writer):
        ones = writer.add("Pad", ones, _as_operand(writer, window.pads), one)
        amounts = _as_operand(writer, list(map(int.__sub__, pads, window.pads)))
    return writer.add("Pad", ones, amounts)


def _absent(writer: Writer, window: Window) -> dict[str, object]:
    node = writer.node
    defaults = {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}
    known = node.schema.attributes if node.schema else {}
    return {name: each for name, each in defaults.items() if name in known and node.attribute(name) is None}


def defaults_written_out(writer: Writer) -> str:
    window = Window.of(writer)
    absent = _absent(writer, window)
    if window.mode == "NOTSET" and writer.node.attribute("pads") is None:
        absent["pads"] = window.pads
    writer.again([], [], **absent)
    return f"with {', '.join(absent)} written out" if absent else ""


_SLIDING: tuple[Spell, ...] = (explicit_pads, defaults_written_out, padded_before)
SPELLINGS = dict.fromkeys(("Conv", "MaxPool", "AveragePool", "LpPool"), _SLIDING)
SPELLINGS["ConvTranspose"] = (explicit_pads, defaults_written_out)
