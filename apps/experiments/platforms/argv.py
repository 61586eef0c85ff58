"""Parse another program's command line. Options are passed on in one spelling, so that it sees what we checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from apps.errors import Invalid

Option = tuple[str, str | None]  # its name, with the dashes, and its value


@dataclass
class Line:
    options: list[Option]
    words: list[str]

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def last(self, name: str) -> str | None:
        """An option's value. If the option is repeated, the last one counts."""
        return dict(self.options).get(name)

    def spelt_options(self) -> list[str]:
        spelt: list[str] = []
        for name, value in self.options:
            spelt += [name] if value is None else [f"{name}={value}"] if name.startswith("--") else [name, value]
        return spelt


def read(
    args: Sequence[str], long_name: Callable[[str], str], takes_value: Callable[[str], bool], *, mixed: bool
) -> Line:
    """Parse `args` into options and positional words. With `mixed`, options may follow the first word."""
    line, ahead = Line([], []), list(reversed(args))
    while ahead:
        word = ahead.pop()
        if word == "--":
            break
        if not word.startswith("-") or word == "-":
            line.words.append(word)
            if mixed:
                continue
            break
        if word.startswith("--"):
            name, equals, attached = word.partition("=")
            name, value = long_name(name), attached if equals else None
        else:
            name, value = long_name(word[:2]), word[2:] or None
            if value and not takes_value(name):  # several short flags in one word
                ahead.append(f"-{value}")
                value = None
        if value is None and takes_value(name):
            if not ahead:
                raise invalid(f"{name} needs a value, or is no option of this command.")
            value = ahead.pop()
        line.options.append((name, value))
    line.words += reversed(ahead)
    return line


def invalid(problem: str) -> Invalid:
    return Invalid("invalid_arguments", f"args: {problem}")
