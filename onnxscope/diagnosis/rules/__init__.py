"""The rules, one in each file. A rule words the symptoms that `symptoms.classify` gives it."""

from importlib import import_module
from pkgutil import iter_modules

from onnxscope.diagnosis.rule import Rule

_FOUND: list[Rule] = [import_module(f"{__name__}.{module.name}").word for module in iter_modules(__path__)]
RULES = {rule.name: rule for rule in _FOUND}
