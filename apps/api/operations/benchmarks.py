"""Task packs, and dispatch jobs. Once started, a pack's campaign is a campaign like any other."""

from apps.api.declare import operation
from apps.benchmarks import arguments
from apps.campaigns.arguments import Placing
from apps.schemas import Arguments

JOB = "dispatch-jobs/<job>"


@operation("GET benchmarks", role="user", tool="benchmarks/benchmark_list", command="benchmarks list")
class ListPacks(Arguments):
    """The task packs: ready-made optimisation tasks, each with a baseline and its checks."""


@operation("GET benchmarks/<pack>", role="user", tool="benchmarks/benchmark_show", command="benchmarks show")
class GetPack(Placing):
    """A pack's task, and any hardware or library that the Runner lacks for it."""


@operation("GET benchmarks/<pack>/results", role="user")
class ComparePackResults(Arguments):
    """The finals of the campaigns that you can see, by condition, for each frozen protocol."""


@operation(
    "POST benchmark-campaigns", status=201, tool="benchmarks/benchmark_start", command="benchmarks session start"
)
class StartPackCampaign(arguments.SessionArguments):
    """Freeze a pack into a campaign of exactly so many rounds, and copy its baseline to a folder to work in.

    MCP: Edit the files in `repo`, then use campaign_round.
    """


@operation("POST benchmark-runs", verdict=True, tool="benchmarks/benchmark_run", command="benchmarks run")
class RunPack(arguments.PackRunArguments):
    """Measure one candidate for a pack once, with no campaign.

    MCP: While `verdict` is null, call comparison_status.
    """


@operation("POST benchmark-folders", role="staff", idempotent=True, command="benchmarks register PATH")
class RegisterPacks(arguments.FolderArguments):
    """Offer the lab's own packs."""


@operation("DELETE benchmark-folders", role="staff", command="benchmarks unregister PATH")
class UnregisterPacks(arguments.FolderArguments):
    """Stop offering them. Campaigns that have started go on."""


@operation("GET dispatch-jobs", role="user")
class ListDispatchJobs(Arguments):
    """Your dispatch jobs."""


@operation(
    "POST dispatch-jobs", status=201, tool="dispatch/dispatch_prepare", outside_only=True, command="agents prepare"
)
class PrepareDispatchJob(arguments.PrepareArguments):
    """Write down work for a new conversation of your own kind of agent.

    MCP: Then call dispatch_claim.
    """


@operation(f"POST {JOB}/dispatch", tool="dispatch/dispatch_claim", outside_only=True, command="agents dispatch")
class DispatchJob(Arguments):
    """Ask for leave to open a job's conversation. Only the first call is answered with `may_create: true`.

    MCP: Only then open one, with your host's own tool, on `prompt`.
    """


@operation(f"POST {JOB}/bind", idempotent=True, tool="dispatch/dispatch_bind", outside_only=True, command="agents bind")
class BindDispatchJob(arguments.BindArguments):
    """Tie a job to the conversation that was opened for it. Another conversation is then refused."""


@operation(
    f"POST {JOB}/records", idempotent=True, tool="dispatch/dispatch_record", outside_only=True, command="agents record"
)
class RecordDispatchJob(arguments.RecordArguments):
    """Keep what the host reports of that conversation, with its usage and deliverables."""


@operation(f"GET {JOB}", tool="dispatch/dispatch_status", outside_only=True, command="agents status")
class GetDispatchJob(Arguments):
    """How a job stands. Only its campaign's `final` is a result: without it, the work is incomplete."""


@operation(f"GET {JOB}/files/<sha256>", page=True)
class GetDispatchFile(Arguments):
    """A job's prompt, its receipt, an observation or an artifact."""
