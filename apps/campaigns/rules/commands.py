"""Split commands and fill in their placeholders. Splitting comes first, so a value is never more than one argument."""

import re
import shlex
from collections.abc import Mapping

from apps.errors import Invalid

_PLACEHOLDER = re.compile(
    r"\{(python|protocol|candidate|baseline|result|seed|holdout|answers|outputs|port|input:[\w.-]+)\}"
)
_SHELL_OPERATORS = {"|", "||", "&&", ">", ">>", "2>", "2>&1"}


def split(command: str | list[str], what: str) -> list[str]:
    try:
        argv = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise Invalid("invalid_command", f"The {what} cannot be split into arguments: {error}.") from error
    if not argv or not argv[0]:
        raise Invalid("invalid_command", f"The {what} is empty.")
    if isinstance(command, str) and (operators := _SHELL_OPERATORS.intersection(argv, command.split())):
        raise Invalid(
            "invalid_command",
            f"The {what} holds {min(operators)}, but no shell runs it. Put the pipeline in a script of the protocol.",
        )
    return argv


def as_name(argv: list[str]) -> str:
    """A default name for a comparison, from its command."""
    return " ".join(argv)[-80:].strip() or "Comparison"


def placeholders(argv: list[str]) -> set[str]:
    return {name for argument in argv for name in _PLACEHOLDER.findall(argument)}


def fill(argv: list[str], values: Mapping[str, str]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda match: values[match[1]], argument) for argument in argv]
