"""Split commands and fill in their placeholders. Splitting comes first, so a value is never more than one argument."""

import itertools
import re
import shlex
from collections.abc import Mapping

from apps.errors import Invalid

_PLACEHOLDER = re.compile(
    r"\{(python|protocol|candidate|baseline|result|seed|holdout|answers|outputs|port|input:[\w.-]+)\}"
)
_SHELL_OPERATORS = {"|", "||", "&&", ">", ">>", "2>", "2>&1"}


def split(command: str | list[str], what: str) -> list[str]:
    return _checked(_words(command, what), command, what, _SHELL_OPERATORS)


def split_chain(command: str | list[str], what: str) -> list[list[str]]:
    """The commands of `a && b`."""
    words = _checked(_words(command, what), command, what, _SHELL_OPERATORS - {"&&"})
    if not isinstance(command, str) or "&&" not in command.split():
        return [words]
    return [list(argv) for is_operator, argv in itertools.groupby(words, "&&".__eq__) if not is_operator] or [words]


def in_turn(chain: list[list[str]]) -> list[str]:
    """One command that runs each until one fails. The shell gets their words as arguments, and so never parses them."""
    if len(chain) == 1:
        return chain[0]
    numbers = itertools.count(1)
    script = " && ".join(" ".join(f'"${{{next(numbers)}}}"' for _ in argv) for argv in chain)
    return ["sh", "-c", script, "sh", *itertools.chain(*chain)]


def _words(command: str | list[str], what: str) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise Invalid("invalid_command", f"The {what} cannot be split into arguments: {error}.") from error


def _checked(argv: list[str], command: str | list[str], what: str, refused: set[str]) -> list[str]:
    if not argv or not argv[0]:
        raise Invalid("invalid_command", f"The {what} is empty.")
    if isinstance(command, str) and (operators := refused.intersection(argv, command.split())):
        message = f"The {what} holds {min(operators)}, but no shell runs it. Put it in a script, or use sh -c '...'."
        raise Invalid("invalid_command", message)
    return argv


def as_name(argv: list[str]) -> str:
    """A default name for a comparison, from its command."""
    return " ".join(argv)[-80:].strip() or "Comparison"


def placeholders(argv: list[str]) -> set[str]:
    return {name for argument in argv for name in _PLACEHOLDER.findall(argument)}


def fill(argv: list[str], values: Mapping[str, str]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda match: values[match[1]], argument) for argument in argv]
