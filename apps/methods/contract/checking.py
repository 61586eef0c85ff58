"""Check an operation's arguments, on the server and in the bridge alike."""

import json
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic.alias_generators import to_camel

from apps.errors import Invalid, NotFound, Unavailable
from apps.methods.contract.terms import MAX_ARGUMENT_BYTES, MAX_DEPTH, Operation, Read
from apps.schemas import storable

T = TypeVar("T")


def parse(operation: Operation, given: object) -> Read:
    if not isinstance(given, dict):
        raise invalid("arguments", "must be an object")
    require_storable(given)
    if len(json.dumps(given, ensure_ascii=False).encode()) > MAX_ARGUMENT_BYTES:
        raise invalid("arguments", "may have at most 1 MiB")
    return operation.arguments.parse(given, to_camel)


def invalid(field: str, problem: str) -> Invalid:
    return Invalid("invalid_arguments", f"{field}: {problem}.", fields={field: problem})


def declared(options: Mapping[str, T], name: str, what: str, consequence: str = "") -> T:
    """Look up a name in a table of the scope's configuration. `what` is an entry's kind, such as "repeat plan"."""
    if not options:
        raise Unavailable("not_configured", f"The scope declares no {what}{consequence}.")
    if name not in options:
        raise NotFound(f"{what.replace(' ', '_')}_not_found", f"The scope's {what}s are: {', '.join(options)}.")
    return options[name]


def require_storable(given: dict[str, Any]) -> None:
    """Refuse a value that no database can store. Objects are kept whole, so unknown fields are checked too."""
    ahead: list[tuple[tuple[str, ...], Any]] = [((), given)]
    while ahead:
        path, value = ahead.pop()
        problem = ""
        if len(path) > MAX_DEPTH:
            problem = f"is nested more than {MAX_DEPTH} deep"
        elif isinstance(value, dict):
            ahead += [((*path, key), part) for key, item in value.items() for part in (key, item)]
        elif isinstance(value, list):
            ahead += [((*path, str(index)), item) for index, item in enumerate(value)]
        elif isinstance(value, str) and storable(value) != value:
            problem = "holds a NUL or half of a surrogate pair"
        elif isinstance(value, float) and not math.isfinite(value):
            problem = "is not a finite number"
        if problem:
            raise invalid(storable(".".join(part[:40] for part in path[:6])), problem)
