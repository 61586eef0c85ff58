"""A Session's files on remote Runners."""

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.doors.rest import arguments, listing, operation, paged, reply, wait_seconds
from apps.projects import access, locations, sync
from apps.projects.documents import LocationRecord, PushArguments, RunnerFiles, SyncArguments, SyncRecord
from apps.projects.models import Sync
from apps.runners.access import usable_runner


class Push(APIView):
    @operation("pushFiles", SyncRecord, takes=PushArguments)
    def post(self, request: Request, id: str) -> Response:
        """From the server to a Runner. If it still runs after 20 s, the status is 202."""
        return _sync(request, id, Sync.Direction.PUSH, PushArguments)


class Pull(APIView):
    @operation("pullFiles", SyncRecord, takes=SyncArguments)
    def post(self, request: Request, id: str) -> Response:
        """From a Runner to the server. If it still runs after 20 s, the status is 202."""
        return _sync(request, id, Sync.Direction.PULL, SyncArguments)


class FilesOnRunner(APIView):
    @operation("listRunnerFiles", RunnerFiles, query={"runner": str, "path": str})
    def get(self, request: Request, id: str) -> Response:
        """What the Session's workspace on a Runner holds now."""
        session, query = access.get_session(caller_of(request), id), request.query_params
        return reply(locations.files_on(caller_of(request), session, query.get("runner", ""), query.get("path") or "."))


class Syncs(APIView):
    @listing("listSyncs", SyncRecord)
    def get(self, request: Request, id: str) -> Response:
        return paged(request, access.get_session(caller_of(request), id).syncs.all(), SyncRecord.of)


class OneSync(APIView):
    @operation("getSync", SyncRecord, query={"waitSeconds": float})
    def get(self, request: Request, id: str) -> Response:
        return reply(SyncRecord.of(sync.wait_briefly(sync.get_sync(caller_of(request), id), wait_seconds(request))))


class Workspaces(APIView):
    @listing("listWorkspaces", LocationRecord)
    def get(self, request: Request, id: str) -> Response:
        runner = usable_runner(caller_of(request), id)
        return paged(
            request, locations.known_on(caller_of(request), runner), lambda row: locations.describe(row, runner)
        )


class OneWorkspace(APIView):
    @operation("deleteWorkspace", status=204, query={"confirm": bool})
    def delete(self, request: Request, id: str, session: str) -> Response:
        """Removes the Session's folder on that Runner. It needs `confirm=true`."""
        caller, confirmed = caller_of(request), request.query_params.get("confirm", "").lower() == "true"
        locations.delete(caller, access.get_session(caller, session), usable_runner(caller, id), confirmed=confirmed)
        return Response(status=204)


def _sync(request: Request, session_id: str, direction: str, kind: type[SyncArguments]) -> Response:
    session = access.get_session(caller_of(request), session_id)
    begun = sync.outcome(sync.begin(caller_of(request), session, direction, arguments(request, kind)))
    return reply(SyncRecord.of(begun), 202 if begun.state == Sync.State.RUNNING else 200)
