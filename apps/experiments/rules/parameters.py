"""Put parameters and inputs into a command and its variables."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from apps.errors import Invalid

_PLACEHOLDER = re.compile(r"(?<!\$)\{(param|input):([^{}]{1,200})\}")
_NAME = re.compile(r"[A-Za-z_][\w.-]+")


class Command(NamedTuple):
    args: Sequence[str]
    env: Mapping[str, str]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def fill(text: str, params: Mapping[str, Any], inputs: Mapping[str, str] = {}) -> str:
    """Replace each {param:NAME} and {input:NAME}."""

    def value(found: re.Match[str]) -> str:
        given = params if found[1] == "param" else inputs
        if found[2] not in given and not _NAME.fullmatch(found[2]):  # such as Python's f"{param:.2f}"
            return found[0]
        if found[2] not in given:
            names = ", ".join(given)[:300] or "none"
            raise Invalid("invalid_arguments", f"{found[0]} names no {found[1]} of this experiment. It has: {names}.")
        return as_text(given[found[2]])

    return _PLACEHOLDER.sub(value, text)


def change(command: Command, name: str, old: Mapping[str, Any], new: Any) -> Command:
    """Give a recorded command another value of a parameter. Refuses, rather than run it with the old one."""
    if any(f"{{param:{name}}}" in text for text in (*command.args, *command.env.values())):
        return command
    if name in old and as_text(old[name]) == as_text(new):
        return command
    text = as_text(new)
    variables = {key: text for key in command.env if key.lower() == re.sub(r"\W", "_", name.lower())}
    args = _by_name(command.args, name, text)
    if args is None and not variables and name in old:
        args = _by_value(command.args, old[name], text)
    if args is None and not variables:
        raise Invalid(
            "param_not_in_command",
            f"It is not clear where the command takes {name}: it has no {{param:{name}}}, --{name} VALUE or "
            f"{name}=VALUE, and no single word with the old value. Submit a new experiment with {{param:{name}}}.",
        )
    return Command(args or command.args, {**command.env, **variables})


def _by_name(args: Sequence[str], name: str, text: str) -> list[str] | None:
    spelt = "[-_]".join(map(re.escape, re.split("[-_]", name)))
    flag, assignment = re.compile(rf"--?{spelt}"), re.compile(rf"((?:--?|\+{{0,2}}){spelt}=).*", re.DOTALL)
    in_script = re.compile(rf"""((?<!\S)(?:--{spelt}[ =]|{spelt}=))(?!--)("[^"]*"|'[^']*'|[^\s;&|<>()'"]+)""")
    changed, count = list(args), 0
    for index, word in enumerate(args):
        is_script = index and args[index - 1] in ("-c", "-lc", "--wrap")
        if index and flag.fullmatch(args[index - 1]) and not (word.startswith("--") or is_script):
            changed[index], count = text, count + 1
        elif (is_script and _is_shell(args, index)) or word.startswith("--wrap="):
            changed[index], found = in_script.subn(lambda match: match[1] + shlex.quote(text), word)
            count += found
        elif not is_script and (assigned := assignment.fullmatch(word)):
            changed[index], count = assigned[1] + text, count + 1
    return changed if count else None


def _is_shell(args: Sequence[str], index: int) -> bool:
    return args[index - 1] == "--wrap" or (index > 1 and args[index - 2].endswith("sh"))


def _by_value(args: Sequence[str], old: Any, text: str) -> list[str] | None:
    places = [index for index, word in enumerate(args) if index and _means(word, old)]
    return [*args[: places[0]], text, *args[places[0] + 1 :]] if len(places) == 1 else None


def _means(word: str, value: Any) -> bool:
    try:
        return word == as_text(value) or (type(value) in (int, float) and float(word) == value)
    except ValueError:
        return False
