"""The plug-in interface for platforms. docs/experiments.md describes it; these names are public."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from apps.errors import Invalid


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

    args: Sequence[str]
    name: str  # the caller's, or else the experiment's id
    cpus: float | None
    gpus: float | None
    environment: str = ""


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What tells one resource from every other, and its size."""

    account: str
    kind: str
    workspace: str
    name: str
    native_id: str = ""
    cpus: float | None = None
    gpus: float | None = None
    environment: str = ""  # in the platform's own terms, and exact, so that it means the same when it is created


@dataclass(frozen=True, kw_only=True)
class Handle(Identity):
    """A resource that the server has stored."""

    id: str
    run_id: str
    args: Sequence[str]
    place: Place
    unwanted: bool = False  # it was cancelled or abandoned before its submission was confirmed


@dataclass(frozen=True, kw_only=True)
class Observation:
    status: str  # queued, running, succeeded, failed or cancelled. Any other word is unknown.
    answer: str  # the platform's own words, which are kept as evidence
    native_id: str = ""
    exit_code: int | None = None
    detail: str = ""
    lost: bool = False  # its fate will never be known, so its Task is told at once
    started_at: datetime | None = None
    ended_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Printed:
    exit_code: int
    output: str


class Rejected(Exception):
    """The platform certainly created nothing."""


class Platform(ABC):
    """Every call must end within `timeout_seconds`. None is made inside a transaction."""

    guides: Path  # a folder of Markdown files, with a SKILL.md
    timeout_seconds: float = 20
    batch_size = 500

    @abstractmethod
    def plan(self, place: Place, order: Order) -> Identity:
        """What a submission would create. It changes nothing, and raises a Refusal for bad arguments."""

    @abstractmethod
    def create(self, resource: Handle) -> Observation:
        """Called at most once. Any exception but Rejected means that the outcome is not known."""

    @abstractmethod
    def reconcile(self, resource: Handle) -> Observation | None:
        """Look by name for what an uncertain `create` may have made."""

    @abstractmethod
    def query(self, resources: Sequence[Handle]) -> Mapping[str, Observation]:
        """All are of one account. The answer is by `id`; one that is left out counts as a failed query."""

    @abstractmethod
    def cancel(self, resource: Handle) -> None:
        """May be repeated. A later query confirms it."""

    @abstractmethod
    def find(self, place: Place, kind: str, name: str, workspace: str) -> Identity:
        """Confirm that a resource exists, and that this Task may watch it. Raises a Refusal."""

    def log_tail(self, resource: Handle, size: int) -> str:
        return ""

    def as_submission(self, args: Sequence[str]) -> Sequence[str] | None:
        """If this command would create a resource, the `args` with which to submit it."""
        return None

    def command(self, place: Place, args: Sequence[str]) -> Printed:
        raise Invalid("command_not_allowed", "This platform has no commands.")
