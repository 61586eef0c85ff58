"""What is stored with an experiment about how it was made. Long parts are evidence, named by their hashes."""

from typing import Any, Literal

from pydantic import Field

from apps.schemas import ARTIFACT, Document

MAX_NAMED = 10  # paths in a sentence


class Code(Document):
    snapshot: str | None = Field(None, description="The hash of its files' manifest. Null if none was taken.")
    files: int = 0
    bytes: int = 0
    commit: str | None = None
    diff: str | None = Field(None, description="The hash of the uncommitted diff. Null if there is none.")
    notes: list[str] = Field([], description="What was not recorded, and why.")


class RunMachine(Document):
    name: str
    system: str
    architecture: str
    cpus: int
    memory_bytes: int
    gpus: list[str]


class RunInput(Document):
    declared: str
    source: str = Field(description="What was declared, with parameters filled in.")
    path: str = Field(description="On the Runner.")
    sha256: str
    of: Literal["contents", "listing"] = Field(description="A large input is known by its names, sizes and times.")
    files: int
    bytes: int

    @property
    def run(self) -> str:
        """The experiment whose artifact it is, if any."""
        return self.source.removeprefix(ARTIFACT).partition("/")[0] if self.source.startswith(ARTIFACT) else ""


class Provenance(Code):
    python: str | None = Field(None, description="The interpreter whose packages are listed.")
    package_list: str | None = Field(None, description="The hash of that list.")
    machine: RunMachine
    env: dict[str, str] = Field({}, description="Without the values of secrets.")
    inputs: dict[str, RunInput] = {}
    outputs: list[str] = []
    changed_before_start: list[str] | None = Field(
        None, description="Files of the snapshot that the job found changed. Null until that has been checked."
    )
    rerun_of: str | None = None


class Recipe(Provenance):
    """With what only a rerun needs."""

    args: list[str] | None = None  # before anything was filled in, if they then differed
    sealed_env: str = ""  # likewise, and with the secrets
    completion_file: str | None = None  # from the folder in which it ran
    sizes: dict[str, Any] = {}  # the CPUs, GPUs and memory that it asked for
    folders: list[str] = []  # at the top of the directory
    editable: list[str] = []  # the folders in it from which the interpreter imports
    watched: list[str] = []  # files that the command names
    code_notes: int = 0  # how many of the first notes are about the snapshot, and so hold for a rerun too
    recorded_at: float  # when the snapshot was taken
    directory: str  # on the Runner, in which it was taken


def listed(paths: list[str]) -> str:
    more = f" and {len(paths) - MAX_NAMED:,} more" if len(paths) > MAX_NAMED else ""
    return ", ".join(path[:120] for path in sorted(paths)[:MAX_NAMED]) + more
