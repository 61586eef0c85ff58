"""A parameter's value as a person types it."""

import json
import re
from typing import Any

_PLAIN = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9]|\.0)?([eE]-[0-9]{1,2})?")


def value_of(text: str) -> Any:
    """0.01, 1e-3 and true are what they look like. 3.10, 007 and 12e34 would lose their spelling, so they stay text."""
    return json.loads(text) if _PLAIN.fullmatch(text) else text
