from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.documents import storable
from apps.doors import streams
from apps.doors.rest import arguments, listing, operation, paged, reply
from apps.ledger import evidence
from apps.methods import access, authorizations, jobs, running, scopes
from apps.methods.arguments import CreateArguments, GrantArguments, RefuseArguments, RollBackArguments, TokenArguments
from apps.methods.authorizations import AuthorizationEntry
from apps.methods.biomni import serving
from apps.methods.biomni.records import Deployment
from apps.methods.documents import Issued, LedgerEntry, ScopeEntry, ScopeReport
from apps.methods.jobs import JobEntry
from apps.projects.models import Role


class Scopes(APIView):
    @listing("listScopes", ScopeEntry, scopeId=str)
    def get(self, request: Request) -> Response:
        rows, named = access.visible_scopes(caller_of(request)), request.query_params.get("scopeId")
        return paged(request, rows.filter(name=storable(named)) if named else rows, scopes.entry)

    @operation("createScope", Issued, takes=CreateArguments, status=201)
    def post(self, request: Request) -> Response:
        return reply(scopes.create(caller_of(request), arguments(request, CreateArguments)), 201)


class OneScope(APIView):
    @operation("getScope", ScopeReport)
    def get(self, request: Request, id: str) -> Response:
        return reply(scopes.report(access.get_scope(caller_of(request), id)))


class Tokens(APIView):
    @operation("renewScopeTokens", Issued, takes=TokenArguments)
    def post(self, request: Request, id: str) -> Response:
        """Revokes all earlier ones."""
        scope, shared = access.get_scope(caller_of(request), id), arguments(request, TokenArguments).shared_token
        return reply(scopes.renew_tokens(caller_of(request), scope, shared=shared))


class Ledger(APIView):
    @listing("listScopeLedger", LedgerEntry)
    def get(self, request: Request, id: str) -> Response:
        """Every write, the oldest first."""
        return paged(request, scopes.ledger(access.get_scope(caller_of(request), id)), scopes.ledger_entry)


class Jobs(APIView):
    @listing("listScopeJobs", JobEntry)
    def get(self, request: Request, id: str) -> Response:
        return paged(request, access.get_scope(caller_of(request), id).jobs.defer("stages", "done"), jobs.describe)


class CancelJob(APIView):
    @operation("cancelScopeJob", JobEntry, status=202)
    def post(self, request: Request, id: str, job: str) -> Response:
        found = jobs.get_job(access.get_scope(caller_of(request), id, Role.EDITOR), job)
        running.cancel(caller_of(request), found)
        return reply(jobs.describe(found), 202)


class RollBack(APIView):
    @operation("rollBackScopeDeployment", Deployment, takes=RollBackArguments, status=202)
    def post(self, request: Request, id: str) -> Response:
        """Gives the new deployment, of the weights from before the current one."""
        scope = access.get_scope(caller_of(request), id, Role.EDITOR)
        return reply(serving.roll_back(caller_of(request), scope, arguments(request, RollBackArguments)), 202)


class Authorizations(APIView):
    @listing("listScopeAuthorizations", AuthorizationEntry)
    def get(self, request: Request, id: str) -> Response:
        rows = access.get_scope(caller_of(request), id).authorizations.select_related("decided_by")
        return paged(request, rows, authorizations.describe)


class Grant(APIView):
    @operation("grantAuthorization", AuthorizationEntry, takes=GrantArguments)
    def post(self, request: Request, id: str) -> Response:
        """Takes a browser's session. Every token is refused."""
        found = access.get_authorization(caller_of(request), id, Role.EDITOR)
        authorizations.grant(caller_of(request), found, arguments(request, GrantArguments))
        return reply(authorizations.describe(found))


class Refuse(APIView):
    @operation("refuseAuthorization", AuthorizationEntry, takes=RefuseArguments)
    def post(self, request: Request, id: str) -> Response:
        """One that was granted is revoked."""
        found = access.get_authorization(caller_of(request), id, Role.EDITOR)
        authorizations.refuse(caller_of(request), found, arguments(request, RefuseArguments))
        return reply(authorizations.describe(found))


class Evidence(streams.FileView):
    @extend_schema(operation_id="getScopeEvidence", responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    def get(self, request: Request, id: str) -> HttpResponseBase:
        artifact = access.get_artifact(caller_of(request), id)
        return streams.download(artifact.size, evidence.chunks([artifact.content_id]), name=artifact.id)
