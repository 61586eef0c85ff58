from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.agents import access, create, finish, receipts, results, status, steer
from apps.agents.arguments import FinishArguments, ReopenArguments, ResumeArguments, TaskArguments, WaitArguments
from apps.agents.documents import (
    ActivityRecord,
    Finished,
    NotificationRecord,
    ReceiptRecord,
    TaskEntry,
    TaskRecord,
    TurnRecord,
    Waited,
)
from apps.agents.models import Activity
from apps.doors.rest import arguments, listing, operation, paged, reply
from apps.projects.access import get_project, get_session


class Tasks(APIView):
    @listing("findTasks", TaskEntry, session=str, state=str, group=str)
    def get(self, request: Request) -> Response:
        given = {name: request.query_params.get(name) for name in ("session", "state", "group")}
        return paged(request, access.find_tasks(caller_of(request), **given), status.entry)


class SessionTasks(APIView):
    @listing("listTasks", TaskEntry)
    def get(self, request: Request, id: str) -> Response:
        caller = caller_of(request)
        return paged(request, access.find_tasks(caller, session=get_session(caller, id).id), status.entry)

    @operation("createTask", TaskRecord, takes=TaskArguments, status=201)
    def post(self, request: Request, id: str) -> Response:
        caller = caller_of(request)
        task = create.create_task(caller, get_session(caller, id), arguments(request, TaskArguments))
        return reply(status.report(task), 201)


class OneTask(APIView):
    @operation("getTask", TaskRecord)
    def get(self, request: Request, id: str) -> Response:
        return reply(status.report(access.get_task(caller_of(request), id)))


class Pause(APIView):
    @operation("pauseTask", TaskRecord)
    def post(self, request: Request, id: str) -> Response:
        steer.pause(caller_of(request), task := access.get_task(caller_of(request), id))
        return reply(status.report(task))


class Resume(APIView):
    @operation("resumeTask", TaskRecord, takes=ResumeArguments)
    def post(self, request: Request, id: str) -> Response:
        task = access.get_task(caller_of(request), id)
        steer.resume(caller_of(request), task, arguments(request, ResumeArguments))
        return reply(status.report(task))


class Cancel(APIView):
    @operation("cancelTask", TaskRecord)
    def post(self, request: Request, id: str) -> Response:
        """Its experiments go on. `stillRunning` lists them."""
        steer.cancel(caller_of(request), task := access.get_task(caller_of(request), id))
        return reply(status.report(task))


class CloseResident(APIView):
    @operation("closeResident", TaskRecord)
    def post(self, request: Request, id: str) -> Response:
        steer.close_resident(caller_of(request), task := access.get_task(caller_of(request), id))
        return reply(status.report(task))


class Finish(APIView):
    @operation("finishTask", Finished, takes=FinishArguments)
    def post(self, request: Request, id: str) -> Response:
        """It meets the same gate as an agent's finish_task."""
        task = access.get_task(caller_of(request), id)
        return reply(finish.finish(caller_of(request), task, arguments(request, FinishArguments)))


class Wait(APIView):
    @operation("waitForResults", Waited, takes=WaitArguments)
    def post(self, request: Request, id: str) -> Response:
        task = access.get_task(caller_of(request), id)
        return reply(results.wait(task, arguments(request, WaitArguments), results.for_reader(caller_of(request))))


class Turns(APIView):
    @listing("listTurns", TurnRecord)
    def get(self, request: Request, id: str) -> Response:
        return paged(request, access.get_task(caller_of(request), id).turns.all(), TurnRecord.of)


class Activities(APIView):
    @listing("listActivities", ActivityRecord)
    def get(self, request: Request, id: str) -> Response:
        """Messages and tool calls, shortened."""
        rows = Activity.objects.filter(turn__task=access.get_task(caller_of(request), id))
        return paged(request, rows, ActivityRecord.of)


class Notifications(APIView):
    @listing("listNotifications", NotificationRecord)
    def get(self, request: Request, id: str) -> Response:
        return paged(request, access.get_task(caller_of(request), id).notifications.all(), NotificationRecord.of)


class Receipts(APIView):
    @listing("listReceipts", ReceiptRecord)
    def get(self, request: Request, id: str) -> Response:
        return paged(request, receipts.listed(access.get_task(caller_of(request), id).receipts.all()), ReceiptRecord.of)


class Reopen(APIView):
    @operation("reopenForTasks", takes=ReopenArguments, status=204)
    def post(self, request: Request, id: str) -> Response:
        """After complete_group or complete_project."""
        project = get_project(caller_of(request), id)
        finish.reopen(caller_of(request), project, arguments(request, ReopenArguments).group or "")
        return Response(status=204)
