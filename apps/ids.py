"""Public ids: a prefix that says what the thing is, and 80 random bits."""

import functools
import secrets
from collections.abc import Callable

PERSONAL_PREFIX, AGENT_PREFIX = "sd_", "sda_"  # of tokens


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


def ids_with(prefix: str) -> Callable[[], str]:
    """The default of a primary key. Migrations import each by its name in `models.py`."""
    return functools.partial(new_id, prefix)
