"""What kernels ask of operands that have no say in the shape of the result."""

from onnxscope.sizing import expressions as ex
from onnxscope.sizing.checks import Check
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.ledger import CannotTellError
from onnxscope.sizing.rules.shapes import within
from onnxscope.sizing.site import DEMANDS, Site, rule
from onnxscope.sizing.symbolic import Dims, Symbolic


def _has_shape(site: Site, slot: int, wanted: Dims) -> None:
    if site.has(slot):
        site.ledger.require(len(site.dims(slot)), "==", len(wanted))
        _agree(site, site.dims(slot), wanted)


def _agree(site: Site, given: Dims, wanted: Dims) -> None:
    for size, other in zip(given, wanted, strict=False):
        site.ledger.require(size, "==", other)


def _result(results: list[Symbolic]) -> Dims:
    if results[0].dims is None:
        raise CannotTellError("the shape of an operand is not known")
    return results[0].dims


@rule(DEMANDS, "Conv ConvInteger ConvTranspose QLinearConv")
def convolution(site: Site, results: list[Symbolic]) -> None:
    is_quantized = site.node.op == "QLinearConv"
    _agree(site, site.dims(3 if is_quantized else 1)[2:], site.attribute("kernel_shape", ()))
    site.ledger.require(site.dims(3 if is_quantized else 1)[0], "multiple-of", site.attribute("group", 1))
    if site.node.op != "ConvInteger":
        _has_shape(site, 8 if is_quantized else 2, _result(results)[1:2])
    if site.node.op == "ConvTranspose" and site.attribute("output_shape"):
        _reaches(site, _result(results)[2:])


def _reaches(site: Site, wanted: Dims) -> None:
    """A ConvTranspose with a fixed result cuts a surplus off, and does not make up for a whole stride."""
    strides, dilations = (site.attribute(name) or [1] * len(wanted) for name in ("strides", "dilations"))
    extra = site.attribute("output_padding") or [0] * len(wanted)
    for at, (size, width) in enumerate(zip(site.dims(0)[2:], site.dims(1)[2:], strict=True)):
        room = ex.subtract(wanted[at], ex.add(ex.multiply(dilations[at], ex.subtract(width, 1)), 1))
        site.ledger.require(size, ">", ex.floor_divide(ex.subtract(room, extra[at]), strides[at]))
        site.ledger.require(size, ">", ex.floor_divide(room, strides[at]), "doubt")


@rule(DEMANDS, "RNN GRU LSTM")
def recurrent(site: Site, results: list[Symbolic]) -> None:
    length, batch, width = site.dims(0)
    if site.attribute("layout", 0):
        length, batch = batch, length
    directions = 2 if site.attribute("direction", "forward") == "bidirectional" else 1
    hidden = site.attribute("hidden_size", site.dims(2)[-1])
    rows = ex.multiply({"RNN": 1, "GRU": 3, "LSTM": 4}[site.node.op], hidden)
    _has_shape(site, 1, (directions, rows, width))
    _has_shape(site, 2, (directions, rows, hidden))
    _has_shape(site, 3, (directions, ex.multiply(2, rows)))
    _has_shape(site, 7, (directions, ex.multiply(3, hidden)))
    _lengths(site, 4, batch, length)


@rule(DEMANDS, "ReverseSequence")
def reversed_sequences(site: Site, results: list[Symbolic]) -> None:
    dims = site.dims(0)
    site.ledger.require(len(dims), ">=", 2)
    _lengths(site, 1, dims[site.attribute("batch_axis", 1)], dims[site.attribute("time_axis", 0)])


def _lengths(site: Site, slot: int, batch: Size, longest: Size) -> None:
    if site.has(slot):
        _has_shape(site, slot, (batch,))
        within(site, site.operand(slot), 0, ex.add(longest, 1))


@rule(DEMANDS, "LayerNormalization")
def layer_norm(site: Site, results: list[Symbolic]) -> None:
    for size, bias in zip(site.dims(0)[::-1], site.dims(2)[::-1] if site.has(2) else (), strict=False):
        fits = ex.either(ex.equal(bias, size), ex.equal(bias, 1))
        site.ledger.enter(Check("fails", fits, site.node, "", size, "==", bias))


@rule(DEMANDS, "Resize Upsample")
def interpolation(site: Site, results: list[Symbolic]) -> None:
    """Only the nearest neighbour is taken across the batch, or across both axes that may be the channels."""
    old, new, mode = site.dims(0), _result(results), site.attribute("mode", "nearest")
    if mode != "nearest" and len(old) > 3:
        site.ledger.require(old[0], "==", new[0])
        keeps_last = ex.equal(old[3], new[3]) if len(old) == 4 else 0
        keeps_second = ex.equal(old[1], new[1])
        site.ledger.enter(
            Check("fails", ex.either(keeps_second, keeps_last), site.node, "", old[1], "==", new[1])
        )
        if mode == "cubic":
            site.ledger.note("doubt", keeps_second)


@rule(DEMANDS, "GridSample")
def grid_sample(site: Site, results: list[Symbolic]) -> None:
    site.ledger.require(len(site.dims(1)), "==", len(site.dims(0)))
    site.ledger.require(site.dims(1)[-1], "==", len(site.dims(0)) - 2)


@rule(DEMANDS, "AffineGrid")
def affine_grid(site: Site, results: list[Symbolic]) -> None:
    batch, *space, _ = _result(results)
    _has_shape(site, 0, (batch, len(space), len(space) + 1))


@rule(DEMANDS, "MaxUnpool")
def unpooling(site: Site, results: list[Symbolic]) -> None:
    _has_shape(site, 1, site.dims(0))
    within(site, site.operand(1), 0, ex.product(_result(results)))


@rule(DEMANDS, "Col2Im")
def columns_to_image(site: Site, results: list[Symbolic]) -> None:
    image, block, places = site.numbers(1), site.numbers(2), list[Size]()
    strides, dilations = (site.attribute(name) or [1] * len(image) for name in ("strides", "dilations"))
    pads = site.attribute("pads") or [0] * 2 * len(image)
    for at, (size, width) in enumerate(zip(image, block, strict=True)):
        reach = ex.add(ex.multiply(dilations[at], ex.subtract(width, 1)), 1)
        room = ex.subtract(ex.add(size, pads[at], pads[len(image) + at]), reach)
        site.ledger.require(room, ">=", 0, "doubt")
        places.append(ex.add(ex.floor_divide(room, strides[at]), 1))
    site.ledger.require(site.dims(0)[2], "==", ex.product(places))


@rule(DEMANDS, "DFT STFT")
def fourier(site: Site, results: list[Symbolic]) -> None:
    """The last axis holds a real number, or a complex one, of which there is no half spectrum."""
    dims, is_short_time = site.dims(0), site.node.op == "STFT"
    if len(dims) > 2:
        is_halved = site.attribute("onesided", int(is_short_time))
        site.ledger.require(dims[-1], "<=", 2)
        site.ledger.require(dims[-1], ">=", 1)
        if is_halved:
            site.ledger.require(dims[-1], "==", 2 if site.attribute("inverse", 0) else 1, "doubt")
    if is_short_time and site.has(3):
        _has_shape(site, 2, tuple(site.numbers(3)))


@rule(DEMANDS, "GatherND")
def batched_gather(site: Site, results: list[Symbolic]) -> None:
    shared = site.attribute("batch_dims", 0)
    for size, other in zip(site.dims(0)[:shared], site.dims(1), strict=False):
        site.ledger.require(size, "==", other, "doubt")


@rule(DEMANDS, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(site: Site, results: list[Symbolic]) -> None:
    """ONNX Runtime writes these out as other nodes, which let some odd shapes through."""
    batch, classes, *space = site.dims(0)
    for size, other in zip((batch, *space), site.dims(1), strict=False):
        site.ledger.require(other, "<=", size)
        site.ledger.require(other, "==", size, "doubt")
    bounds = site.operand(1).range()
    labels = Symbolic(None, bounds=bounds._replace(exact=False) if bounds else None)
    for rows in (classes, *(site.dims(2)[:1] if site.has(2) else ())):
        within(site, labels, 0, rows)


@rule(DEMANDS, "LinearAttention")
def linear_attention(site: Site, results: list[Symbolic]) -> None:
    """The widths of its operands depend on each other in ways that no rule here follows."""
    for operand in site.given:
        dims = operand.dims or ()
        shared = 2 if len(dims) == 3 else 1
        for size, other in zip(dims[:shared], site.dims(0), strict=False):
            site.ledger.require(size, "==", other, "doubt")
        if not all(isinstance(size, int) for size in dims[shared:]):
            site.ledger.gap("onnxscope's rule for LinearAttention does not cover these operands")
