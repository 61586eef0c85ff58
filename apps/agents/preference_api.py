from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.agents import preferences
from apps.agents.arguments import SettingsArguments
from apps.agents.documents import SettingsRecord
from apps.doors.rest import arguments, operation, reply
from apps.projects.access import get_project, get_session
from apps.projects.models import Role


class ProjectSettings(APIView):
    @operation("getProjectSettings", SettingsRecord)
    def get(self, request: Request, id: str) -> Response:
        return reply(preferences.describe(preferences.of(get_project(caller_of(request), id))))

    @operation("updateProjectSettings", SettingsRecord, takes=SettingsArguments)
    def patch(self, request: Request, id: str) -> Response:
        """What is left out stays as it is, and null unsets it."""
        project = get_project(caller_of(request), id, Role.EDITOR)
        preferences.change(caller_of(request), project, None, arguments(request, SettingsArguments))
        return reply(preferences.describe(preferences.of(project)))


class SessionSettings(APIView):
    @operation("getSessionSettings", SettingsRecord)
    def get(self, request: Request, id: str) -> Response:
        session = get_session(caller_of(request), id)
        return reply(preferences.describe(preferences.of(session.project, session)))

    @operation("updateSessionSettings", SettingsRecord, takes=SettingsArguments)
    def patch(self, request: Request, id: str) -> Response:
        """What is left out stays as it is, and null follows the Project again."""
        session = get_session(caller_of(request), id, Role.EDITOR)
        preferences.change(caller_of(request), session.project, session, arguments(request, SettingsArguments))
        return reply(preferences.describe(preferences.of(session.project, session)))
