"""Experiments that a person submits with no Task. They go under a standing Task for that directory and Runner."""

from typing import TypeVar

from apps.accounts.users import Caller
from apps.agents import access
from apps.agents.arguments import StartArguments
from apps.agents.lifecycle import create
from apps.agents.models import Task
from apps.errors import Invalid
from apps.experiments.arguments import ByHand, FromAPerson, Options, RegisterArguments, RegisterByHand, SubmitArguments
from apps.experiments.lifecycle import submit
from apps.experiments.models import Experiment
from apps.ledger import evidence
from apps.projects import organise, selection
from apps.projects.storage import workspace
from apps.runners import transport

TITLE = "Experiments by hand"
Given = TypeVar("Given", bound=Options)


def submit_by_hand(caller: Caller, arguments: ByHand) -> Experiment:
    return submit.submit(caller, task_for(caller, arguments), _given(arguments, SubmitArguments))


def register_by_hand(caller: Caller, arguments: RegisterByHand) -> Experiment:
    return submit.register(caller, task_for(caller, arguments), _given(arguments, RegisterArguments))


def task_beside(caller: Caller, other: Task) -> Task:
    """The caller's standing Task for another Task's directory and Runner."""
    if other.standing and other.created_by_id == caller.user.pk and not other.has_ended:
        return other
    return _standing_task(caller, FromAPerson(session=other.session_id, directory=other.directory, runner=other.runner))


def _given(arguments: FromAPerson, kind: type[Given]) -> Given:
    return arguments.only(kind).model_copy(update={} if arguments.task_id else {"required_for_task": False})


def task_for(caller: Caller, arguments: FromAPerson) -> Task:
    if not arguments.task_id:
        return _standing_task(caller, arguments)
    task = access.own_task(caller, arguments.task_id)
    if arguments.runner and selection.choose(caller, task.session, arguments.runner) != task.runner:
        raise Invalid("other_runner", f"That Task's experiments run on {transport.name_of(task.runner)}.")
    return task


def _standing_task(caller: Caller, arguments: FromAPerson) -> Task:
    session = organise.session_for_work(caller, arguments.session)
    directory = str(workspace.resolve(caller, session, arguments.directory or "."))
    runner = selection.reach(caller, session, arguments.runner)
    alike = session.tasks.filter(standing=True, created_by=caller.user, directory=directory, runner=runner)
    if task := alike.exclude(state__in=Task.ENDED).first():
        return task
    # With this request id, two submissions at once make one Task.
    request_id = f"by hand {evidence.digest([directory, runner, alike.filter(state__in=Task.ENDED).count()])}"
    start = StartArguments(
        title=TITLE, session_id=session.id, directory=directory, runner=runner, request_id=request_id
    )
    return create.start_task(caller, start, standing=True)
