"""Choose which of the uploaded files feed a model, by what they hold. The latest wins."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.base.errors import InputsError
from onnxscope.base.limits import Limits
from onnxscope.inputs.files import Positional, in_counting_order, read_file
from onnxscope.model.graph import Model

SUFFIXES = (".npz", ".npy", ".json", ".pb", ".safetensors")


@dataclass(frozen=True)
class Content:
    """What a file holds for one model."""

    names: tuple[str, ...] = ()
    unnamed: int = 0
    trouble: str = ""  # why it cannot be inputs


@dataclass(frozen=True)
class Candidate:
    path: Path
    content: Content
    turn: int  # Files that came together have the same one, and later files a higher one.
    is_meant: bool  # It came with this model or for it. Another model's file must name this one's inputs.


@dataclass
class Choice:
    feeds: dict[Path, list[str]] = field(default_factory=dict)  # the inputs that each chosen file gives
    reasons: dict[Path, str] = field(default_factory=dict)  # why each other file is not used
    arguments: list[str] = field(default_factory=list)  # as `debug` takes them


def content_of(path: Path, model: Model) -> Content:
    try:
        found = read_file(path, model.required, Limits())
    except InputsError as error:
        return Content(trouble=str(error).partition("\n")[0])  # the form has no room for a script
    if _is_named_array(path, model):
        return Content((path.stem,))
    if path.suffix.lower() in (".json", ".safetensors") and not _looks_like_feeds(found, model):
        return Content(trouble=f"{path} does not hold this model's inputs ({_inputs_of(model)}).")
    if isinstance(found, dict):
        return Content(tuple(found))
    return Content(unnamed=len(found) if isinstance(found, Positional) else 1)


def _is_named_array(path: Path, model: Model) -> bool:
    return path.suffix.lower() == ".npy" and path.stem in model.feedable


def _inputs_of(model: Model) -> str:
    return words.listing([declared.name for declared in model.required], 6) or "it has none"


def _looks_like_feeds(found: Any, model: Model) -> bool:
    """Settings, vocabularies, labels and weights lie beside a model in the same formats."""
    if isinstance(found, dict):
        return 0 < len(found) <= 2 * len(found.keys() & model.feedable.keys())
    if any(
        not declared.type.startswith("tensor") or "string" in declared.type for declared in model.required
    ):
        return True
    try:
        return all(np.asarray(part).dtype.kind in "biuf" for part in found)
    except (TypeError, ValueError):
        return isinstance(found, int | float)


def choose(candidates: list[Candidate], model: Model) -> Choice:
    choice = Choice()
    ordered = sorted(candidates, key=lambda each: (-each.turn, in_counting_order(each.path)))
    named = [each for each in ordered if model.feedable.keys() & set(each.content.names)]
    unnamed = [each for each in ordered if each.content.unnamed and each.is_meant]
    later = [each for each in unnamed if not named or each.turn > named[0].turn]
    if not _feed_in_order(choice, later, model):
        for candidate in named:
            _feed_by_name(choice, candidate, model)
        _feed_in_order(choice, unnamed, model)
    if not choice.feeds:  # The debugger's report says which names are misspelled.
        for candidate in [each for each in ordered if each.content.names and each.is_meant][:1]:
            _feed_by_name(choice, candidate, model)
    for candidate in ordered:
        if candidate.path not in choice.feeds:
            choice.reasons[candidate.path] = _why_not(candidate, choice, model)
    return choice


def _given(choice: Choice) -> set[str]:
    return {name for names in choice.feeds.values() for name in names}


def _feed_by_name(choice: Choice, candidate: Candidate, model: Model) -> None:
    path, names, given = candidate.path, list(candidate.content.names), _given(choice)
    if given.isdisjoint(names) and not _is_named_array(path, model):
        choice.feeds[path] = names
        choice.arguments.append(str(path))
    elif new := [name for name in names if name in model.feedable and name not in given]:
        choice.feeds[path] = new
        choice.arguments += [f"{name}={path}" for name in new]


def _lacking(choice: Choice, model: Model) -> list[str]:
    given = _given(choice)
    return [declared.name for declared in model.required if declared.name not in given]


def _feed_in_order(choice: Choice, unnamed: list[Candidate], model: Model) -> bool:
    """Give the latest values without names to the inputs that have none, if there is one for each."""
    lacking, taken, count = _lacking(choice, model), [], 0
    for candidate in unnamed:
        if count + candidate.content.unnamed <= len(lacking):
            taken.append(candidate)
            count += candidate.content.unnamed
    if not taken or count < len(lacking):
        return False
    for candidate in sorted(taken, key=lambda each: in_counting_order(each.path)):
        choice.feeds[candidate.path] = [lacking.pop(0) for _ in range(candidate.content.unnamed)]
        choice.arguments.append(str(candidate.path))
    return True


def _why_not(candidate: Candidate, choice: Choice, model: Model) -> str:
    path, content = candidate.path, candidate.content
    if content.trouble:
        return content.trouble
    if model.feedable.keys() & set(content.names):
        return f"Other files give the inputs that {path} holds."
    if content.names or not candidate.is_meant or not model.required:
        return f"{path} names none of this model's inputs ({_inputs_of(model)})."
    if lacking := _lacking(choice, model):
        needed = words.listing(lacking, 6)
        return (
            f"{path} has no input's name. Such files are used when they hold one value for each of {needed}."
        )
    return f"{path} has no input's name, and other files give all of them."
