"""The declarations, one module for each subject. None of them needs Django."""

import importlib
import pkgutil
from types import ModuleType

from apps.api.declare import Operation, operation_of
from apps.optional import has_benchmarks


def declared_in(module: ModuleType) -> list[Operation]:
    own = (value for value in vars(module).values() if getattr(value, "__module__", None) == module.__name__)
    return [operation_of(value) for value in own if "__operation__" in vars(value)]


def modules() -> list[ModuleType]:
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.name != "benchmarks" or has_benchmarks()]
    return [importlib.import_module(f"{__name__}.{name}") for name in names]


def every() -> list[Operation]:
    return [operation for module in modules() for operation in declared_in(module)]
