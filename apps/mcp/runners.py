"""Tools for the Session's Runners: plain commands, files and environments."""

import time
from typing import Annotated, Literal

from pydantic import Field

from apps import patience
from apps.accounts.users import Caller
from apps.agents import scope
from apps.agents.access import place_for_work
from apps.agents.models import Task
from apps.documents import Arguments, Document, Line
from apps.errors import Invalid
from apps.experiments import commands
from apps.experiments.arguments import RunArguments
from apps.experiments.documents import CommandRecord
from apps.mcp.server import tools
from apps.mcp.sessions import InSession
from apps.projects import locations, selection, sync
from apps.projects.documents import SyncArguments, SyncRecord
from apps.projects.models import Session, Sync
from apps.runners import access, environments, revisions, transport
from apps.runners.arguments import NewEnvironment, PackageChange
from apps.runners.documents import GpuRecord, RevisionDetail
from apps.runners.models import LOCAL, Execution, Revision

OUTPUT_CHARACTERS = 4000


class Where(InSession):
    task_id: Line | None = Field(None, description="A Task that you started: paths then start in its directory.")

    def place(self, caller: Caller) -> tuple[Session, Task | None]:
        return place_for_work(caller, self.session, self.task_id)


class Run(RunArguments, Where):
    pass


class Move(SyncArguments, Where):
    pass


class WhichSync(Arguments):
    sync_id: Line


class WhichCommand(Arguments):
    command_id: Line


class Status(WhichCommand):
    characters: Annotated[int, Field(ge=0, le=32_000, description="Of the end of its output.")] = OUTPUT_CHARACTERS
    wait_seconds: Annotated[float, Field(ge=0, description="At most 20.")] = 0


class Manage(Where):
    action: Literal["show", "create", "install", "uninstall", "delete"]
    runner: Line
    name: Line
    packages: list[Line] = []
    manager: Literal["conda", "pip"] | None = None
    language: Literal["python", "r"] | None = Field(None, description="To create. By default, python.")
    version: Line | None = Field(None, description="To create: of Python or R.")


class RunnerEntry(Document):
    name: str
    id: str
    workspace: str
    cpus: int
    gpus: list[GpuRecord]
    environments: list[str]


class RunnerList(Document):
    runners: list[RunnerEntry]
    unavailable: list[str] = Field(description="Why others that the Session has selected cannot be used now.")


class CommandState(CommandRecord):
    message: str = ""


class SyncState(SyncRecord):
    message: str = ""


class EnvironmentState(Document):
    state: str
    revision: int | None = None
    packages: str = ""
    log: str = ""
    message: str = ""


@tools.offer(read_only=True)
def runner_list(caller: Caller, arguments: Where) -> RunnerList:
    """The machines on which this Session can run work now, each with its managed environments."""
    session, _ = arguments.place(caller)
    hosts = [host for host in selection.chosen(session) if access.may_use(caller, host)]
    names = {LOCAL: LOCAL} | {host.id: host.name for host in hosts if host.available}
    return RunnerList(
        runners=[_entry(session, runner, name) for runner, name in names.items()],
        unavailable=[transport.absence(host.id) for host in hosts if not host.available],
    )


@tools.offer()
def run_command(caller: Caller, arguments: Run) -> CommandState:
    """Run something short on a Runner, and wait up to 20 s. Nothing wakes you later: long work is an experiment."""
    session, task = arguments.place(caller)
    return _command(commands.run(caller, session, arguments.only(RunArguments), task))


@tools.offer(read_only=True)
def command_status(caller: Caller, arguments: Status) -> CommandState:
    """A command's state and log."""
    command = commands.wait_briefly(commands.get_command(caller, arguments.command_id), arguments.wait_seconds)
    return _command(command, arguments.characters)


@tools.offer()
def cancel_command(caller: Caller, arguments: WhichCommand) -> CommandState:
    """Stop a command."""
    return _command(commands.cancel(caller, arguments.command_id))


@tools.offer()
def push_files(caller: Caller, arguments: Move) -> SyncState:
    """Copy files to a remote Runner, where commands find them under the same relative paths."""
    return _move(caller, arguments, Sync.Direction.PUSH)


@tools.offer()
def pull_files(caller: Caller, arguments: Move) -> SyncState:
    """Copy files back from a remote Runner."""
    return _move(caller, arguments, Sync.Direction.PULL)


@tools.offer(read_only=True)
def sync_status(caller: Caller, arguments: WhichSync) -> SyncState:
    """Wait up to 20 s more for a push or pull that is still running."""
    return _moved(sync.get_sync(caller, arguments.sync_id))


@tools.offer()
def manage_environment(caller: Caller, arguments: Manage) -> EnvironmentState:
    """A Python or R environment on one Runner. Each change is a new revision. A call waits up to 20 s."""
    runner = selection.reach(caller, arguments.place(caller)[0], arguments.runner)
    given = arguments.model_dump(exclude_none=True)
    if arguments.action == "create":
        new = NewEnvironment.parse({name: given[name] for name in given.keys() & NewEnvironment.model_fields})
        return _built(environments.create(caller, runner, new))
    environment = access.get_environment(runner, arguments.name)
    if arguments.action == "show":
        return _built(environment.revisions.all()[0])
    if arguments.action == "delete":
        environments.delete(caller, environment)
        return EnvironmentState(state="deleted")
    if arguments.language or arguments.version:
        raise Invalid("invalid_arguments", "language and version are only for create.")
    change = PackageChange.parse({"packages": arguments.packages, "manager": arguments.manager})
    act = environments.install if arguments.action == "install" else environments.uninstall
    return _built(act(caller, environment, change))


def _entry(session: Session, runner: str, name: str) -> RunnerEntry:
    machine = transport.machine(runner)
    return RunnerEntry(
        name=name,
        id=runner,
        workspace=locations.root(session, runner),
        cpus=machine["cpus"],
        gpus=[GpuRecord.model_validate(gpu) for gpu in machine["gpus"]],
        environments=[environment.name for environment in access.environments_on(runner).exclude(current=None)[:50]],
    )


def _move(caller: Caller, arguments: Move, direction: str) -> SyncState:
    session, task = arguments.place(caller)
    given = arguments.only(SyncArguments)
    if task:
        given.paths = scope.to_copy(task, given.paths, reading=direction == Sync.Direction.PUSH)
    return _moved(sync.begin(caller, session, direction, given))


def _moved(begun: Sync) -> SyncState:
    state = SyncState.of(sync.outcome(begun))
    if state.state == Sync.State.RUNNING:
        state.message = "It goes on. Call sync_status to wait for it."
    return state


def _command(command: Execution, characters: int = OUTPUT_CHARACTERS) -> CommandState:
    state = CommandState.of(command, characters)
    if command.state in Execution.LIVE:
        state.message = "It goes on, and wakes nobody. Call command_status with wait_seconds, or cancel_command."
    return state


def _built(revision: Revision) -> EnvironmentState:
    detail = RevisionDetail.of(revisions.wait_briefly(revision, patience.deadline() - time.monotonic()))
    messages = {"building": "Call show to wait for it.", "failed": "The revision before it, if any, is still in use."}
    return EnvironmentState(
        state=detail.state,
        revision=detail.number,
        packages=" ".join(f"{package.name}={package.version}" for package in detail.packages)[:OUTPUT_CHARACTERS],
        log=detail.problem or ("" if detail.packages else detail.log[-600:]),
        message=messages.get(detail.state, ""),
    )
