"""The four ways for an agent to end its Task. Each passes the gate first, in the transaction that ends the Task."""

import contextlib
from collections.abc import Iterator

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from apps.accounts.users import Caller
from apps.agents.arguments import CompleteArguments, Echoing, FinishArguments, RouteArguments, TaskArguments
from apps.agents.lifecycle import create, gate, scheduler, state
from apps.agents.models import Awaited, Closure, Task, Turn
from apps.agents.schemas import Finished
from apps.agents.waking import receipts
from apps.errors import Conflict, Invalid
from apps.ledger import events
from apps.projects import access
from apps.projects.models import Project, Role

MAX_HANDOVERS = 20  # or two agents could pass work back and forth for ever, each within its limits
GATE_REFUSALS = ("results_outstanding", "work_unfinished", "task_blocked", "tasks_unfinished")
MAX_RECORDED = 5  # of the results that a refusal names


def finish(caller: Caller, task: Task, arguments: FinishArguments) -> Finished:
    outcome = Task.State.FAILED if arguments.failed else Task.State.COMPLETED
    if (task.state, task.summary) != (outcome, arguments.summary):  # else it is the same call, sent again
        with _through_gate(caller, task, arguments):
            scheduler.end(task, outcome, arguments.summary, caller)
    return _finished(task)


def route(caller: Caller, task: Task, arguments: RouteArguments) -> Finished:
    with _through_gate(caller, task, arguments):
        work = TaskArguments(
            prompt=arguments.instructions,
            agent=arguments.agent,
            group=task.group or None,
            runner=task.runner,
            depends_on=[task.id],
            parent=task.parent_id,
            max_turns=task.max_turns,
            max_tokens=task.max_tokens,
        )
        successor = create.create_task(caller, task.session, work, after=task)
        with state.changing(successor):
            successor.handovers = task.handovers + 1
            if successor.handovers % MAX_HANDOVERS == 0:
                message = f"This work has been handed on {successor.handovers} times. Resume it to let that go on."
                state.ask_for_person(successor, "many_handovers", message)
        scheduler.end(task, Task.State.COMPLETED, f"Handed over to {successor.profile}, as {successor.id}.", caller)
    return _finished(task, successor.id)


def complete_group(caller: Caller, task: Task, arguments: CompleteArguments) -> Finished:
    if not task.group:
        raise Invalid("no_group", "This Task is in no group. Call finish_task.")
    return _close(caller, task, arguments, task.group)


def complete_project(caller: Caller, task: Task, arguments: CompleteArguments) -> Finished:
    return _close(caller, task, arguments, "")


@transaction.atomic
def reopen(caller: Caller, project: Project, group: str) -> None:
    access.require(caller, project, Role.EDITOR)
    if not project.closures.filter(group=group).delete()[0]:
        raise Conflict("not_closed", "It is open already.")
    events.append(project.id, project.id, "tasks.reopened", caller, group=group)


def _close(caller: Caller, task: Task, arguments: CompleteArguments, group: str) -> Finished:
    with _through_gate(caller, task, arguments):
        rest = task.project.tasks.exclude(state__in=Task.ENDED).exclude(pk=task.pk)
        at_work = Awaited.objects.filter(task=OuterRef("pk"), finished_at=None)
        rest = rest.filter(Q(standing=False) | Exists(at_work))  # a Task for experiments by hand never ends
        if ids := list((rest.filter(group=group) if group else rest).values_list("id", flat=True)[: gate.MAX_NAMED]):
            message = f"These Tasks have not ended: {', '.join(ids)}. Call finish_task to end only your own."
            raise Conflict("tasks_unfinished", message, ids=ids)
        Closure.objects.create(project=task.project, group=group, task=task)
        events.append(task.project_id, task.project_id, "tasks.closed", caller, group=group)
        scheduler.end(task, Task.State.COMPLETED, arguments.summary, caller)
    return _finished(task)


@contextlib.contextmanager
def _through_gate(caller: Caller, task: Task, arguments: Echoing) -> Iterator[None]:
    access.require(caller, task.project, Role.EDITOR)
    gate.let_proof_arrive(task, caller.turn_id)
    with _recording_refusal(caller, task), state.changing(task):
        state.require_open(task)
        if caller.turn_id and not task.turns.filter(pk=caller.turn_id, state=Turn.State.RUNNING).exists():
            raise Conflict("turn_ended", "The turn that made this call has ended.")
        if unmet := task.depends_on.exclude(state=Task.State.COMPLETED).first():
            raise Conflict("task_blocked", f"It depends on {unmet.id}, which is {unmet.state}.")
        receipts.take_echoes(task, caller.turn_id, arguments.markers)
        gate.check(task)
        yield


@contextlib.contextmanager
def _recording_refusal(caller: Caller, task: Task) -> Iterator[None]:
    """Put a refusal of the gate's in the timeline, after its transaction has been rolled back."""
    try:
        yield
    except Conflict as refusal:
        if refusal.code in GATE_REFUSALS:
            with transaction.atomic():
                outstanding = refusal.details.get("outstanding", [])[:MAX_RECORDED]
                facts = {"code": refusal.code, "count": refusal.details.get("count"), "outstanding": outstanding}
                state.record(task, "task.finish_refused", caller, **facts)
        raise


def _finished(task: Task, successor: str | None = None) -> Finished:
    return Finished(
        task_id=task.id,
        task_completed=task.state == Task.State.COMPLETED,
        state=task.state,
        successor=successor,
        message=f"The Task is {task.state}. End your turn.",
    )
