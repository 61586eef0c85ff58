from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.doors.rest import arguments, listing, operation, paged, reply
from apps.runners import access, environments
from apps.runners.arguments import NewEnvironment, PackageChange, Sources
from apps.runners.documents import EnvironmentRecord, RevisionDetail, RevisionRecord
from apps.runners.models import Environment


class PackageSources(APIView):
    @operation("getPackageSources", Sources)
    def get(self, request: Request) -> Response:
        return reply(environments.sources())

    @operation("setPackageSources", Sources, takes=Sources)
    def put(self, request: Request) -> Response:
        environments.set_sources(caller_of(request), arguments(request, Sources))
        return reply(environments.sources())


class Environments(APIView):
    @listing("listEnvironments", EnvironmentRecord)
    def get(self, request: Request, id: str) -> Response:
        return paged(
            request, access.listed_environments(access.usable_runner(caller_of(request), id)), EnvironmentRecord.of
        )

    @operation("createEnvironment", EnvironmentRecord, takes=NewEnvironment, status=202)
    def post(self, request: Request, id: str) -> Response:
        caller = caller_of(request)
        revision = environments.create(caller, access.usable_runner(caller, id), arguments(request, NewEnvironment))
        return reply(EnvironmentRecord.of(_named(request, id, revision.environment_id)), 202)


class OneEnvironment(APIView):
    @operation("getEnvironment", EnvironmentRecord)
    def get(self, request: Request, id: str, environment: str) -> Response:
        return reply(EnvironmentRecord.of(_named(request, id, environment)))

    @operation("deleteEnvironment", status=204)
    def delete(self, request: Request, id: str, environment: str) -> Response:
        environments.delete(caller_of(request), _named(request, id, environment))
        return Response(status=204)


class Install(APIView):
    @operation("installPackages", EnvironmentRecord, takes=PackageChange, status=202)
    def post(self, request: Request, id: str, environment: str) -> Response:
        environments.install(caller_of(request), _named(request, id, environment), arguments(request, PackageChange))
        return reply(EnvironmentRecord.of(_named(request, id, environment)), 202)


class Uninstall(APIView):
    @operation("uninstallPackages", EnvironmentRecord, takes=PackageChange, status=202)
    def post(self, request: Request, id: str, environment: str) -> Response:
        environments.uninstall(caller_of(request), _named(request, id, environment), arguments(request, PackageChange))
        return reply(EnvironmentRecord.of(_named(request, id, environment)), 202)


class CancelBuild(APIView):
    @operation("cancelBuild", EnvironmentRecord, status=202)
    def post(self, request: Request, id: str, environment: str) -> Response:
        environments.cancel(caller_of(request), _named(request, id, environment))
        return reply(EnvironmentRecord.of(_named(request, id, environment)), 202)


class Revisions(APIView):
    @listing("listRevisions", RevisionRecord)
    def get(self, request: Request, id: str, environment: str) -> Response:
        return paged(request, _named(request, id, environment).revisions.defer("packages"), RevisionRecord.of)


class OneRevision(APIView):
    @operation("getRevision", RevisionDetail)
    def get(self, request: Request, id: str, environment: str, number: int) -> Response:
        """With its exact packages, and its build's log so far."""
        return reply(RevisionDetail.of(access.get_revision(_named(request, id, environment), number)))


def _named(request: Request, runner: str, environment: str) -> Environment:
    return access.get_environment(access.usable_runner(caller_of(request), runner), environment)
