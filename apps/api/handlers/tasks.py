from apps.agents import access, schemas
from apps.agents.arguments import TaskArguments
from apps.agents.lifecycle import control, create, finish, status
from apps.agents.models import Activity, Task
from apps.agents.waking import awaiting, receipts, results
from apps.api.calls import Call, Page
from apps.api.handlers.markers import markers_for
from apps.api.operations import tasks as ops
from apps.projects.models import Project, Session
from apps.runners.models import LOCAL


class Found(schemas.Result):
    message: str


class Delegated(schemas.TaskEntry):
    message: str


def find_tasks(call: Call[ops.FindTasks]) -> Page[schemas.TaskEntry]:
    return Page(access.find_tasks(call.caller, **dict(call.arguments)), status.entry)


def list_tasks(call: Call[ops.ListTasks], session: Session) -> Page[schemas.TaskEntry]:
    return Page(access.find_tasks(call.caller, session=session.id), status.entry)


def create_task(call: Call[ops.CreateTask], session: Session) -> schemas.TaskRecord:
    return status.report(create.create_task(call.caller, session, call.arguments))


def get_task(call: Call[ops.GetTask], task: Task) -> schemas.TaskRecord:
    return status.report(task)


def pause_task(call: Call[ops.PauseTask], task: Task) -> schemas.TaskRecord:
    control.pause(call.caller, task)
    return status.report(task)


def resume_task(call: Call[ops.ResumeTask], task: Task) -> schemas.TaskRecord:
    control.resume(call.caller, task, call.arguments)
    return status.report(task)


def cancel_task(call: Call[ops.CancelTask], task: Task) -> schemas.TaskRecord:
    control.cancel(call.caller, task)
    return status.report(task)


def close_resident(call: Call[ops.CloseResident], task: Task) -> schemas.TaskRecord:
    control.close_resident(call.caller, task)
    return status.report(task)


def finish_task(call: Call[ops.FinishTask], task: Task) -> schemas.Finished:
    return finish.finish(call.caller, task, call.arguments)


def wait_for_results(call: Call[ops.WaitForResults], task: Task) -> schemas.Waited:
    return results.wait(task, call.arguments, results.for_reader(call.caller))


def list_turns(call: Call[ops.ListTurns], task: Task) -> Page[schemas.TurnRecord]:
    return Page(task.turns.all(), schemas.TurnRecord.from_row)


def list_activities(call: Call[ops.ListActivities], task: Task) -> Page[schemas.ActivityRecord]:
    return Page(Activity.objects.filter(turn__task=task), schemas.ActivityRecord.from_row)


def list_notifications(call: Call[ops.ListNotifications], task: Task) -> Page[schemas.NotificationRecord]:
    return Page(task.notifications.all(), schemas.NotificationRecord.from_row)


def list_receipts(call: Call[ops.ListReceipts], task: Task) -> Page[schemas.ReceiptRecord]:
    return Page(receipts.listed(task.receipts.all()), schemas.ReceiptRecord.of)


def reopen_for_tasks(call: Call[ops.ReopenForTasks], project: Project) -> None:
    finish.reopen(call.caller, project, call.arguments.group or "")


def start_task(call: Call[ops.StartTask]) -> schemas.Started:
    task = create.start_task(call.caller, call.arguments)
    message = "Experiments run in `directory`, on the server; workspace_write can put files there. "
    message += "Wait for results with wait, and end with finish_task."
    if task.runner != LOCAL:
        message += " Its Runner is remote, so push_files must take them there."
    if Task.objects.filter(token=call.caller.token_id).exclude(state__in=Task.ENDED).exclude(pk=task.pk).exists():
        message += " This token has other open Tasks, so send task_id with each call."
    return schemas.Started.from_row(task, task_id=task.id, message=message)


def defer_task(call: Call[ops.DeferTask]) -> schemas.Deferred:
    task = access.owner_of(call.caller, call.arguments.ids[0], call.task_id)
    return awaiting.defer(call.caller, task, call.arguments)


def wait_as_agent(call: Call[ops.WaitAsAgent]) -> schemas.Waited:
    task = access.owner_of(call.caller, call.arguments.ids[0], call.task_id)
    return results.wait(task, call.arguments, markers_for(call))


def get_result(call: Call[ops.GetResult]) -> Found:
    task = access.owner_of(call.caller, call.arguments.id, call.task_id)
    result = results.read(awaiting.find(task, [call.arguments.id])[0], markers_for(call))
    return Found(**dict(result), message="" if result.ended else f"It has not ended. {_how_to_wait(task)}")


def delegate(call: Call[ops.Delegate], parent: Task) -> Delegated:
    work = TaskArguments(**dict(call.arguments), parent=parent.id)
    child = status.entry(create.create_task(call.caller, parent.session, work))
    return Delegated(**dict(child), message=f"You cannot finish before you have its result. {_how_to_wait(parent)}")


def route_to_agent(call: Call[ops.RouteToAgent], task: Task) -> schemas.Finished:
    return finish.route(call.caller, task, call.arguments)


def complete_group(call: Call[ops.CompleteGroup], task: Task) -> schemas.Finished:
    return finish.complete_group(call.caller, task, call.arguments)


def complete_project(call: Call[ops.CompleteProject], task: Task) -> schemas.Finished:
    return finish.complete_project(call.caller, task, call.arguments)


def _how_to_wait(task: Task) -> str:
    return f"Work on, or call {'defer_task with its id and end your turn' if task.profile_id else 'wait with its id'}."
