"""Walk a graph with symbolic inputs, and note what each node needs of the sizes."""

import math
from collections.abc import Mapping
from contextlib import suppress

from onnx import TensorProto

from onnxscope.base.errors import OnnxscopeError
from onnxscope.model.graph import Dim, Graph, Model, Node
from onnxscope.operators.call import SHAPES as PROVENANCE
from onnxscope.operators.elementwise import same
from onnxscope.provenance import running
from onnxscope.sizing import control, rules
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.bridge import shapes_by_provenance
from onnxscope.sizing.evaluation import Point
from onnxscope.sizing.expressions import Expr, Size
from onnxscope.sizing.ledger import STRETCHES, CannotTellError, Check, FailsHereError, Ledger, Path
from onnxscope.sizing.site import BOUNDS, ITEMS, SHAPES, WHOLE, Site
from onnxscope.sizing.symbolic import Literals, Symbolic, is_tracked

__all__ = ["rules", "walk"]  # importing the rules enters them

Scope = dict[str, Symbolic]

_MOST_ELEMENTS = 2**31  # whether a larger tensor can be made depends on the machine
_TYPES = {
    **dict.fromkeys(("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size"), TensorProto.INT64),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN"), TensorProto.BOOL),
    **dict.fromkeys(("Less", "LessOrEqual"), TensorProto.BOOL),
    **dict.fromkeys(("DequantizeLinear", "RandomNormal", "RandomUniform"), TensorProto.FLOAT),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), TensorProto.INT32),
    **dict.fromkeys(("DynamicQuantizeLinear", "QuantizeLinear"), TensorProto.UINT8),
}
_TYPED_LIKE = {"CastLike": 1, "OneHot": 2, "Where": 1}  # the operand that gives the type, if not the first


def walk(model: Model, inputs: Mapping[str, Symbolic], literals: Literals, point: Point) -> Path:
    """Where the graph branches on a size, this goes the way that it does at `point`."""
    walker = _Walker(model, literals, Ledger(point))
    path = walker.ledger.path
    with suppress(FailsHereError):
        walker.walk_model(inputs)
        path.is_whole = True
    path.clock = walker.ledger.clock
    return path


class _Walker:
    def __init__(self, model: Model, literals: Literals, ledger: Ledger) -> None:
        self.model, self.literals, self.ledger = model, literals, ledger

    def walk_model(self, inputs: Mapping[str, Symbolic]) -> None:
        graph = self.model.graph
        for declared in graph.inputs:
            if declared.name in inputs:
                self._examine(declared.name, inputs[declared.name])
                names = zip(declared.dims or (), inputs[declared.name].dims or (), strict=False)
                for name, size in names:
                    self._hold_to_name(name, size)
        for declared, value in zip(graph.outputs, self.walk_graph(graph, dict(inputs)), strict=True):
            self.ledger.node = graph.producers.get(declared.name)
            self._examine_output(declared.name, declared.dims, value)
            # The runtime lets values share a buffer if the names of their dimensions agree, an output's too.
            for name, size in zip(declared.dims or (), value.dims or (), strict=False):
                self._hold_to_name(name, size)

    def walk_graph(self, graph: Graph, scope: Scope) -> list[Symbolic]:
        """`scope` holds the graph's inputs and what it reads from outside."""
        for name, tensor in graph.initializers.items():
            if name not in scope or graph.owner:
                scope[name] = self.literals.of_weight((graph, name), tensor)
        values, outputs = self.ledger.path.values, {declared.name for declared in graph.outputs}
        is_annotated = not (graph.owner and graph.owner.is_call)  # each call of a function has its own sizes
        values |= {(graph, name): value for name, value in scope.items()}
        for node in graph.nodes:
            self.ledger.node = node
            self.ledger.clock += 1
            self.ledger.path.nodes += 1
            for name, value in zip(node.outputs, self.results(node, scope), strict=False):
                scope[name] = values[graph, name] = value
                if name and not node.is_constant:
                    self._examine(name, value)
                    if is_annotated and name in graph.annotations and name not in outputs:
                        self._hold_to_annotation(graph.annotations[name].dims, value)
        return [scope.get(declared.name, Symbolic(None)) for declared in graph.outputs]

    def results(self, node: Node, scope: Scope) -> list[Symbolic]:
        if node.is_constant:
            return [self.literals.of_constant(node)]
        operands = [scope.get(name, Symbolic(None)) if name else None for name in node.inputs]
        self.ledger.operands = operands
        site, made = Site(node, operands, self.ledger), []
        try:
            made = control.through(self, site, scope) if node.bodies else _by_rules(site)
        except CannotTellError as reason:
            self.ledger.node = node
            self.ledger.gap(str(reason))
        except (FailsHereError, OnnxscopeError):
            raise
        except Exception:  # a node that breaks its schema, or else a bug, which must not cost the rest
            if running.RAISE_BUGS:
                raise
            self.ledger.gap(f"onnxscope's rule for {node.kind} does not cover these operands")
        self.ledger.node = node
        return made + [Symbolic(None) for _ in node.outputs[len(made) :]]

    def _examine(self, name: str, value: Symbolic) -> None:
        """Note the sizes at which a tensor is empty, or very large."""
        if value.dims is None or value.dims in self.ledger.shapes:
            return
        self.ledger.shapes[value.dims] = None
        for axis, size in enumerate(value.dims):
            if isinstance(size, Expr) and size not in self.ledger.makers:
                self.ledger.makers[size] = self.ledger.node
                text = f"axis {axis} becomes 0" if self.ledger.node else f"axis {axis} of {name} is 0"
                self.ledger.enter(Check("zero", ex.negate(ex.equal(size, 0)), self.ledger.node, text, size))
        self.ledger.note("huge", ex.at_most(ex.product(value.dims), _MOST_ELEMENTS))

    def _hold_to_annotation(self, declared: tuple[Dim, ...] | None, value: Symbolic) -> None:
        """ONNX Runtime trusts what the file claims, so where a claim is false, anything may happen."""
        for claim, size in zip(declared or (), value.dims or (), strict=False):
            if isinstance(claim, int) and ex.is_known(size):
                self.ledger.note("claim", ex.equal(size, claim), "the file claims another shape")
            else:
                self._hold_to_name(claim, size)

    def _hold_to_name(self, name: int | str | None, size: Size) -> None:
        if isinstance(name, str) and ex.is_known(size):
            other = self.ledger.named.setdefault(name, size)
            self.ledger.note("claim", ex.equal(size, other), f"the name {name} stands for two sizes")

    def _examine_output(self, name: str, declared: tuple[Dim, ...] | None, value: Symbolic) -> None:
        dims, ledger = value.dims or (), self.ledger
        for size in filter(lambda size: isinstance(size, Expr), dims):
            text = f"the output {name} is empty"
            ledger.enter(Check("empty", ex.negate(ex.equal(size, 0)), ledger.makers.get(size), text, size))
        batches = {feed.dims[0] for feed in self.model.required if feed.dims} & ledger.named.keys()
        is_left_out = bool(dims) and isinstance(dims[0], int) and dims[0] == 0  # as a merged decoder does it
        if declared and dims and isinstance(declared[0], str) and declared[0] in batches and not is_left_out:
            batch, maker = self.ledger.named[declared[0]], self.ledger.makers.get(dims[0], ledger.node)
            if (maker and maker.op in ("Reshape", "Flatten")) or not isinstance(dims[0], Expr):
                text = f"gives the output {name} another {declared[0]} than the inputs have"
                ledger.enter(Check("silent", ex.equal(dims[0], batch), maker, text, dims[0], "==", batch))
            if isinstance(dims[0], int):
                self._hold_to_input(name, declared[0], dims[0], (dims[0], batch))
        for dim, size in zip(declared or (), dims, strict=False):
            self._hold_to_input(name, dim, size, ledger.broadcasts.get(size, ()))

    def _hold_to_input(self, output: str, dim: Dim, size: Size, broadcast: tuple[Size, ...]) -> None:
        """No broadcast is meant to stretch the very axis of an input that an output declares as its own."""
        own = self.ledger.named.get(dim) if isinstance(dim, str) else None
        if not (isinstance(own, Expr) and own.name and own in broadcast):
            return
        text = f"gives the output {output} another {dim} than the inputs have"
        for other in (other for other in broadcast if other is not own):
            stretches = (check for check in self.ledger.path.checks if check.text == STRETCHES)
            meetings = (check.node for check in stretches if {check.left, check.right} == {other, own})
            if node := next(meetings, self.ledger.makers.get(size)):
                holds = ex.either(ex.at_most(other, own), ex.equal(other, 1))
                self.ledger.enter(Check("silent", holds, node, text, other, "<=", own))


def _by_rules(site: Site) -> list[Symbolic]:
    kind, count = site.node.kind, len(site.node.outputs)
    if kind in WHOLE:
        return [WHOLE[kind](site)]
    if PROVENANCE.get(kind) is same or kind == "ai.onnx.ml::ZipMap":
        if kind == "Identity":
            return [site.operand(0)]
        shapes = [site.operand(0).dims if kind != "ai.onnx.ml::ZipMap" else None] * count
    else:
        made = SHAPES[kind](site) if kind in SHAPES else shapes_by_provenance(site)
        shapes = list(made) if isinstance(made, list) else [made] * count
    results = [Symbolic(dims, _element(site, slot)) for slot, dims in enumerate(shapes[:count])]
    if results and results[0].dims is not None:
        _add_numbers(site, results)
    return results


def _element(site: Site, slot: int) -> int:
    """A result's type, as far as it matters for sizes."""
    op = site.node.op
    if op == "Cast":
        return int(site.attribute("to", 0))
    if op == "ConstantOfShape":
        value = site.attribute("value")
        return int(value.data_type) if value else TensorProto.FLOAT
    if slot and op in ("TopK", "Unique", "MaxPool"):
        return TensorProto.INT64
    if slot == 1 and op == "DynamicQuantizeLinear":
        return TensorProto.FLOAT
    like = site.given[_TYPED_LIKE.get(op, 0) :]
    return _TYPES.get(op, like[0].element if like else TensorProto.FLOAT)


def _add_numbers(site: Site, results: list[Symbolic]) -> None:
    kind, first = site.node.kind, results[0]
    with suppress(CannotTellError):  # that the numbers are not known makes no node fail
        if kind in ITEMS and first.fixed_shape is not None and _may_be_sizes(first):
            ITEMS[kind](site, results)
        if kind in BOUNDS and first.items is None:
            BOUNDS[kind](site, results)
            if first.bounds and first.bounds.is_uniform and _may_be_sizes(first):
                first.numbers()


def _may_be_sizes(result: Symbolic) -> bool:
    return is_tracked(result.element, math.prod(result.fixed_shape or ()))


def results_of(model: Model, literals: Literals, node: Node, scope: Scope) -> list[Symbolic]:
    """One node alone, on operands whose sizes are plain numbers. Raises FailsHereError."""
    return _Walker(model, literals, Ledger({})).results(node, scope)
