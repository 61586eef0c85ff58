"""Read the name and description in a SKILL.md, by which an agent decides whether to read the rest."""

import re
from pathlib import PurePosixPath
from typing import TypedDict

NAME_CHARACTERS, DESCRIPTION_CHARACTERS = 64, 1024


class Skill(TypedDict):
    name: str
    description: str
    folder: str


def describe(folder: str, text: str) -> Skill:
    """Read the front matter. It is often not valid YAML, so no YAML parser is used."""
    first, *lines = [line.rstrip() for line in text.splitlines()] or [""]
    front = lines[: lines.index("---")] if first == "---" and "---" in lines else []
    name = _value(front, "name") or PurePosixPath(folder).name
    description = _value(front, "description")
    return Skill(name=name[:NAME_CHARACTERS], description=description[:DESCRIPTION_CHARACTERS], folder=folder)


def _value(front: list[str], key: str) -> str:
    """A key's value, whether plain, quoted or a block, with the indented lines that follow it."""
    found = re.search(rf"^{key}:(?: +[>|][+-]?$)?(.*(?:\n(?:[ \t].*|$))*)", "\n".join(front), re.MULTILINE)
    value = " ".join(found[1].replace("\0", " ").split()) if found else ""
    return value[1:-1] if value[:1] in "\"'" and value[:1] == value[-1:] else value
