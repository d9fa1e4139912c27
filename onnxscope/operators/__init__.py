"""What each operator does to shapes and small numbers, one module for each family."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")  # which registers its rules
