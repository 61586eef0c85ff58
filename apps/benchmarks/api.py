from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from pydantic.alias_generators import to_camel
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.benchmarks import catalogue, dispatch, results, use, views
from apps.benchmarks.arguments import (
    BindArguments,
    FolderArguments,
    PackRunArguments,
    PrepareArguments,
    RecordArguments,
    SessionArguments,
    ShowArguments,
)
from apps.benchmarks.documents import Catalogue, Dispatched, Job, PackDetails, Prepared, Results
from apps.campaigns import status
from apps.campaigns.api import WAIT, run_reply
from apps.campaigns.documents import Run, Status
from apps.doors.rest import arguments, listing, operation, paged, reply
from apps.doors.streams import FileView


class Packs(APIView):
    @operation("listPacks", Catalogue)
    def get(self, request: Request) -> Response:
        return reply(catalogue.describe())


class OnePack(APIView):
    @operation("getPack", PackDetails, query=dict.fromkeys(["session", "runner", "python", "environment"], str))
    def get(self, request: Request, pack: str) -> Response:
        """With what the Runner lacks for it."""
        given = ShowArguments.parse({**request.query_params.dict(), "pack": pack}, to_camel)
        return reply(use.show(caller_of(request), given))


class PackResults(APIView):
    @operation("comparePackResults", Results)
    def get(self, request: Request, pack: str) -> Response:
        """The finals of the campaigns that you can see, by condition, for each frozen protocol."""
        return reply(results.describe(caller_of(request), pack))


class PackCampaigns(APIView):
    @operation("startPackCampaign", Status, takes=SessionArguments, status=201)
    def post(self, request: Request) -> Response:
        """From here on, it is a campaign like any other. `repo` is the folder to work in."""
        return reply(status.report(use.start_campaign(caller_of(request), arguments(request, SessionArguments))), 201)


class PackRuns(APIView):
    @operation("runPack", Run, takes=PackRunArguments, status=202, query=WAIT)
    def post(self, request: Request) -> Response:
        return run_reply(request, use.run(caller_of(request), arguments(request, PackRunArguments)).campaign_id)


class Folders(APIView):
    @operation("registerPacks", Catalogue, takes=FolderArguments)
    def post(self, request: Request) -> Response:
        catalogue.register(caller_of(request), arguments(request, FolderArguments).path)
        return reply(catalogue.describe())

    @operation("unregisterPacks", Catalogue, query={"path": str})
    def delete(self, request: Request) -> Response:
        catalogue.unregister(caller_of(request), FolderArguments.parse(request.query_params.dict()).path)
        return reply(catalogue.describe())


class Jobs(APIView):
    @listing("listDispatchJobs", Job)
    def get(self, request: Request) -> Response:
        return paged(request, dispatch.visible_jobs(caller_of(request)), dispatch.describe)

    @operation("prepareDispatchJob", Prepared, takes=PrepareArguments, status=201)
    def post(self, request: Request) -> Response:
        return reply(dispatch.prepare(caller_of(request), arguments(request, PrepareArguments)), 201)


class OneJob(APIView):
    @operation("getDispatchJob", Job)
    def get(self, request: Request, id: str) -> Response:
        return reply(dispatch.describe(dispatch.get_job(caller_of(request), id)))


class Dispatch(APIView):
    @operation("dispatchJob", Dispatched)
    def post(self, request: Request, id: str) -> Response:
        return reply(dispatch.dispatch(caller_of(request), dispatch.get_job(caller_of(request), id)))


class Bind(APIView):
    @operation("bindDispatchJob", Job, takes=BindArguments)
    def post(self, request: Request, id: str) -> Response:
        job = dispatch.get_job(caller_of(request), id)
        return reply(dispatch.bind(caller_of(request), job, arguments(request, BindArguments)))


class Records(APIView):
    @operation("recordDispatchJob", Job, takes=RecordArguments)
    def post(self, request: Request, id: str) -> Response:
        job = dispatch.get_job(caller_of(request), id)
        return reply(dispatch.record(caller_of(request), job, arguments(request, RecordArguments)))


class JobFile(FileView):
    @extend_schema(operation_id="getDispatchFile", responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    def get(self, request: Request, id: str, sha256: str) -> HttpResponseBase:
        """The prompt, the receipt, an observation or an artifact."""
        return views.download(request, id, sha256)
