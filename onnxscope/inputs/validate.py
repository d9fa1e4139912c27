"""Hold feeds against what the model declares, and repair them where the repair is certain."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any, Literal

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array, Shape
from onnxscope.inputs.convert import as_meant, as_read, misreading
from onnxscope.inputs.resizing import could_be_swapped, swapped
from onnxscope.model.graph import Declared, Model

Problem = Literal["dtype", "rank", "layout", "shape", "missing", "extra", "dimension"]
_MOST_SIZES = 4
EXPORT_AGAIN = "export the model again with dynamic axes"


@dataclass(frozen=True)
class FeedFault:
    problem: Problem
    names: tuple[str, ...]
    message: str
    advice: str
    repair: str = ""  # what stepping did about it, where that is certain
    dimension: str = ""
    sizes: tuple[tuple[str, int], ...] = ()  # that the dimension has in each feed
    is_misread: bool = False  # the runtime takes the feed without a word, and gets other values


def validate(given: dict[str, Any], model: Model) -> tuple[dict[str, Any], list[FeedFault]]:
    """Return the feeds to step with, and what was wrong with those given."""
    declared = model.feedable
    misread = filter(None, [_misread(name, value) for name, value in given.items() if name in declared])
    given = {name: as_meant(value) for name, value in given.items()}
    feeds = {name: value for name, value in given.items() if name in declared}
    faults = [*misread, *_names(given, feeds, model), *_swapped(feeds, model)]
    for name, value in list(feeds.items()):
        wanted = declared[name]
        if isinstance(value, list):
            faults += _sequence(name, feeds, wanted)
        elif not isinstance(value, np.ndarray):
            continue
        elif wanted.type.startswith(("seq", "map", "optional(seq")):
            message = f"{name} is one array, and the model takes {wanted}"
            faults.append(FeedFault("dtype", (name,), message, "feed that type"))
            del feeds[name]
        else:
            for check in (_dtype, _shape):
                feeds[name], fault = check(feeds[name], wanted)
                faults += [fault] if fault else []
    return feeds, [*faults, *_shared_dimensions(feeds, model)]


def fits(shape: Shape, declared: Declared) -> bool:
    dims = declared.dims
    if dims is None:
        return True
    pairs = zip(shape, dims, strict=True)
    return len(shape) == len(dims) and all(dim == size or not isinstance(dim, int) for size, dim in pairs)


def _misread(name: str, feed: Any) -> FeedFault | None:
    arrays = (item for item in (feed if isinstance(feed, list) else [feed]) if isinstance(item, np.ndarray))
    for array in arrays:
        if why := misreading(array):
            meant, read = as_meant(array).ravel(), as_read(array).ravel()
            at = int(np.argmax(meant != read))
            if meant[at] == read[at]:  # as zeros are
                continue
            shown = [words.shorten(repr(side.item(at)), 40) for side in (meant, read)]
            message = f"{name} {why}, so ONNX Runtime reads its {shown[0]} as {shown[1]}"
            if meant.dtype == object:
                advice = "give it Python strings, in an array of dtype object"
                repair = f"make strings of {name}"
            else:
                cast = f"array.astype({meant.dtype.name!r})"
                advice, repair = f"give it the native byte order: {cast}", f"swap the bytes of {name}"
            return FeedFault("dtype", (name,), message, advice, repair, is_misread=True)
    return None


def _names(given: dict[str, Any], feeds: dict[str, Any], model: Model) -> Iterator[FeedFault]:
    extra = [name for name in given if name not in feeds]
    missing = [d for d in model.required if d.name not in given]
    feeds |= {d.name: None for d in missing if d.type.startswith("optional")}
    missing = [d for d in missing if d.name not in feeds]
    if len(extra) == len(missing) == 1 and isinstance(value := given[extra[0]], np.ndarray):
        wanted = missing[0]
        if len(model.required) == 1 or (fits(value.shape, wanted) and not _dtype(value, wanted)[1]):
            feeds[wanted.name] = value
            message = f"{wanted.name} is not fed, and the feed {extra[0]} is not an input of the model"
            advice = f"rename {extra[0]!r} to {wanted.name!r}"
            yield FeedFault("missing", (wanted.name, extra[0]), message, advice, advice)
            return
    for wanted in missing:
        name = wanted.name
        yield FeedFault("missing", (name,), f"{name} is not fed", f"feed {name!r} as {wanted}")
    takes = words.listing([d.name for d in model.required], 6) or "no inputs"
    for name in extra:
        message = f"{name} is not an input of the model, which takes {takes}"
        advice = (
            f"leave {name!r} out; if it should matter, the model never reads it and the exporter dropped it"
        )
        if missing:
            yield FeedFault("extra", (name,), message, f"rename {name!r}, or leave it out")
        else:
            yield FeedFault("extra", (name,), message, advice, f"leave {name} out")


def _swapped(feeds: dict[str, Any], model: Model) -> Iterator[FeedFault]:
    """Two feeds, each of which has the shape and the dtype that the other should have."""
    declared = model.feedable
    arrays = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray)}
    shaped = [name for name in arrays if declared[name].dims]
    odd = [name for name in shaped if not fits(arrays[name].shape, declared[name])]

    def takes(name: str, array: Array) -> bool:
        return fits(array.shape, declared[name]) and not _dtype(array, declared[name])[1]

    if len(odd) == 2 and could_be_swapped(feeds, odd[0], odd[1], takes):
        first, second = odd
        feeds.update(swapped(feeds, first, second))
        message = f"{first} has the shape that the model takes for {second}, and the other way round"
        yield FeedFault("shape", (first, second), message, "swap the two", f"swap {first} and {second}")


def _sequence(name: str, feeds: dict[str, Any], wanted: Declared) -> list[FeedFault]:
    checked = [_dtype(item, wanted) if isinstance(item, np.ndarray) else (item, None) for item in feeds[name]]
    feeds[name] = [item for item, _ in checked]
    return [fault for _, fault in checked if fault][:1]


def _dtype(array: Array, wanted: Declared) -> tuple[Array, FeedFault | None]:
    element, actual = tensors.element_of(wanted.type), tensors.element_for(array.dtype)
    if element in (0, actual):
        return array, None
    name, dtype = wanted.name, tensors.dtype_of(element)
    have, want = (tensors.type_label(tensors.tensor_type(code)) for code in (actual, element))
    message = f"{name} is {have}, and the model takes {want}"
    if {array.dtype.kind, dtype.kind} & set("Oc"):
        return array, FeedFault("dtype", (name,), message, f"feed {name!r} as {want}")
    with np.errstate(all="ignore"):
        source = array if array.dtype.kind in "iufb" else array.astype(np.float32)
        cast = source.astype(dtype)
        if tensors.is_float(element):
            kept = np.array_equal(np.isfinite(tensors.as_numbers(cast)), np.isfinite(source))
        else:
            kept = np.array_equal(cast.astype(source.dtype), source) and np.array_equal(cast < 0, source < 0)
    if not kept:
        advice = (
            f"feed {name!r} as {want}; a plain cast would change its values, so check where they come from"
        )
        return array, FeedFault("dtype", (name,), message, advice)
    advice = f"cast it: feeds[{name!r}].astype({want!r})"
    return cast, FeedFault("dtype", (name,), message, advice, f"cast {name} to {want}")


def _shape(array: Array, wanted: Declared) -> tuple[Array, FeedFault | None]:
    name, dims, shape = wanted.name, wanted.dims, array.shape
    # ONNX Runtime reads a declared scalar as a shape that was left out, and takes anything for it.
    if not dims or fits(shape, wanted):
        return array, None
    message = f"{name} has the shape {words.brackets(shape)}, and the model takes {words.brackets(dims)}"
    if len(shape) != len(dims):
        if target := _with_rank(shape, wanted):
            advice, repair = f"reshape it: feeds[{name!r}].reshape{target}", f"reshape {name} to {target}"
            return array.reshape(target), FeedFault("rank", (name,), message, advice, repair)
        if len(dims) == len(shape) + 1 and (order := _transposition((1, *shape), wanted)):
            advice = f"add a batch axis and transpose it: feeds[{name!r}][None].transpose{order}"
            repair = f"add a batch axis to {name} and transpose it by {order}"
            transposed = np.ascontiguousarray(array[None].transpose(order))
            return transposed, FeedFault("layout", (name,), message, advice, repair)
        advice = f"feed {name!r} with {words.count(len(dims), 'axis', 'axes')}"
        return array, FeedFault("rank", (name,), message, advice)
    if order := _transposition(shape, wanted):
        advice, repair = f"transpose it: feeds[{name!r}].transpose{order}", f"transpose {name} by {order}"
        transposed = np.ascontiguousarray(array.transpose(order))
        return transposed, FeedFault("layout", (name,), message, advice, repair)
    for ours, theirs, order in ((-1, 1, (0, 3, 1, 2)), (1, -1, (0, 2, 3, 1))) if len(dims) == 4 else ():
        if shape[ours] == dims[theirs] != shape[theirs] and shape[ours] in (1, 3, 4):
            advice = (
                f"its channels seem to be on axis {ours % 4}: use feeds[{name!r}].transpose{order}, "
                f"and resize it to {words.brackets(dims)}"
            )
            return array, FeedFault("shape", (name,), message, advice)
    axes = [axis for axis, dim in enumerate(dims) if isinstance(dim, int) and dim != shape[axis]]
    wrong = [f"axis {axis} must be {dims[axis]}, not {shape[axis]}" for axis in axes]
    other_way = EXPORT_AGAIN
    if set(axes) <= set(wanted.overridden):
        other_way = "make the session without its override of the free dimension"
    advice = f"{words.listing(wrong)}; or {other_way}"
    return array, FeedFault("shape", (name,), message, advice)


def _with_rank(shape: Shape, wanted: Declared) -> Shape | None:
    """Add or drop axes of length 1 at either end, if that fits."""
    gap = len(wanted.dims or ()) - len(shape)
    if gap > 0:
        options = [(1,) * gap + shape, shape + (1,) * gap]
    else:
        cuts = (shape[:-gap], shape[-gap:]), (shape[gap:], shape[:gap])
        options = [rest for ones, rest in cuts if set(ones) == {1}]
    return next((option for option in options if len(option) <= 32 and fits(option, wanted)), None)


def _transposition(shape: Shape, wanted: Declared) -> tuple[int, ...] | None:
    """Channels first or last, if either fits; or else the only order that does."""
    rank = len(shape)
    usual = [(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)] if rank > 2 else []
    usual += [(2, 0, 1), (1, 2, 0)] if rank == 3 else []
    fitting = [order for order in usual if fits(tuple(shape[axis] for axis in order), wanted)]
    if fitting or rank > 5:
        return fitting[0] if fitting else None
    fitting = [order for order in permutations(range(rank)) if fits(tuple(shape[a] for a in order), wanted)]
    return fitting[0] if len(fitting) == 1 else None


def _shared_dimensions(feeds: dict[str, Any], model: Model) -> Iterator[FeedFault]:
    uses: dict[str, list[tuple[str, int, int]]] = {}
    for declared in model.graph.inputs:
        array = feeds.get(declared.name)
        if isinstance(array, np.ndarray) and declared.dims and array.ndim == len(declared.dims):
            for axis, dim in enumerate(declared.dims):
                if isinstance(dim, str):
                    uses.setdefault(dim, []).append((declared.name, axis, array.shape[axis]))
    for dim, places in uses.items():
        if len({size for *_, size in places}) > 1:
            yield _disagreement(dim, places)


def _disagreement(dim: str, places: list[tuple[str, int, int]]) -> FeedFault:
    """The rarest size is told first, so that the feed that differs is never cut from a list."""
    by_size: dict[int, list[str]] = {}
    for name, axis, size in places:
        by_size.setdefault(size, []).append(f"{name} (axis {axis})")
    groups = sorted(by_size.items(), key=lambda group: len(group[1]))
    told = [f"{size} in {words.listing(names, 3)}" for size, names in groups[:_MOST_SIZES]]
    return FeedFault(
        "dimension",
        tuple(dict.fromkeys(name for name, *_ in places)),
        f"the dimension {dim} is {', and '.join(told)}",
        f"axes named {dim} must have one size; if they are meant to differ, export them with different names",
        dimension=dim,
        sizes=tuple((name, size) for name, _, size in places),
    )
