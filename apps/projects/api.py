from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of, user_named
from apps.doors.rest import arguments, listing, operation, paged, reply
from apps.ledger.events import EventRecord
from apps.ledger.models import Event
from apps.projects import access, organise, webhooks, workspace
from apps.projects.documents import (
    FilesArguments,
    MemberArguments,
    MemberRecord,
    ProjectArguments,
    ProjectChanges,
    ProjectRecord,
    SessionArguments,
    SessionChanges,
    SessionRecord,
    WebhookArguments,
    WebhookRecord,
    Written,
)
from apps.projects.models import Role


class Projects(APIView):
    @listing("listProjects", ProjectRecord)
    def get(self, request: Request) -> Response:
        projects = access.visible_projects(caller_of(request)).prefetch_related("roots", "choices__host")
        return paged(request, projects, ProjectRecord.of)

    @operation("createProject", ProjectRecord, takes=ProjectArguments, status=201)
    def post(self, request: Request) -> Response:
        project = organise.create_project(caller_of(request), arguments(request, ProjectArguments))
        return reply(ProjectRecord.of(project), 201)


class OneProject(APIView):
    @operation("getProject", ProjectRecord)
    def get(self, request: Request, id: str) -> Response:
        return reply(ProjectRecord.of(access.get_project(caller_of(request), id)))

    @operation("updateProject", ProjectRecord, takes=ProjectChanges)
    def patch(self, request: Request, id: str) -> Response:
        project = access.get_project(caller_of(request), id)
        organise.change_project(caller_of(request), project, arguments(request, ProjectChanges))
        return reply(ProjectRecord.of(project))


class Members(APIView):
    @listing("listMembers", MemberRecord)
    def get(self, request: Request, id: str) -> Response:
        project = access.get_project(caller_of(request), id)
        return paged(request, project.memberships.select_related("user"), MemberRecord.of)

    @operation("setMember", MemberRecord, takes=MemberArguments)
    def post(self, request: Request, id: str) -> Response:
        """Add a member, or change their role."""
        project = access.get_project(caller_of(request), id, Role.OWNER)
        member = arguments(request, MemberArguments)
        organise.set_role(caller_of(request), project, user_named(member.user), member.role)
        return reply(MemberRecord(user=member.user, role=member.role))


class OneMember(APIView):
    @operation("removeMember", status=204)
    def delete(self, request: Request, id: str, user: str) -> Response:
        project = access.get_project(caller_of(request), id, Role.OWNER)
        organise.set_role(caller_of(request), project, user_named(user, active_only=False), None)
        return Response(status=204)


class ProjectEvents(APIView):
    @listing("listEvents", EventRecord)
    def get(self, request: Request, id: str) -> Response:
        """Newest first."""
        project = access.get_project(caller_of(request), id)
        return paged(request, Event.objects.filter(stream=project.id).order_by("-id"), EventRecord.of)


class ProjectWebhook(APIView):
    @operation("getWebhook", WebhookRecord)
    def get(self, request: Request, id: str) -> Response:
        return reply(webhooks.describe(caller_of(request), access.get_project(caller_of(request), id)))

    @operation("setWebhook", WebhookRecord, takes=WebhookArguments)
    def put(self, request: Request, id: str) -> Response:
        """Each call makes a new secret."""
        project = access.get_project(caller_of(request), id, Role.OWNER)
        return reply(webhooks.set_webhook(caller_of(request), project, arguments(request, WebhookArguments)))

    @operation("removeWebhook", status=204)
    def delete(self, request: Request, id: str) -> Response:
        webhooks.remove_webhook(caller_of(request), access.get_project(caller_of(request), id))
        return Response(status=204)


class Sessions(APIView):
    @listing("listSessions", SessionRecord)
    def get(self, request: Request, id: str) -> Response:
        sessions = access.get_project(caller_of(request), id).sessions
        return paged(request, sessions.prefetch_related("choices__host", "project__choices__host"), SessionRecord.of)

    @operation("createSession", SessionRecord, takes=SessionArguments, status=201)
    def post(self, request: Request, id: str) -> Response:
        project = access.get_project(caller_of(request), id)
        session = organise.create_session(caller_of(request), project, arguments(request, SessionArguments))
        return reply(SessionRecord.of(session), 201)


class OneSession(APIView):
    @operation("getSession", SessionRecord)
    def get(self, request: Request, id: str) -> Response:
        return reply(SessionRecord.of(access.get_session(caller_of(request), id)))

    @operation("updateSession", SessionRecord, takes=SessionChanges)
    def patch(self, request: Request, id: str) -> Response:
        session = access.get_session(caller_of(request), id)
        organise.change_session(caller_of(request), session, arguments(request, SessionChanges))
        return reply(SessionRecord.of(session))


class ArchiveSession(APIView):
    @operation("archiveSession", SessionRecord)
    def post(self, request: Request, id: str) -> Response:
        return _set_archived(request, id, True)


class RestoreSession(APIView):
    @operation("restoreSession", SessionRecord)
    def post(self, request: Request, id: str) -> Response:
        return _set_archived(request, id, False)


class SessionFiles(APIView):
    @operation("writeFiles", Written, takes=FilesArguments)
    def post(self, request: Request, id: str) -> Response:
        """Write text files into the workspace, replacing those of the same names."""
        session = access.get_session(caller_of(request), id)
        return reply(workspace.write_files(caller_of(request), session, arguments(request, FilesArguments).files))


def _set_archived(request: Request, session_id: str, archived: bool) -> Response:
    session = access.get_session(caller_of(request), session_id)
    organise.set_archived(caller_of(request), session, archived)
    return reply(SessionRecord.of(session))
