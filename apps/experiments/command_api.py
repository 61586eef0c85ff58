from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts import masking
from apps.accounts.users import caller_of
from apps.doors.rest import arguments, listing, operation, paged, reply, wait_seconds
from apps.experiments import commands
from apps.experiments.arguments import RunArguments
from apps.experiments.documents import CommandRecord
from apps.experiments.settle import LONG_TAIL
from apps.projects.access import get_session


class Commands(APIView):
    @listing("listCommands", CommandRecord)
    def get(self, request: Request, id: str) -> Response:
        caller = caller_of(request)
        session = get_session(caller, id)
        rows, mask = commands.in_session(caller, session), masking.for_project(session.project_id)
        return paged(request, rows.prefetch_related("steps"), lambda row: CommandRecord.of(row, mask=mask))

    @operation("runCommand", CommandRecord, takes=RunArguments, status=201)
    def post(self, request: Request, id: str) -> Response:
        caller = caller_of(request)
        command = commands.run(caller, get_session(caller, id), arguments(request, RunArguments))
        return reply(CommandRecord.of(command, LONG_TAIL), 201)


class OneCommand(APIView):
    @operation("getCommand", CommandRecord, query={"waitSeconds": float})
    def get(self, request: Request, id: str) -> Response:
        """With the last 32,000 characters that it printed."""
        command = commands.wait_briefly(commands.get_command(caller_of(request), id), wait_seconds(request))
        return reply(CommandRecord.of(command, LONG_TAIL))


class CancelCommand(APIView):
    @operation("cancelCommand", CommandRecord)
    def post(self, request: Request, id: str) -> Response:
        return reply(CommandRecord.of(commands.cancel(caller_of(request), id), LONG_TAIL))
