"""Task packs, and dispatch jobs. Once started, a pack's campaign is worked with the campaign tools."""

from pydantic import Field

from apps.accounts.users import Caller
from apps.agents.access import task_if_any
from apps.benchmarks import catalogue, dispatch, use
from apps.benchmarks.arguments import (
    BindArguments,
    PackRunArguments,
    PrepareArguments,
    RecordArguments,
    SessionArguments,
    ShowArguments,
)
from apps.benchmarks.documents import Catalogue, Dispatched, Job, PackDetails
from apps.campaigns import status
from apps.campaigns.documents import Run, Status
from apps.documents import Arguments, Line
from apps.mcp.campaigns import WaitingForRun
from apps.mcp.server import not_started_by_us, tools


class PackRun(WaitingForRun, PackRunArguments):
    pass


class WhichJob(Arguments):
    job: Line = Field(description="The `id` that dispatch_prepare gave.")


class Bind(BindArguments, WhichJob):
    pass


class Record(RecordArguments, WhichJob):
    pass


@tools.offer(read_only=True)
def benchmark_list(caller: Caller, arguments: Arguments) -> Catalogue:
    """The task packs: ready-made optimisation tasks, each with a baseline and its checks."""
    return catalogue.describe()


@tools.offer(read_only=True)
def benchmark_show(caller: Caller, arguments: ShowArguments) -> PackDetails:
    """A pack's task, and any hardware or library that the Runner lacks for it."""
    return use.show(caller, arguments)


@tools.offer()
def benchmark_start(caller: Caller, arguments: SessionArguments) -> Status:
    """Freeze a pack into a campaign, of exactly so many rounds. Edit the files in `repo`, then use campaign_round."""
    return status.report(use.start_campaign(caller, arguments))


@tools.offer()
def benchmark_run(caller: Caller, arguments: PackRun) -> Run:
    """Measure one candidate for a pack once, with no campaign. While `verdict` is null, call comparison_status."""
    attempt = use.run(caller, arguments.only(PackRunArguments), task_if_any(caller, arguments.task_id))
    return arguments.run(caller, attempt.campaign_id)


# The server's own agents hand work on with create_task.
@tools.offer(to=not_started_by_us)
def dispatch_prepare(caller: Caller, arguments: PrepareArguments) -> Job:
    """Write down work for a new conversation of your own kind of agent. Then call dispatch_claim."""
    return dispatch.describe(dispatch.get_job(caller, dispatch.prepare(caller, arguments).id))


@tools.offer(to=not_started_by_us)
def dispatch_claim(caller: Caller, arguments: WhichJob) -> Dispatched:
    """Dispatch a job. Only if `may_create` is true, open a conversation with your host's own tool, on `prompt`."""
    return dispatch.dispatch(caller, dispatch.get_job(caller, arguments.job))


@tools.offer(to=not_started_by_us)
def dispatch_bind(caller: Caller, arguments: Bind) -> Job:
    """Tie a job to the conversation that was opened for it."""
    return dispatch.bind(caller, dispatch.get_job(caller, arguments.job), arguments)


@tools.offer(to=not_started_by_us)
def dispatch_record(caller: Caller, arguments: Record) -> Job:
    """Keep what the host reports of that conversation, with its usage and deliverables."""
    return dispatch.record(caller, dispatch.get_job(caller, arguments.job), arguments)


@tools.offer(read_only=True, to=not_started_by_us)
def dispatch_status(caller: Caller, arguments: WhichJob) -> Job:
    """How a job stands. Only `final` is a result: without it, report the work as incomplete."""
    return dispatch.describe(dispatch.get_job(caller, arguments.job))
