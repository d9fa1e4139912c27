"""Walk through the bodies of If, Loop, Scan and functions."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from onnx import TensorProto

from onnxscope.model.graph import FUNCTION, Graph
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.ledger import CannotTellError, FailsHereError, Ledger
from onnxscope.sizing.rules.sequences import join
from onnxscope.sizing.site import Site
from onnxscope.sizing.symbolic import Bounds, Symbolic, as_items

_MOST_WALKED = 20_000  # nodes in all the iterations of one Loop


class Walker(Protocol):
    ledger: Ledger

    def walk_graph(self, graph: Graph, scope: dict[str, Symbolic]) -> list[Symbolic]: ...


def through(walker: Walker, site: Site, scope: dict[str, Symbolic]) -> list[Symbolic]:
    bodies = _Bodies(walker, site, scope)
    if site.node.is_call:
        return bodies.walk(FUNCTION, site.operands)
    rule = {"If": _if, "Loop": _loop, "Scan": _scan}.get(site.node.kind)
    if rule is None:
        raise CannotTellError(f"onnxscope has no rule for {site.node.kind}")
    return rule(bodies, site)


class _Bodies:
    def __init__(self, walker: Walker, site: Site, scope: dict[str, Symbolic]) -> None:
        self._walker, self._node, self._scope = walker, site.node, scope

    def walk(self, key: str, given: Sequence[Symbolic | None]) -> list[Symbolic]:
        graph = self._node.bodies[key]
        scope = {name: self._scope[name] for name in graph.captures if name in self._scope}
        scope |= {declared.name: value for declared, value in zip(graph.inputs, given, strict=False) if value}
        try:
            return self._walker.walk_graph(graph, scope)
        finally:
            self._walker.ledger.node = self._node

    def iterate(self, counter: Symbolic, carried: list[Symbolic]) -> list[Symbolic]:
        return self.walk("body", [counter, Symbolic((), TensorProto.BOOL, as_items(1)), *carried])


def _one_number(value: Symbolic) -> Size:
    numbers = value.numbers()
    if not numbers or len(numbers) > 1:
        raise CannotTellError("its condition or its count is not one number")
    return numbers[0]


def _if(bodies: _Bodies, site: Site) -> list[Symbolic]:
    condition = _one_number(site.operand(0))
    if ex.is_known(condition):
        return bodies.walk("then_branch" if site.ledger.ask(condition) else "else_branch", [])
    with site.ledger.muted():
        yes, no = bodies.walk("then_branch", []), bodies.walk("else_branch", [])
    return [_either(*pair) for pair in zip(yes, no, strict=True)]


def _either(one: Symbolic, other: Symbolic) -> Symbolic:
    """What two branches agree on."""
    if one.dims is None or other.dims is None or len(one.dims) != len(other.dims):
        return Symbolic(None, one.element)
    pairs = zip(one.dims, other.dims, strict=True)
    return Symbolic(tuple(a if a == b else ex.unknown(low=0) for a, b in pairs), one.element)


def _loop(bodies: _Bodies, site: Site) -> list[Symbolic]:
    """Unless its iterations are all alike, each is walked, and every trip count is a branch of its own."""
    ledger, body = site.ledger, site.node.bodies["body"]
    limit = _one_number(site.operand(0)) if site.has(0) else math.inf
    going = _one_number(site.operand(1)) if site.has(1) else 1
    carried: list[Symbolic] = [site.operand(slot) for slot in range(2, len(site.operands))]
    rounds: list[list[Symbolic]] = []
    is_long = isinstance(limit, ex.Expr) or _MOST_WALKED < limit * len(body.nodes) < math.inf
    if is_long and ledger.ask(ex.both(going, ex.less(0, limit))):
        take_back = ledger.bookmark()
        with suppress(FailsHereError, CannotTellError):
            return _all_at_once(bodies, site, limit, carried)
        take_back()
    first, follows_sizes = carried, False
    while ledger.ask(goes_on := ex.both(going, ex.less(len(rounds), limit))):
        follows_sizes |= isinstance(goes_on, ex.Expr)
        if len(rounds) * (len(body.nodes) + 1) > _MOST_WALKED:
            raise CannotTellError("it has too many iterations to follow")
        counter = Symbolic((), TensorProto.INT64, as_items(len(rounds)))
        condition, *results = bodies.iterate(counter, carried)
        going, carried = _one_number(condition), results[: len(carried)]
        rounds.append(results[len(carried) :])
    trips = limit if rounds and going == 1 else len(rounds)
    if follows_sizes or (rounds and isinstance(goes_on, ex.Expr)):
        carried = [_after_these_trips(*pair) for pair in zip(first, carried, strict=False)]
        trips = trips if trips is limit else ex.pinned(trips)
    return [*carried, *(_stacked(site, list(parts), trips) for parts in zip(*rounds, strict=True))]


def _after_these_trips(first: Symbolic, last: Symbolic) -> Symbolic:
    """What the iterations have changed would be otherwise after another number of them."""

    def marked(before: Sequence[Size], after: Sequence[Size]) -> list[Size]:
        kept = before if len(before) == len(after) else [None] * len(after)
        return [new if new == old else ex.pinned(new) for old, new in zip(kept, after, strict=True)]

    made = replace(last, dims=last.dims and tuple(marked(first.dims or (), last.dims)))
    if last.items is not None:
        numbers = marked([] if first.items is None else list(first.items.flat), list(last.items.flat))
        made.items = as_items(numbers).reshape(last.items.shape)
    return made


def _all_at_once(bodies: _Bodies, site: Site, trips: Size, carried: list[Symbolic]) -> list[Symbolic]:
    """One walk stands for all iterations if it needs no carried number, and changes no carried shape."""
    ledger, path = site.ledger, site.ledger.path
    if any(value.dims is None or (value.range() and not value.is_float) for value in carried):
        raise CannotTellError("it carries a sequence, or numbers that may be sizes")
    given = [Symbolic(value.dims, value.element) for value in carried]
    counter = Symbolic((), TensorProto.INT64, bounds=Bounds(0, ex.subtract(trips, 1), exact=False))
    checks, gaps = len(path.checks), len(path.gaps)
    condition, *results = bodies.iterate(counter, given)
    shapes = [value.dims for value in results]
    is_steady = shapes[: len(given)] == [value.dims for value in given] and _one_number(condition) == 1
    is_known = all(dims is not None and all(map(ex.is_known, dims)) for dims in shapes)
    doubts = [check for check in path.checks[checks:] if check.kind == "doubt"]
    if not (is_steady and is_known) or path.gaps[gaps:] or not all(ledger.value(d.holds) for d in doubts):
        raise CannotTellError("its iterations differ")
    # Where the counter may outgrow a table, another walk takes the iterations one by one.
    path.checks[checks:] = [
        replace(check, kind="branch") if check in doubts else check for check in path.checks[checks:]
    ]
    stacks = [_with_axis(part, 0, trips) for part in results[len(given) :]]
    return [*(Symbolic(value.dims, value.element) for value in carried), *stacks]


def _stacked(site: Site, parts: list[Symbolic], trips: Size) -> Symbolic:
    shapes = [part.dims for part in parts if part.dims is not None]
    if len(shapes) < len(parts):
        return Symbolic(None, parts[0].element)
    return Symbolic((trips, *join(site, shapes, 0, stacking=True)[1:]), parts[0].element)


def _scan(bodies: _Bodies, site: Site) -> list[Symbolic]:
    """Its states keep their shapes, so one iteration stands for all."""
    scanned = site.attribute("num_scan_inputs")
    states = len(site.operands) - scanned
    if site.node.opset < 9:
        raise CannotTellError("onnxscope has no rule for the Scan of opset 8")
    given = [Symbolic(site.dims(slot), site.operand(slot).element) for slot in range(states)]
    lengths = []
    for slot, axis in enumerate(site.attribute("scan_input_axes") or [0] * scanned, states):
        dims = list(site.dims(slot))
        lengths.append(dims.pop(site.axis(axis, len(dims))))
        site.ledger.require(lengths[-1], "==", lengths[0])
        given.append(Symbolic(tuple(dims), site.operand(slot).element))
    results = bodies.walk("body", given)
    if any(before.dims != after.dims for before, after in zip(given[:states], results, strict=False)):
        raise CannotTellError("a state changes its shape")
    axes = site.attribute("scan_output_axes") or [0] * (len(results) - states)
    stacks = [_with_axis(part, axis, lengths[0]) for part, axis in zip(results[states:], axes, strict=True)]
    return [*(Symbolic(state.dims, state.element) for state in results[:states]), *stacks]


def _with_axis(part: Symbolic, axis: int, length: Size) -> Symbolic:
    if part.dims is None:
        return Symbolic(None, part.element)
    axis %= len(part.dims) + 1
    return Symbolic((*part.dims[:axis], length, *part.dims[axis:]), part.element)
