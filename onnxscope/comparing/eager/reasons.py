"""Say why the file parts from PyTorch, where the runs have shown it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.eager import ways
from onnxscope.comparing.eager.blame import Blame
from onnxscope.comparing.eager.cut import Scene
from onnxscope.comparing.eager.operations import FROM_OUTSIDE, Call, Operation, source_at
from onnxscope.comparing.eager.replay import Setting
from onnxscope.comparing.eager.settings import Change, change_that_agrees
from onnxscope.comparing.eager.tape import Tape
from onnxscope.comparing.eager.weights import Weight
from onnxscope.comparing.records import Reason

_EVAL = "call eval() on the module, both before exporting and before comparing"
_NO_DROPOUT = "pass training=self.training to F.dropout, or dropout_p=0 to attention, and export again"
_STATE = "make the state an input and an output of forward, or reset it, and export again"
_WRAPPER = "if a wrapper that prepares the input was exported, pass that wrapper as reference="
_HOOK = "if the hook was added after the export, remove it or export again"
_OPTION = "if that setting has changed since the export, export again; if not, the exporter has lost it"
_SAME_WEIGHTS = "export again, or load the weights that the file was exported with"
_FLOAT32 = "keep this part in float32 when converting, with node_block_list"
_FROZEN_OR_CHANGED = (
    "if that number is computed from a size, the export has frozen it, so compute it with tensors; "
    "if the module has changed since, export it again"
)
_TENSORS = (
    "compute it with PyTorch's operations on tensors, without len(), int(), item() or NumPy, and export again"
)
_BRANCH = (
    "tracing keeps only the branch that the example took: use torch.where or torch.cond, and export again"
)
_LOOP = (
    "tracing unrolls a loop for the example: work on the whole tensor, or script the loop, and export again"
)
_IN_PLACE = "assign to the slice, or build a new tensor, and export again"
_CLAMPS = (1e-7, 1e4, 65504, 2.0**-23, 2.0**-24)  # what converters leave of a number beyond float16


def reasons_for(blame: Blame, scene: Scene, tape: Tape) -> list[Reason]:
    """The first that applies."""
    of_state = (_training, _random, _quantized, _state_in_a_buffer, _weights)
    for finder in (*of_state, _loop, _setting, _missing_or_extra, _changed_in_place, _from_outside):
        if found := list(finder(blame, scene, tape)):
            return [replace(reason, is_complete=finder in (*of_state, _setting)) for reason in found]
    return []


def _training(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    for operation in blame.operations:
        kept = scene.kept.get(operation.index)
        settings = kept.settings if kept else {}
        if not _depends_on_mode(operation, settings):
            continue
        if operation.call.is_training:
            yield Reason(f"{operation.call.name} is in training mode in PyTorch", _EVAL)
            return
        if _drops(operation, settings):
            text = f"PyTorch's {operation.name} drops values"
            yield Reason(f"{text}, though {operation.call.name} is in evaluation mode", _NO_DROPOUT)
            return
    for step in ways.steps_of(blame.values):
        is_on = step.op == "Dropout" and step.spec.is_random and scene.matcher.read(step.inputs[-1]).all()
        if is_on or (step.op == "BatchNormalization" and step.spec.attribute("training_mode")):
            yield Reason(f"the file's {step.title} is in training mode", _EVAL)
            return


def _depends_on_mode(operation: Operation, settings: dict[Setting, Any]) -> bool:
    if operation.name == "batch_norm":
        return bool(settings.get("training") and any("running" in name for name in operation.weights))
    if "dropout" in operation.name or operation.name == "multi_head_attention_forward":
        rate = settings.get("p", getattr(operation.call.module, "dropout", 0))
        return bool(settings.get("training", True) and rate)
    return bool(settings.get("dropout_p"))


def _drops(operation: Operation, settings: dict[Setting, Any]) -> bool:
    """Whether its arguments were seen to turn dropout on."""
    if operation.name == "scaled_dot_product_attention":
        return bool(settings.get("dropout_p"))
    return "dropout" in operation.name and bool(settings.get("training") and settings.get("p"))


def _quantized(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    steps = ways.steps_of(blame.values)
    steps = [step for step in steps if "uantize" in step.op or step.op.startswith(("QLinear", "MatMulNBits"))]
    advice = "compare the float model with PyTorch, and the quantized one with that, by onnxscope.compare"
    if steps:
        yield Reason(f"the file is quantized here, by {steps[0].title}", advice)
    elif type(blame.call.module).__module__.startswith("torch.ao.nn.quantized"):
        yield Reason(f"{blame.call.name} is quantized in PyTorch", "pass the module that was exported")


def _state_in_a_buffer(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    changed = [w.name for w in blame.weights if w.name in tape.changed_buffers and w.state != "same"]
    if names := words.listing(list(dict.fromkeys(changed))):
        yield Reason(f"PyTorch changes {names} as it runs, and so keeps state between calls", _STATE)


def _weights(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    if folding := _folding(blame):
        yield Reason(folding, _SAME_WEIGHTS)
        return
    others = [w for w in blame.weights if w.state in ("other", "rescaled") and w.operation is blame.operation]
    tolerance = scene.matcher.tolerance
    if others and not _agrees_with(others, blame, scene):
        if names := words.listing([weight.name for weight in others if weight.state == "other"]):
            yield Reason(f"the file's nodes read no constant with the numbers of {names}", _SAME_WEIGHTS)
        return
    for weight in others[:3]:
        assert weight.ours is not None
        how = closeness.in_words(weight.ours, weight.theirs, tolerance, "PyTorch")
        if limit := weight.clipped_at(tolerance):
            text = f"converting to float16 has clipped {weight.name} at {limit:g}: in the file it {how}"
            yield Reason(text, _FLOAT32)
        else:
            yield Reason(f"the weights differ: the file's {weight.name} {how}", _SAME_WEIGHTS)


def _folding(blame: Blame) -> str:
    """A BatchNorm that is folded into the layer before it leaves only that layer's kernel to compare."""
    norm = next((each for each in blame.operations if each.name == "batch_norm"), None)
    kernel = next((w for w in blame.weights if w.theirs.ndim > 1 and w.state in ("rescaled", "other")), None)
    if not (norm and kernel) or any(step.op == "BatchNormalization" for step in ways.steps_of(blame.values)):
        return ""
    folded = f"the file has {norm.call.name} folded into {kernel.operation.call.name}"
    if kernel.state == "other":
        return f"the weights differ: {folded}, and no scale for each channel makes {kernel.name} the file's"
    return f"{folded}, whose kernel agrees but for a scale for each channel, so their other numbers differ"


def _agrees_with(weights: list[Weight], blame: Blame, scene: Scene) -> bool:
    """Whether PyTorch gives the file's result with the file's constants for these weights."""
    operation = weights[0].operation
    if blame.cut is None or operation.index not in scene.kept:
        return False
    ours = {weight.name: weight.ours for weight in weights if weight.ours is not None}
    # An export drops a bias of zeros.
    ours |= {w.name: 0 * w.theirs for w in blame.weights if w.state == "absent" and w.theirs.ndim == 1}
    return scene.gives(blame.cut, operation.by_index(scene.kept[operation.index].again({}, weights=ours)))


def _random(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    for step in [step for step in ways.steps_of(blame.values) if step.spec.is_random][:1]:
        advice = "pass the noise in as an input, or turn it off, to compare the rest"
        yield Reason(f"{step.title} draws random numbers, and no two runtimes draw the same", advice)


def _loop(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    """A child that is called again and again, and whose later calls the file does not have."""
    for path in dict.fromkeys(child.path for child in blame.call.children):
        calls = [child for child in blame.call.children if child.path == path]
        agreeing = sum(_agrees(call, scene, tape) for call in calls)
        if blame.how == "added" and any(f"{owner}.".startswith(f"{path}.") for owner in blame.owners):
            yield Reason(f"PyTorch calls {path} {_times(len(calls))}, and the file runs it more often", _LOOP)
        elif blame.how == "left-out" and 0 < agreeing < len(calls):
            text = f"PyTorch calls {path} {_times(len(calls))}, and the file stops after {agreeing}"
            yield Reason(text, _LOOP, (len(calls), agreeing))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _agrees(call: Call, scene: Scene, tape: Tape) -> bool:
    results = [made for operation in tape.operations[call.start : call.end] for made in operation.results]
    return bool(results) and results[-1].index in scene.matches


def _setting(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    if blame.how != "differs" or blame.cut is None:
        return
    change = change_that_agrees(scene, blame.cut, blame.operations, blame.values)
    if change is None:
        return
    name = change.operation.name
    if change.manner:
        said = observed(f"the file's result is that of a {name} that {change.manner}", change)
        yield Reason(said, f"the export computes {name} in another way, so write it with other operations")
    elif type(change.old) in (int, float) and change.new is not None:
        yield _other_number(change, blame, tape)
    else:
        keyword = f"{change.name}=" if change.name else ""
        old, new = f"{keyword}{change.old!r}", f"{keyword}{change.new!r}"
        text = f"the file's result is what PyTorch's {name} gives with {new} in place of {old}"
        yield Reason(observed(text, change), _OPTION)


def _other_number(change: Change, blame: Blame, tape: Tape) -> Reason:
    old, new, operation = change.old, change.new, change.operation
    what = f"{change.name}=" if change.name and change.name != "other" else ""
    said = f"PyTorch's {operation.name} has {what}{words.number(old)} here"
    text = observed(f"{said}, and gives the file's result with {words.number(new)}", change)
    is_half = any(value.type == "tensor(float16)" for value in blame.values)
    if is_half and any(abs(abs(new) / clamp - 1) < 0.25 for clamp in _CLAMPS):
        return Reason(f"{text}: converting to float16 has clipped it", _FLOAT32)
    if decision := _decision(operation.call, operation):
        return Reason(f"{text}; {_took(decision)}, and tracing keeps such a number as a constant", _TENSORS)
    fed = [size for made in tape.tensors if made.operation is None for size in made.shape]
    for power in (1, -1, 2, -2):
        sizes = [abs(number) ** power if number else 0 for number in (old, new)]
        if all(abs(size - round(size)) < 1e-4 for size in sizes) and round(sizes[0]) in fed:
            return Reason(text, "", (round(sizes[0]), round(sizes[1])))
    return Reason(text, _FROZEN_OR_CHANGED)


def _decision(call: Call, operation: Operation | None) -> Operation | None:
    """The last time before an operation that the call's own code took a tensor's numbers into Python."""
    earlier = [each for each in call.decisions if operation is None or each.index < operation.index]
    return earlier[-1] if earlier else None


def _took(decision: Operation) -> str:
    return f"{source_at(decision.line).place or 'its code'} takes a tensor's value into Python"


def _work(operation: Operation, blame: Blame, tape: Tape) -> str:
    """A layer stands for its operations only if all that it computes is meant."""
    call = operation.call
    if operation.is_in_hook:
        return f"{operation.name} in a hook of {call.name}"
    if call is blame.call:
        return operation.name
    computing = [each for each in tape.operations[call.start : call.end] if each.results and each.operands]
    is_whole = all(each in blame.operations or each.results[0].is_view for each in computing)
    return call.path if is_whole else operation.label


def _missing_or_extra(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    inner = [_work(operation, blame, tape) for operation in blame.operations if operation.results]
    theirs = words.listing(list(dict.fromkeys(inner)))
    if blame.how == "left-out" and not any(operation.is_opaque for operation in blame.operations):
        is_hook = any(operation.is_in_hook for operation in blame.operations)
        yield Reason(f"the file leaves out what PyTorch does here: {theirs}", _HOOK if is_hook else "")
    elif blame.how == "added":
        work = f"runs {words.listing(blame.owners)}" if blame.owners else "has nodes"
        is_at_a_feed = blame.cut and blame.cut.made.operation is None and not blame.call.decisions
        advice = _WRAPPER if is_at_a_feed and blame.call.parent is None else ""
        yield Reason(f"the file {work} here, where PyTorch does nothing on these inputs", advice)
    elif blame.how == "replaced":
        yield Reason(f"the file runs {words.listing(blame.owners)} here, where PyTorch runs {theirs}")
    decision = _decision(blame.call, blame.operation)
    has_if = any(value.step and value.step.frame.depth for value in blame.values)
    if decision and decision.name in ("bool", "is_nonzero") and not has_if:
        place = source_at(decision.line).place
        yield Reason(f"{place} branches on a tensor's value, and the file has no If here", _BRANCH)
    elif decision:
        yield Reason(_took(decision), _TENSORS)


def _from_outside(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    if blame.operation and blame.operation.name == FROM_OUTSIDE:
        text = "PyTorch uses a tensor here that was not seen being made, such as state from an earlier call"
        yield Reason(f"{text} or an array from NumPy", f"{_STATE}; NumPy's work must be done in PyTorch")


def _changed_in_place(blame: Blame, scene: Scene, tape: Tape) -> Iterator[Reason]:
    written = [each for each in blame.operations if each.is_opaque and each.name.endswith("on a view")]
    if written and blame.how == "left-out":
        text = f"PyTorch changes the tensor through {written[0].name}, and the file leaves it as it was"
        yield Reason(text, _IN_PLACE)
