"""Plain commands on a Runner. They are as durable as experiments, but belong to a Session, and wake nobody."""

import contextlib
import time
from datetime import timedelta
from pathlib import Path

from django.db.models import QuerySet
from django.utils import timezone

from apps import deadlines
from apps.accounts.users import Caller
from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.errors import Conflict, NotFound
from apps.experiments.accounting import policy
from apps.experiments.arguments import RunArguments
from apps.experiments.lifecycle import jobs
from apps.experiments.platforms import Printed
from apps.experiments.schemas import CommandRecord
from apps.ids import new_id
from apps.ledger import queue, requests, waiting
from apps.projects import access, organise, selection
from apps.projects.models import Role, Session
from apps.projects.storage import workspace
from apps.runners.daemon.processes.process import LOG_HALF
from apps.runners.daemon.wire import Job
from apps.runners.machines.health import Unreachable
from apps.runners.models import LOCAL, Execution
from apps.runners.running import executions, placement

TIME_LIMIT_SECONDS = 1800  # nobody is notified of a command, so it must not run for ever
MAX_LIVE = 100  # in one Session


def run(caller: Caller, session: Session, given: RunArguments, task: Task | None = None) -> Execution:
    """Start a command, and wait briefly for its end. With a Task, it runs within that Task's file scope."""
    organise.session_for_work(caller, session.id)
    subject = task.id if task else session.id
    request = (f"{subject}:commands", given.request_id, given.model_dump(exclude={"wait_seconds"}))
    receipt = requests.replay(*request)
    if receipt is None:
        runner = selection.reach(caller, session, given.runner or (task.runner if task else None))
        _require_room(session.id)
        if given.gpus:
            policy.require_room(session.project_id, wants_gpus=True)
        place = task or Task(session=session, project=session.project, directory=str(session.workspace), standing=True)
        directory = _directory(caller, session, task, given.directory)
        session.workspace.mkdir(parents=True, exist_ok=True)
        reach = jobs.reach(caller, place, runner, given.args, given.environment, directory)
        prefix = jobs.prefix_for(place, runner, given.environment)
        needs = placement.needs(runner, given.cpus, given.gpus, given.memory)
        job = jobs.compose(caller, place, given.args, prefix, needs, {}, reach, directory)
        job["time_limit"] = TIME_LIMIT_SECONDS

        def store() -> requests.Receipt:
            where = {"runner": runner, "owner": session.id, "stream": session.project_id, "subject": subject}
            command = executions.create(new_id("cmd"), job, revision=prefix.revision, by=caller, **where)
            return {"command": command.id}

        receipt = requests.once(*request, store)
    return wait_briefly(Execution.objects.get(pk=receipt["command"]), given.wait_seconds)


def run_for_platform(task: Task, command_id: str, job: Job, deadline: float) -> Printed:
    """Run a platform's slow command as a plain command on the server's machine, so that it can outlast the reply."""
    _require_room(task.session_id)
    job["time_limit"], job["slight"] = TIME_LIMIT_SECONDS, True
    where = {"runner": LOCAL, "owner": task.session_id, "stream": task.project_id, "subject": task.id}
    command = executions.create(command_id, job, revision=None, by=None, **where)
    record = CommandRecord.of(wait_briefly(command, deadline - time.monotonic()), LOG_HALF)
    output = "\n".join(filter(None, [record.output, record.problem]))
    still_running = command.id if command.state in Execution.LIVE else None
    return Printed(exit_code=record.exit_code, output=output, command_id=still_running)


def in_session(caller: Caller, session: Session) -> QuerySet[Execution]:
    commands = Execution.objects.filter(owner=session.id).order_by("-created_at")
    return commands.filter(subject=caller.bounds.task_id) if caller.bounds else commands


def get_command(caller: Caller, command_id: str, role: Role = Role.VIEWER) -> Execution:
    owner = Execution.objects.filter(pk=command_id).values("owner")
    session = access.visible_sessions(caller).filter(pk__in=owner).first()
    if session is None or (command := in_session(caller, session).filter(pk=command_id).first()) is None:
        raise NotFound("command_not_found", f"You have no command with the id {command_id!r}.")
    access.require(caller, session.project, role)
    return command


def wait_briefly(command: Execution, seconds: float) -> Execution:
    """Start the command if it is new, and wait for its end. If its machine is unreachable, return it as last seen."""
    deadline = deadlines.deadline(seconds)

    def has_ended() -> bool:
        executions.collect(command)  # so that it needs no supervisor
        return command.state not in Execution.LIVE

    with contextlib.suppress(Unreachable, OSError):
        if command.state == Execution.State.NEW:
            executions.start_or_end(command, min(seconds, 1))  # a quick one ends within this call to its Runner
        if command.state in Execution.LIVE:
            waiting.until(has_ended, deadline - time.monotonic(), [command.subject])
    return command


def cancel(caller: Caller, command_id: str) -> Execution:
    command = get_command(caller, command_id, Role.EDITOR)
    executions.cancel(caller, command)
    return wait_briefly(command, 1)


def scan() -> None:
    """Enqueue commands that were stored and never started, because their sender died or their machine went away."""
    stalled = Execution.objects.filter(state=Execution.State.NEW, created_at__lt=timezone.now() - timedelta(seconds=5))
    queue.enqueue_due("experiments.command", stalled.filter(id__startswith="cmd_"))


def _require_room(session_id: str) -> None:
    if Execution.objects.filter(owner=session_id, state__in=Execution.LIVE).count() >= MAX_LIVE:
        raise Conflict("too_many_commands", f"A Session may run {MAX_LIVE} commands at once. Submit experiments.")


def _directory(caller: Caller, session: Session, task: Task | None, named: str | None) -> Path:
    if task:
        return scope.resolve(task, named) if named else Path(task.directory)
    directory = workspace.resolve(caller, session, named or ".")
    if not directory.is_relative_to(session.workspace):
        scope.refuse_private(directory)
    return directory
