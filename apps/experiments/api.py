from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from pydantic.alias_generators import to_camel
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.agents.access import own_task
from apps.doors.rest import arguments, listing, operation, paged, reply
from apps.doors.spreadsheets import download
from apps.doors.streams import FileView
from apps.experiments import access, by_hand, policy, settle, status, stop, submit, usage
from apps.experiments.arguments import (
    BatchArguments,
    ByHand,
    PolicyArguments,
    RegisterArguments,
    RegisterByHand,
    UsageArguments,
)
from apps.experiments.documents import Batch, ExperimentRecord, Log, PolicyRecord, Report, UsageRecord
from apps.ledger.events import EventRecord
from apps.ledger.models import Event
from apps.projects.access import get_project
from apps.projects.models import Role


class Experiments(APIView):
    @listing("listExperiments", ExperimentRecord, **dict.fromkeys(access.FILTERS, str))
    def get(self, request: Request) -> Response:
        given = {name: request.query_params.get(name) for name in access.FILTERS}
        return paged(request, access.find_experiments(caller_of(request), **given), ExperimentRecord.of)

    @operation("submitExperiment", Report, takes=ByHand, status=201)
    def post(self, request: Request) -> Response:
        return reply(status.report(by_hand.submit_by_hand(caller_of(request), arguments(request, ByHand))), 201)


class RegisterOwn(APIView):
    @operation("registerOwnExperiment", Report, takes=RegisterByHand, status=201)
    def post(self, request: Request) -> Response:
        """Watch work that was started some other way."""
        return reply(
            status.report(by_hand.register_by_hand(caller_of(request), arguments(request, RegisterByHand))), 201
        )


class Register(APIView):
    @operation("registerExperiment", Report, takes=RegisterArguments, status=201)
    def post(self, request: Request, id: str) -> Response:
        """Under a Task that you started."""
        task = own_task(caller_of(request), id)
        return reply(
            status.report(submit.register(caller_of(request), task, arguments(request, RegisterArguments))), 201
        )


class SubmitBatch(APIView):
    @operation("submitBatch", Batch, takes=BatchArguments)
    def post(self, request: Request, id: str) -> Response:
        """Under a Task that you started."""
        task = own_task(caller_of(request), id)
        return reply(
            status.batch(submit.submit_batch(caller_of(request), task, arguments(request, BatchArguments), to_camel))
        )


class OneExperiment(APIView):
    @operation("getExperiment", Report)
    def get(self, request: Request, id: str) -> Response:
        return reply(status.report(access.get_experiment(caller_of(request), id)))


class ExperimentLog(APIView):
    @operation("getExperimentLog", Log)
    def get(self, request: Request, id: str) -> Response:
        """The last 32,000 characters."""
        return reply(
            Log(text=settle.log_tail(access.get_experiment(caller_of(request), id).resource, settle.LONG_TAIL))
        )


class ExperimentEvents(APIView):
    @listing("listExperimentEvents", EventRecord)
    def get(self, request: Request, id: str) -> Response:
        experiment = access.get_experiment(caller_of(request), id)
        return paged(request, Event.objects.filter(subject=experiment.id).order_by("id"), EventRecord.of)


class Cancel(APIView):
    @operation("cancelExperiment", Report)
    def post(self, request: Request, id: str) -> Response:
        stop.cancel(caller_of(request), experiment := access.get_experiment(caller_of(request), id))
        return reply(status.report(experiment))


class Abandon(APIView):
    @operation("abandonExperiment", Report)
    def post(self, request: Request, id: str) -> Response:
        """Give up on one whose fate cannot be learned."""
        stop.abandon(caller_of(request), experiment := access.get_experiment(caller_of(request), id))
        return reply(status.report(experiment))


class GroupCsv(FileView):
    @operation("exportExperiments", OpenApiTypes.STR, query={"group": str})
    def get(self, request: Request, id: str) -> HttpResponse:
        """A group's parameters and metrics."""
        project = get_project(caller_of(request), id)
        sweep = access.get_sweep(caller_of(request), project, request.query_params.get("group", ""))
        return download(sweep.csv(), "experiments.csv")


class Usage(APIView):
    @listing("listUsage", UsageRecord)
    def get(self, request: Request, id: str) -> Response:
        return paged(
            request, usage.records(get_project(caller_of(request), id).id).select_related("account"), UsageRecord.of
        )


class UsageSummary(APIView):
    @operation("summariseUsage", usage.Summary, query={"days": int})
    def get(self, request: Request, id: str) -> Response:
        project = get_project(caller_of(request), id)
        return reply(usage.Summary.of(project.id, UsageArguments.parse(request.query_params.dict()).days))


class UsageCsv(FileView):
    @operation("exportUsage", OpenApiTypes.STR, query={"days": int})
    def get(self, request: Request, id: str) -> HttpResponse:
        project = get_project(caller_of(request), id)
        return download(usage.csv(project.id, UsageArguments.parse(request.query_params.dict()).days), "usage.csv")


class ProjectPolicy(APIView):
    @operation("getExperimentPolicy", PolicyRecord)
    def get(self, request: Request, id: str) -> Response:
        return reply(policy.describe(get_project(caller_of(request), id)))

    @operation("updateExperimentPolicy", PolicyRecord, takes=PolicyArguments)
    def patch(self, request: Request, id: str) -> Response:
        project = get_project(caller_of(request), id, Role.OWNER)
        policy.change(caller_of(request), project, arguments(request, PolicyArguments))
        return reply(policy.describe(project))
