"""The plug-in interface for platforms. docs/platforms.md describes it; these names are public."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from apps.errors import Invalid
from apps.schemas import Arguments, PathText

FINAL = ("succeeded", "failed", "cancelled")  # the statuses of a resource that has ended


def _absolute(path: str) -> str:
    if not path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise ValueError("give a whole path, which starts with / and has no '..'")
    return str(PurePosixPath(path))


FullPath = Annotated[PathText, AfterValidator(_absolute)]


class Settings(Arguments):
    """What staff may set. A subclass adds fields with defaults, from which come the form, the flags and REST."""

    guides: FullPath | None = Field(None, description="A folder of Markdown files for agents, besides those that ship.")


class SharedAccountSettings(Settings):
    """For a platform whose jobs all run as one account. It is for staff, unless it is restricted to named users."""

    outside_sandbox: bool = Field(
        False, description="Let all users submit, though a job has no sandbox and can read all that its account can."
    )


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a Task works."""

    project_id: str
    task_id: str
    directory: str
    runner: str
    check_path: Callable[[str], Path]  # refuses a local path that is outside the Task's file scope


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a submission asks for."""

    id: str  # the experiment's, which serves as a name where the caller gave none
    args: Sequence[str]
    name: str | None
    cpus: float | None
    gpus: float | None
    memory: int | None = None  # bytes
    environment: str = ""
    env: Mapping[str, str] = field(default_factory=dict)  # only if the platform `runs_in_directory`, as are the next
    folder: str = ""  # below the Task's directory, in which a rerun is to run
    original_memo: Mapping[str, str] = field(default_factory=dict)  # of the resource that a rerun repeats


@dataclass(frozen=True, kw_only=True)
class Elements:
    """The elements of a job array that are in the same state."""

    indices: str  # such as 0-5,7
    count: int
    status: str
    state: str  # the platform's word
    exit_code: int | None = None
    seconds: float = 0  # that they have run in all, if they have ended
    since: float | None = None  # if they are running: the mean of their starts, as a Unix time


@dataclass(frozen=True, kw_only=True)
class Identity:
    """The fields that identify a resource, and its size. An array's size is that of one element."""

    account: str
    kind: str
    workspace: str
    name: str
    native_id: str = ""
    cpus: float | None = None
    gpus: float | None = None
    memory: int | None = None
    environment: str = ""  # in the platform's own terms, and exact, so that it means the same when it is created
    elements: Sequence[Elements] = ()
    memo: Mapping[str, str] = field(default_factory=dict)  # the platform's own notes, which come back in each Handle
    alive: bool = False  # from `find`: it has not ended, even if an earlier one of its name has


@dataclass(frozen=True, kw_only=True)
class Handle(Identity):
    """A resource that the server has stored, with what was last observed of it."""

    id: str
    run_id: str
    place: Place
    status: str
    state: str
    args: Sequence[str] = ()  # only for `create` and `reconcile`
    env: Mapping[str, str] = field(default_factory=dict)  # likewise
    folder: str = ""  # below the Task's directory, in which it runs
    unwanted: bool = False  # it was cancelled or abandoned before its submission was confirmed


@dataclass(frozen=True, kw_only=True)
class Observation:
    status: str  # queued, running, succeeded, failed or cancelled. Any other word is unknown.
    answer: str  # the platform's own words, which are kept as evidence
    state: str = ""  # the platform's word for the status
    native_id: str = ""
    exit_code: int | None = None
    detail: str = ""
    lost: bool = False  # its fate will never be known, so its Task is told at once
    started_at: datetime | None = None
    ended_at: datetime | None = None
    cpus: float | None = None
    gpus: float | None = None
    elements: Sequence[Elements] = ()
    memo: Mapping[str, str] = field(default_factory=dict)  # added to the resource's own


@dataclass(frozen=True, kw_only=True)
class Printed:
    exit_code: int | None
    output: str
    command_id: str | None = None  # of a plain command that is still running


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A small job or service with which `Acceptance` tests a platform."""

    args: Sequence[str]
    # For a service, whose running is no result: the commands that connect to it, and run a shell script on it.
    connect: Sequence[str] = ()
    execute: Callable[[str], Sequence[str]] | None = None


class Rejected(Exception):
    """The platform certainly created nothing."""


class Missing(Exception):
    """The platform answered, and knows nothing of the resource. That is no result."""


class Platform(ABC):
    """The base class of platforms. Every call must end within `timeout_seconds`. None is made in a transaction."""

    guides: Path  # a folder of Markdown files, with a SKILL.md
    summary = ""
    settings_class: ClassVar[type[Settings]] = Settings
    timeout_seconds: float = 20
    batch_size = 500
    on_runners = False  # each Runner has a connection of its own to check
    unique_names = False  # it makes names or ids of its own, so two Projects may ask for the same name
    sandboxed = False  # its jobs are Executions in our own sandbox
    # Its jobs run in the Task's directory on its Runner, take `env` and `folder`, and mark their start and end in their
    # `curve_folders`. They then have provenance and artifacts.
    runs_in_directory = False
    provenance_note = ""  # what that provenance lacks
    cheap_logs = True  # else a log is read only on request, and for a few endings in each poll
    follow_seconds: float | None = None  # between reads of a running job's files. With None, it has no curves

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def plan(self, place: Place, order: Order) -> Identity:
        """What a submission would create. It is quick, creates nothing, and raises a Refusal for bad arguments."""

    @abstractmethod
    def create(self, resource: Handle) -> Observation:
        """Create the resource. Called at most once. Any exception but Rejected means that the outcome is unknown."""

    @abstractmethod
    def reconcile(self, resource: Handle) -> Observation | None:
        """Look by name for what an uncertain `create` may have made."""

    @abstractmethod
    def query(self, resources: Sequence[Handle]) -> Mapping[str, Observation | Exception]:
        """Observe resources of one account, by `id`. An exception as a value fails only that resource's query."""

    @abstractmethod
    def cancel(self, resource: Handle) -> None:
        """Ask the platform to stop the resource. It may be called again, and a later query confirms it."""

    @abstractmethod
    def find(self, place: Place, kind: str, name: str, workspace: str) -> Identity:
        """Confirm that a resource exists, and that this Task may watch it. Raises a Refusal."""

    def lacks(self) -> str:
        """What has to be set up before the platform can be used, or an empty string. It makes no remote call."""
        return ""

    def check(self, runner: str) -> str:
        """Reach the platform, and say what answered. Raises if it cannot."""
        raise Invalid("no_check", "This platform has no check of its connection.")

    def script_of(self, resource: Identity) -> str:
        """With `runs_in_directory`: the text of a script that it is to run, which may name its interpreter."""
        return ""

    def log_tail(self, resource: Handle, size: int) -> str:
        return ""

    def curve_folders(self, resources: Sequence[Handle]) -> list[str]:
        """With `follow_seconds`: for each, the folder on its Task's Runner that holds its `.jsonl` files of points."""
        raise NotImplementedError

    def log_files(self, resource: Handle) -> list[str]:
        """With `follow_seconds`: the files on its Task's Runner that its output goes to."""
        return []

    def activity_files(self, resource: Handle) -> list[str]:
        """Other files there that change whenever it prints, if a progress bar does not reach its `log_files`."""
        return []

    def as_submission(self, args: Sequence[str]) -> Sequence[str] | None:
        """If this command would create a resource, the `args` with which to submit it."""
        return None

    def command(self, place: Place, args: Sequence[str]) -> Printed:
        raise Invalid("command_not_allowed", "This platform has no commands.")

    def trial(self, name: str, script: str, options: Sequence[str]) -> Trial:
        """A job that runs this shell script, or a service. `options` are the operator's, such as a partition."""
        raise Invalid("no_acceptance", "This platform has no acceptance.")
