from django.http import HttpResponse, HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from pydantic.alias_generators import to_camel
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts import masking
from apps.accounts.users import Caller, caller_of
from apps.campaigns import (
    access,
    autopilot,
    compare,
    consult,
    drift,
    export,
    resume,
    start,
    status,
    steps,
    submit,
    views,
    waiting,
)
from apps.campaigns.arguments import (
    AutoArguments,
    FinalArguments,
    KnowledgeArguments,
    ResumeArguments,
    RoundArguments,
    RunArguments,
    ScaffoldArguments,
    StartWithConfig,
)
from apps.campaigns.documents import AttemptRecord, Delivered, Listed, Patch, Run, Status, StepRecord
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.scaffold import scaffold
from apps.campaigns.starter import Scaffolded
from apps.documents import Line
from apps.doors.rest import Waiting, arguments, listing, operation, paged, paged_together, reply
from apps.doors.streams import FileView

WAIT = {"waitSeconds": float}


class Query(Waiting):
    session: Line | None = None
    state: Campaign.State | None = None


def _query(request: Request) -> Query:
    return Query.parse(request.query_params.dict(), spell=to_camel)


def _verdict(caller: Caller, attempt: Attempt, query: Query) -> Response:
    waiting.wait_briefly(attempt.campaign, query.wait_seconds, attempt)
    document = status.report(attempt.campaign, attempt, to=caller)
    return reply(document, 202 if document.pending and document.pending.attempt_id == attempt.id else 200)


class Campaigns(APIView):
    @listing("listCampaigns", Listed, session=str, state=str)
    def get(self, request: Request) -> Response:
        query = _query(request)
        return paged(request, access.find_campaigns(caller_of(request), query.session, query.state), status.listed)

    @operation("startCampaign", Status, takes=StartWithConfig, status=201)
    def post(self, request: Request) -> Response:
        """Freeze a protocol and a baseline. Paths lie in the Session's workspace, or in a granted folder."""
        caller = caller_of(request)
        return reply(status.report(start.start(caller, start.read_arguments(caller, request.data, to_camel))), 201)


class Scaffold(APIView):
    @operation("scaffoldCampaign", Scaffolded, takes=ScaffoldArguments, status=201)
    def post(self, request: Request) -> Response:
        return reply(scaffold(caller_of(request), arguments(request, ScaffoldArguments)), 201)


class OneCampaign(APIView):
    @operation("getCampaign", Status, query=WAIT)
    def get(self, request: Request, id: str) -> Response:
        """The status, with the newest attempt's assessment. Waits up to 20 s for a pending one."""
        campaign = access.get_campaign(caller_of(request), id)
        waiting.wait_briefly(campaign, _query(request).wait_seconds)
        return reply(status.report(campaign, to=caller_of(request)))


class Rounds(APIView):
    @operation("submitRound", Status, takes=RoundArguments, status=202, query=WAIT)
    def post(self, request: Request, id: str) -> Response:
        """202 while the attempt is pending, and 200 once it has its verdict."""
        caller, query = caller_of(request), _query(request)
        campaign = access.get_campaign(caller, id)
        return _verdict(caller, submit.submit_round(caller, campaign, arguments(request, RoundArguments)), query)


class Final(APIView):
    @operation("submitFinal", Status, takes=FinalArguments, status=202, query=WAIT)
    def post(self, request: Request, id: str) -> Response:
        caller, query = caller_of(request), _query(request)
        campaign = access.get_campaign(caller, id)
        return _verdict(caller, submit.submit_final(caller, campaign, arguments(request, FinalArguments)), query)


class Check(APIView):
    @operation("checkCampaign", Status, status=202, query=WAIT)
    def post(self, request: Request, id: str) -> Response:
        caller, query = caller_of(request), _query(request)
        campaign = access.get_campaign(caller, id)
        return _verdict(caller, submit.submit_check(caller, campaign), query)


class Knowledge(APIView):
    @operation("deliverKnowledge", Delivered, takes=KnowledgeArguments)
    def post(self, request: Request, id: str) -> Response:
        """Passages of the Project's library. They are recorded with the next round."""
        campaign = access.get_campaign(caller_of(request), id)
        return reply(consult.deliver(caller_of(request), campaign, arguments(request, KnowledgeArguments)))


class Auto(APIView):
    @operation("engageAutopilot", Status, takes=AutoArguments, status=201)
    def post(self, request: Request, id: str) -> Response:
        """Give the campaign to a new managed Task, which the reply names as `pilotTaskId`."""
        campaign = access.get_campaign(caller_of(request), id)
        autopilot.engage(caller_of(request), campaign, arguments(request, AutoArguments))
        return reply(status.report(campaign), 201)


class Resume(APIView):
    @operation("resumeCampaign", Status, takes=ResumeArguments)
    def post(self, request: Request, id: str) -> Response:
        campaign = access.get_campaign(caller_of(request), id)
        return reply(resume.resume(caller_of(request), campaign, arguments(request, ResumeArguments)))


class Recover(APIView):
    @operation("recoverCampaign", Status)
    def post(self, request: Request, id: str) -> Response:
        campaign = access.get_campaign(caller_of(request), id)
        resume.recover(caller_of(request), campaign)
        return reply(status.report(campaign, to=caller_of(request)))


class Attempts(APIView):
    @listing("listAttempts", AttemptRecord)
    def get(self, request: Request, id: str) -> Response:
        campaign = access.get_campaign(caller_of(request), id)
        scores = not drift.check(campaign, thorough=False)
        return paged(request, campaign.attempts.all(), lambda row: status.record_of(campaign, row, scores=scores))


class Steps(APIView):
    @listing("listSteps", StepRecord)
    def get(self, request: Request, id: str, attempt: str) -> Response:
        campaign = access.get_campaign(caller_of(request), id)
        rows, mask = steps.steps_of(access.get_attempt(campaign, attempt)), masking.for_project(campaign.stream)
        return paged(request, rows, lambda row: steps.record_of(row, mask))


class Report(FileView):
    @extend_schema(operation_id="getReport", responses={(200, "text/html"): OpenApiTypes.STR})
    def get(self, request: Request, id: str) -> HttpResponse:
        """The offline report."""
        return views.download_report(request, id)


class Export(APIView):
    @operation("exportCampaign", Patch)
    def get(self, request: Request, id: str) -> Response:
        return reply(export.described(access.get_campaign(caller_of(request), id)))


class PatchFile(FileView):
    @extend_schema(operation_id="getPatch", responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    def get(self, request: Request, id: str) -> HttpResponseBase:
        """The best candidate, for `git apply`."""
        return views.download_patch(request, id)


class Archive(FileView):
    @extend_schema(operation_id="getEvidence", responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    def get(self, request: Request, id: str) -> HttpResponseBase:
        """The campaign's folder as .tar.gz, for `campaign verify`."""
        return views.download_evidence(request, id)


class Runs(APIView):
    @listing("listRuns", Run, session=str)
    def get(self, request: Request) -> Response:
        runs = access.find_runs(caller_of(request), _query(request).session)
        return paged_together(request, runs, compare.describe_each)

    @operation("compareCommands", Run, takes=RunArguments, status=202, query=WAIT)
    def post(self, request: Request) -> Response:
        """One comparison of two commands. 202 while it is measured, and 200 once it has its verdict."""
        return run_reply(request, compare.compare(caller_of(request), arguments(request, RunArguments)).campaign_id)


class OneRun(APIView):
    @operation("getRun", Run, query=WAIT)
    def get(self, request: Request, id: str) -> Response:
        return Response(run_reply(request, id).data)


def run_reply(request: Request, run_id: str) -> Response:
    waiting.wait_briefly(access.get_run(caller_of(request), run_id), _query(request).wait_seconds)
    run = compare.describe(access.get_run(caller_of(request), run_id))
    return reply(run, 200 if run.verdict else 202)
