"""Did both sides of a pair compute the same thing?"""

import json
from typing import Any


def difference(baseline: Any, candidate: Any, path: str, rtol: float, atol: float) -> str:
    """The first place at which two JSON values disagree, or nothing."""
    ahead = [(path, baseline, candidate)]
    while ahead:
        path, wanted, got = ahead.pop()
        if isinstance(wanted, dict) and isinstance(got, dict) and wanted.keys() == got.keys():
            ahead += [(f"{path}.{key}"[:200], wanted[key], got[key]) for key in reversed(wanted)]
        elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
            ahead += [(f"{path}[{i}]"[:200], wanted[i], got[i]) for i in reversed(range(len(got)))]
        elif not _agree(wanted, got, rtol, atol):
            return f"{path} is {_shown(got)}, and the other side's is {_shown(wanted)}"
    return ""


def _agree(wanted: Any, got: Any, rtol: float, atol: float) -> bool:
    if {type(wanted), type(got)} <= {int, float} and max(abs(wanted), abs(got)) < 1e308:
        return bool(abs(got - wanted) <= atol + rtol * abs(wanted))
    return type(wanted) is type(got) and not isinstance(got, dict | list) and bool(wanted == got)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return f"an object with the fields {', '.join(value)[:100]}"
    return f"a list of {len(value)}" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)[:100]
