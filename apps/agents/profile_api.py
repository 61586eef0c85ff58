from pydantic.alias_generators import to_camel
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.agents import access, profiles
from apps.agents.arguments import ProfileArguments, ProfileSet
from apps.agents.documents import Exported, ProfileRecord
from apps.doors.rest import arguments, listing, operation, paged, reply
from apps.projects.access import get_project
from apps.projects.models import Role


class Profiles(APIView):
    @listing("listAgents", ProfileRecord)
    def get(self, request: Request, id: str) -> Response:
        return paged(request, get_project(caller_of(request), id).profiles.all(), profiles.describe)

    @operation("createAgent", ProfileRecord, takes=ProfileArguments, status=201)
    def post(self, request: Request, id: str) -> Response:
        project = get_project(caller_of(request), id, Role.EDITOR)
        profile = profiles.save_profile(caller_of(request), project, arguments(request, ProfileArguments))
        return reply(profiles.describe(profile), 201)


class OneProfile(APIView):
    @operation("getAgent", ProfileRecord)
    def get(self, request: Request, id: str, agent: str) -> Response:
        return reply(profiles.describe(access.profile_named(get_project(caller_of(request), id), agent)))

    @operation("updateAgent", ProfileRecord, takes=ProfileArguments)
    def patch(self, request: Request, id: str, agent: str) -> Response:
        """What is left out stays as it is."""
        profile = access.profile_named(get_project(caller_of(request), id, Role.EDITOR), agent)
        return reply(profiles.describe(profiles.change_profile(caller_of(request), profile, request.data, to_camel)))

    @operation("deleteAgent", status=204)
    def delete(self, request: Request, id: str, agent: str) -> Response:
        profiles.delete_profile(caller_of(request), access.profile_named(get_project(caller_of(request), id), agent))
        return Response(status=204)


class Export(APIView):
    @operation("exportAgents", Exported)
    def get(self, request: Request, id: str) -> Response:
        """Without the credentials of their MCP servers."""
        return reply(profiles.export_profiles(get_project(caller_of(request), id)))


class Import(APIView):
    @operation("importAgents", Exported, takes=ProfileSet)
    def post(self, request: Request, id: str) -> Response:
        project = get_project(caller_of(request), id, Role.EDITOR)
        profiles.import_profiles(caller_of(request), project, arguments(request, ProfileSet))
        return reply(profiles.export_profiles(project))
