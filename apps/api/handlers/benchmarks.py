from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.handlers.campaigns import wait_for_run
from apps.api.handlers.verdicts import task_of
from apps.api.operations import benchmarks as ops
from apps.benchmarks import catalogue, dispatch, results, use
from apps.benchmarks.arguments import ShowArguments
from apps.benchmarks.models import DispatchJob
from apps.benchmarks.schemas import Catalogue, Dispatched, Job, PackDetails, Prepared, Results
from apps.campaigns import status
from apps.campaigns.schemas import Run, Status


def list_packs(call: Call[ops.ListPacks]) -> Catalogue:
    return catalogue.describe()


def get_pack(call: Call[ops.GetPack], pack: str) -> PackDetails:
    return use.show(call.caller, ShowArguments.parse({**dict(call.arguments), "pack": pack}))


def compare_pack_results(call: Call[ops.ComparePackResults], pack: str) -> Results:
    return results.describe(call.caller, pack)


def start_pack_campaign(call: Call[ops.StartPackCampaign]) -> Status:
    return status.report(use.start_campaign(call.caller, call.arguments))


def run_pack(call: Call[ops.RunPack]) -> Run:
    return wait_for_run(call, use.run(call.caller, call.arguments, task_of(call)).campaign)


def register_packs(call: Call[ops.RegisterPacks]) -> Catalogue:
    catalogue.register(call.caller, call.arguments.path)
    return catalogue.describe()


def unregister_packs(call: Call[ops.UnregisterPacks]) -> Catalogue:
    catalogue.unregister(call.caller, call.arguments.path)
    return catalogue.describe()


def list_dispatch_jobs(call: Call[ops.ListDispatchJobs]) -> Page[Job]:
    return Page(dispatch.visible_jobs(call.caller), dispatch.describe)


def prepare_dispatch_job(call: Call[ops.PrepareDispatchJob]) -> Prepared | Job:
    """An agent is given the whole prompt only by dispatch_claim."""
    prepared = dispatch.prepare(call.caller, call.arguments)
    return dispatch.describe(dispatch.get_job(call.caller, prepared.id)) if call.tool else prepared


def dispatch_job(call: Call[ops.DispatchJob], job: DispatchJob) -> Dispatched:
    return dispatch.dispatch(call.caller, job)


def bind_dispatch_job(call: Call[ops.BindDispatchJob], job: DispatchJob) -> Job:
    return dispatch.bind(call.caller, job, call.arguments)


def record_dispatch_job(call: Call[ops.RecordDispatchJob], job: DispatchJob) -> Job:
    return dispatch.record(call.caller, job, call.arguments)


def get_dispatch_job(call: Call[ops.GetDispatchJob], job: DispatchJob) -> Job:
    return dispatch.describe(job)


def get_dispatch_file(call: Call[ops.GetDispatchFile], job: DispatchJob, sha256: str) -> File:
    return File.of(*dispatch.kept_file(job, sha256))
