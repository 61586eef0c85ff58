"""What an operator declares for a scope of any method. It is frozen with the files that it names."""

import difflib
import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, ValidationInfo

from apps.campaigns.rules import commands
from apps.errors import Invalid
from apps.runners.arguments import Memory
from apps.schemas import AnySpelling, Arguments, Line, PathText, Text, Variables, as_list

PLACEHOLDERS = ("python", "in", "out", "result", "seed", "payload")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def _declared(path: str, info: ValidationInfo) -> str:
    pure = PurePosixPath(path.replace("\\", "/"))
    if pure.is_absolute() or ".." in pure.parts or not pure.parts:
        raise ValueError(f"{path[:80]!r} must be a file or folder within the configuration's own folder")
    if isinstance(info.context, set):
        info.context.add(str(pure))
    return str(pure)


def _split(command: Any) -> Any:
    try:
        return commands.split(command, "command") if isinstance(command, str) else command
    except Invalid as refusal:
        raise ValueError(refusal.message.rstrip(".")) from None


def _check_placeholders(argv: list[str]) -> list[str]:
    """Refuse a misspelt placeholder now, before the scope's id is used up. Other braces belong to the command."""
    for name in _PLACEHOLDER.findall(" ".join(argv)):
        if name not in PLACEHOLDERS and (near := difflib.get_close_matches(name.lower(), PLACEHOLDERS, 1, 0.82)):
            raise ValueError(f"nothing fills in {{{name}}}; did you mean {{{near[0]}}}")
    return argv


Key = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
File = Annotated[PathText, AfterValidator(_declared)]
Files = Annotated[list[File], Field(max_length=200), BeforeValidator(as_list)]
Argv = Annotated[
    list[Text], Field(min_length=1, max_length=200), BeforeValidator(_split), AfterValidator(_check_placeholders)
]
SourceName = Annotated[Literal["arxiv", "europepmc", "openalex", "library"], AnySpelling]
Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]


def fill(argv: list[str], values: dict[str, str]) -> list[str]:
    """Replace the known placeholders in a command, and leave other braces as they are."""
    return [_PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word) for word in argv]


class Program(Arguments):
    """A command, and the files that it finds in its working directory."""

    command: Argv
    files: Files = []
    timeout_seconds: Seconds = 300


class Budget(Arguments):
    """Limits for the scope's whole life."""

    jobs: int = Field(200, ge=0, le=10_000)
    job_seconds: float = Field(86400, ge=0, le=1e9)
    writes: int = Field(10_000, ge=0, le=10**6)


class Placement(Arguments):
    """Where the scope's jobs run."""

    runner: Line = "local"
    environment: PathText | None = None
    python: PathText | None = None
    cpus: int = Field(0, ge=0, le=10**4)
    gpus: int = Field(0, ge=0, le=1000)
    memory: Memory | None = None
    env: Variables = {}


class Recollection(Arguments):
    text: Annotated[Text, StringConstraints(min_length=1, max_length=4000)]
    type: Annotated[Literal["SPM", "SKM"], AnySpelling] = "SKM"


class ScopeConfig(Arguments):
    objective: Annotated[Text, StringConstraints(max_length=4000)] = ""
    budget: Budget = Field(default_factory=Budget)
    jobs: Placement = Field(default_factory=Placement)

    def usual_environment(self) -> str | None:
        """The managed environment that its jobs get, if their Runner has it and `jobs` names no other."""
        return None

    def private_paths(self) -> list[str]:
        """The configured paths that no agent may read."""
        return []

    def private_settings(self) -> dict[str, Any]:
        """Settings that no agent may read, as pydantic's `exclude`. If there are any, sandboxes hide the whole file."""
        return {}

    @classmethod
    def read(cls, given: object) -> tuple[Self, list[str]]:
        """Validate a configuration, and collect the paths that it names."""
        paths = set[str]()
        cls.parse(given)
        return cls.model_validate(given, context=paths), sorted(paths)


class Remembering(ScopeConfig):
    """The settings of a method that has memory."""

    memory_space: Key = "default"
    memories: list[Recollection] = Field([], max_length=200)


class Reading(ScopeConfig):
    """The settings of a method that searches the literature."""

    literature: list[SourceName] = ["arxiv", "europepmc", "openalex", "library"]
    results_per_service: int = Field(8, ge=1, le=100)
