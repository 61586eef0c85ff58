"""The packages of the Python that a command runs, from the records on its Runner. No program is run to ask."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from apps.errors import Forbidden
from apps.ledger import evidence
from apps.runners.running import placement
from apps.runners.transport import connect

_PYTHON = re.compile(r"""(?:^|[\s'"(;&|])((?:[^\s'"();&|=$]*/)?python[0-9.]*)(?=$|[\s'";])""")
_SWITCHES = re.compile(
    r"\b(activate|(uv|poetry|pixi|conda|mamba) run|module load|(apptainer|singularity|docker) \w+)\b"
)


class Packages(NamedTuple):
    python: str | None = None
    sha256: str | None = None
    editable: Sequence[str] = ()
    note: str = ""


class Choice(NamedTuple):
    """How a command chooses its Python."""

    program: str
    path: str  # the command's own PATH, if it has one
    is_certain: bool


def choice_of(words: Sequence[str], env: Mapping[str, str]) -> Choice:
    text = " ".join(words)
    named = next((found[1] for word in words if (found := _PYTHON.search(word))), None)
    if named is None and "/bin/" in words[0] and " " not in words[0]:  # such as .venv/bin/torchrun
        named = f"{words[0].rpartition('/')[0]}/python3"
    if "/" not in (named or "") and re.search(r"\buv run\b|\.venv/bin/activate", text):
        return Choice(".venv/bin/python", "", is_certain=True)
    return Choice(named or "python3", env.get("PATH", ""), not _SWITCHES.search(text))


def of(choice: Choice, view: placement.Viewpoint, prefix: placement.Prefix) -> Packages:
    """`view` is the caller's, so that nobody learns what another Project has installed."""
    given = prefix.variables()["PATH"].split(":")
    folders = choice.path.split(":") if choice.path else given
    places = [choice.program] if "/" in choice.program else [f"{folder}/{choice.program}" for folder in folders]
    candidates = [
        placement.spell_out(view, place)
        for place in places[:100]
        if place.rpartition("/")[0] in given or _may_name(view, place)
    ]
    found = connect(view.runner).interpreter(candidates, view.folder)
    if not (found and found["packages"]):
        return Packages(note=f"No packages were recorded, since none were found for {choice.program[:200]}.")
    note = "" if choice.is_certain else f"The packages are those of {found['path']}. The command may choose others."
    return Packages(found["path"], evidence.store(evidence.canonical(found["packages"])), found["editable"], note)


def _may_name(view: placement.Viewpoint, program: str) -> bool:
    try:
        for path in (program.rpartition("/")[0] or "/", program):
            placement.locate(view.for_programs(), path)
    except Forbidden:
        return False
    return True
