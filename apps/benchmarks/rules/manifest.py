"""What a pack's task.json may say."""

from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints
from pydantic.alias_generators import to_snake

from apps.campaigns.arguments import Conditions
from apps.schemas import Arguments, Line, PathText, Text

# A pack runs on any server, so where things are is for whoever starts it to say.
PLACES = frozenset(
    {
        "answers",
        "config",
        "directory",
        "environment",
        "holdout",
        "include",
        "input",
        "instructions",
        "protocol",
        "python",
        "repo",
        "request_id",
        "runner",
        "session",
    }
)


def _whole_number_as_text(value: Any) -> Any:
    """Accept an integer as a version. A float is refused, since JSON reads 1.10 as 1.1."""
    return str(value) if type(value) is int else value


def _within_baseline(path: str) -> str:
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts:
        raise ValueError(f"{path[:80]!r} must be a path within baseline/, with no '..' in it")
    return str(pure)


def _portable(defaults: dict[str, Any]) -> dict[str, Any]:
    """Refuse defaults that belong to one server or one run. Keys become snake_case, to compare their spellings."""
    plain: dict[str, Any] = {}
    for given, value in defaults.items():
        key = to_snake(given)
        if key in PLACES or key in Conditions.model_fields:
            raise ValueError(f"{given} is set when a campaign starts, and not by a pack; remove it")
        if key in plain:
            raise ValueError(f"{key} is given twice")
        plain[key] = value
    return plain


Module = Annotated[str, StringConstraints(max_length=200, pattern=r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$")]


class Requires(Arguments, frozen=True):
    python_modules: list[Module] = Field([], max_length=100)
    programs: list[Line] = Field([], max_length=100)
    cpus: int = Field(1, ge=1, le=10**6)
    memory_mib: int = Field(0, ge=0, le=10**9)
    gpus: int = Field(0, ge=0, le=1000)


class Manifest(Arguments):
    id: Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
    version: Annotated[Line, BeforeValidator(_whole_number_as_text)]
    title: Line
    summary: Annotated[Text, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    candidate_files: list[Annotated[PathText, AfterValidator(_within_baseline)]] = Field(min_length=1, max_length=1000)
    requires: Requires = Field(default_factory=Requires)
    defaults: Annotated[dict[Line, Any], AfterValidator(_portable)] = {}
