from django.conf import settings
from pydantic import Field

from apps.accounts.users import Caller
from apps.agents import access, awaiting, create, finish, results, status
from apps.agents.arguments import (
    CompleteArguments,
    DeferArguments,
    FinishArguments,
    RouteArguments,
    StartArguments,
    TaskArguments,
    WaitArguments,
    Work,
)
from apps.agents.documents import Deferred, Finished, Result, Started, TaskEntry, Waited
from apps.agents.models import Task
from apps.documents import Arguments, Line
from apps.mcp import markers
from apps.mcp.server import not_started_by_us, tools
from apps.runners.models import LOCAL


class UnderTask(Arguments):
    task_id: Line | None = Field(None, description="Only if you have several open Tasks. By default, the newest.")

    def task(self, caller: Caller) -> Task:
        return access.own_task(caller, self.task_id)


class Defer(DeferArguments, UnderTask):
    pass


class Wait(WaitArguments, UnderTask):
    pass


class Read(UnderTask):
    id: Line


class Delegate(Work, UnderTask):
    pass


class Finish(FinishArguments, UnderTask):
    pass


class Route(RouteArguments, UnderTask):
    pass


class Complete(CompleteArguments, UnderTask):
    pass


class Found(Result):
    message: str = ""


class Delegated(TaskEntry):
    message: str


@tools.offer(to=not_started_by_us)
def start_task(caller: Caller, arguments: StartArguments) -> Started:
    """Start a Task to work under. Experiments and campaign rounds that you submit then belong to it."""
    task = create.start_task(caller, arguments)
    others = Task.objects.filter(token=caller.token_id).exclude(state__in=Task.ENDED).exclude(pk=task.pk).exists()
    return Started(
        task_id=task.id,
        session_id=task.session_id,
        directory=task.directory,
        runner=task.runner,
        url=f"{settings.PUBLIC_URL}{task.get_absolute_url()}",
        message="Experiments run in `directory`, on the server; workspace_write can put files there. Wait for results "
        "with wait, and end with finish_task."
        + " Its Runner is remote, so push_files must take them there." * (task.runner != LOCAL)
        + (" This token has other open Tasks, so send task_id with each call." if others else ""),
    )


@tools.offer()
def defer_task(caller: Caller, arguments: Defer) -> Deferred:
    """Sleep until there is news of these experiments, campaign attempts or sub-agents. End your turn after this."""
    return awaiting.defer(caller, access.owner_of(caller, arguments.ids[0], arguments.task_id), arguments)


@tools.offer(read_only=True, to=not_started_by_us)
def wait(caller: Caller, arguments: Wait) -> Waited:
    """Wait up to 20 s for results. For longer work, run `sciencediscovery wait ID...` in the background."""
    task = access.owner_of(caller, arguments.ids[0], arguments.task_id)
    return results.wait(task, arguments, markers.for_this_call(caller))


@tools.offer(read_only=True)
def get_result(caller: Caller, arguments: Read) -> Found:
    """The stored result of an experiment, a campaign attempt or a sub-agent's Task that your Task awaits."""
    task = access.owner_of(caller, arguments.id, arguments.task_id)
    result = results.read(awaiting.find(task, [arguments.id])[0], markers.for_this_call(caller))
    return Found(**dict(result), message="" if result.ended else f"It has not ended. {_how_to_wait(task)}")


@tools.offer()
def create_task(caller: Caller, arguments: Delegate) -> Delegated:
    """Give work to a sub-agent, in a subdirectory of yours. Defer on its id; you cannot finish before it has."""
    parent = arguments.task(caller)
    work = TaskArguments(**dict(arguments.only(Work)), parent=parent.id)
    child = status.entry(create.create_task(caller, parent.session, work))
    return Delegated(**dict(child), message=f"You cannot finish before you have its result. {_how_to_wait(parent)}")


@tools.offer()
def finish_task(caller: Caller, arguments: Finish) -> Finished:
    """Complete your Task. Refused while a required result is running, unknown, or has not reached you."""
    return finish.finish(caller, arguments.task(caller), arguments)


@tools.offer()
def route_to_agent(caller: Caller, arguments: Route) -> Finished:
    """Like finish_task, and a new Task for another agent takes over your directory."""
    return finish.route(caller, arguments.task(caller), arguments)


@tools.offer()
def complete_group(caller: Caller, arguments: Complete) -> Finished:
    """Like finish_task, and your group takes no more Tasks. All its others must have ended."""
    return finish.complete_group(caller, arguments.task(caller), arguments)


@tools.offer()
def complete_project(caller: Caller, arguments: Complete) -> Finished:
    """Like finish_task, and the Project takes no more Tasks. All its others must have ended."""
    return finish.complete_project(caller, arguments.task(caller), arguments)


def _how_to_wait(task: Task) -> str:
    return f"Work on, or call {'defer_task with its id and end your turn' if task.profile_id else 'wait with its id'}."
