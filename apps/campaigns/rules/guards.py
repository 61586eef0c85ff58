"""Read a guard as people write it: `peak_memory:+10%`, `cpu_seconds:+0.5s`, `accuracy:-0.01`."""

import re

import pydantic

from apps.campaigns.rules.plan import BUILT_IN_UNITS, Guard
from apps.campaigns.rules.units import SECONDS_IN

_LIMIT = re.compile(r"([-+]?)\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(%|[^\W\d]*)", re.IGNORECASE)


def parse(text: str) -> Guard:
    """Parse KEY:LIMIT. Raises ValueError."""
    key, _, limit = (part.strip() for part in text.rpartition(":"))  # the name of a workload may have colons too
    found = _LIMIT.fullmatch(limit.replace("−", "-").replace("–", "-"))
    if not key or not found:
        raise ValueError(f"{text!r} must be KEY:LIMIT, such as peak_memory:+10% or accuracy:-0.01")
    sign, number, unit = found.groups()
    if (built_in := key.lower().replace("-", "_")) in BUILT_IN_UNITS:
        key = built_in
        if sign == "-":
            raise ValueError(f"a guard on {key} says how far it may rise, so write {key}:+{number}{unit}")
    elif not sign:
        raise ValueError(f"{text!r} needs a sign: +{limit} lets {key} rise that far, and -{limit} lets it fall")
    size = float(number) * _size_of(unit, key, float(number))
    return Guard(key=key, limit=-size if sign == "-" else size, upper=sign != "-", percent=unit == "%")


def _size_of(unit: str, key: str, number: float) -> float:
    own = BUILT_IN_UNITS.get(key)
    if own == "bytes" and unit != "%" and number:
        try:
            return float(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(f"1{unit or 'none'}"))
        except pydantic.ValidationError:
            raise ValueError(f"give the limit on {key} in %, or in a unit such as MB or GiB") from None
    if own == "s" and unit.casefold() in SECONDS_IN:
        return SECONDS_IN[unit.casefold()]
    if unit not in ("", "%") and number:
        raise ValueError(f"give the limit on {key} in %, or as a plain number in its own unit, and not in {unit}")
    return 1
