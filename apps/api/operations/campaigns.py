"""Campaigns, and single comparisons."""

from apps.api.declare import operation
from apps.campaigns import arguments
from apps.schemas import Arguments, Line

ONE = "campaigns/<campaign>"


@operation(
    "POST campaigns/optimize",
    verdict=True,
    tool="campaigns/optimize",
    listed=("test", "bench", "build", "repo", "fixed", "rounds"),
    command="optimize",
)
class OptimizeRepo(arguments.OptimizeArguments):
    """Start a campaign from a repository's own tests and benchmark, which are frozen, and check it.

    MCP: Begin here. It also takes campaign_start's other settings.
    """


@operation(
    "POST campaigns/scaffold", status=201, tool="campaigns/campaign_scaffold", command="campaign scaffold DIRECTORY"
)
class ScaffoldCampaign(arguments.ScaffoldArguments):
    """Write a runnable starter: a small project, its protocol and campaign.toml."""


@operation("POST campaigns", status=201, unparsed=True, tool="campaigns/campaign_start", command="campaign start")
class StartCampaign(arguments.StartWithConfig):
    """Freeze a baseline and a protocol. Nothing is measured yet.

    MCP: Needs repo, include, measure_command and quality_command, here or in config. Paths are on the server: relative
    to the Session's workspace, or in a granted folder. No shell runs the commands. They may use {python}, {protocol},
    {candidate}, {baseline}, {result} and {seed}.

    REST: Paths lie in the Session's workspace, or in a granted folder. Required fields may come from `config`.
    """


@operation(f"POST {ONE}/check", verdict=True, page=True, tool="campaigns/campaign_check", command="campaign check")
class CheckCampaign(arguments.CheckArguments):
    """Try the protocol without using a round: its noise, the time it needs, and whether it runs the candidate."""


@operation(f"POST {ONE}/rounds", verdict=True, page=True, tool="campaigns/campaign_round", command="campaign round")
class SubmitRound(arguments.RoundArguments):
    """Measure a candidate against the baseline. Several may be pending at once.

    MCP: If next_action is `wait`, call campaign_status for the verdict.
    """


@operation(
    f"POST {ONE}/profiles", verdict=True, page=True, tool="campaigns/campaign_profile", command="campaign profile"
)
class ProfileCampaign(arguments.ProfileArguments):
    """Find the workload's hottest functions and lines with a profiler. It uses no round."""


@operation(
    f"POST {ONE}/final",
    verdict=True,
    page=True,
    tool="campaigns/campaign_final",
    command="campaign final",
    destructive=True,
)
class SubmitFinal(arguments.FinalArguments):
    """Measure the best candidate afresh, once, and end the campaign. Only this verdict is a claim."""


@operation(f"POST {ONE}/branch", status=201, idempotent=True, tool="campaigns/campaign_branch")
class CreateBranch(arguments.BranchArguments):
    """Commit the proved code to a new branch of the repo, and get the text for a pull request."""


@operation(f"GET {ONE}/proposal")
class GetProposal(arguments.ExportArguments):
    """The text for a pull request, and whether the work tree is what was proved."""

    commits: bool = False


@operation(f"GET {ONE}/markdown", media_type="text/markdown", page=True)
class GetMarkdown(arguments.ExportArguments):
    """The text for a pull request, as a file. It takes a single comparison's id too."""


@operation(f"POST {ONE}/resume", page=True, tool="campaigns/campaign_resume", command="campaign resume")
class ResumeCampaign(arguments.ResumeArguments):
    """Unblock a campaign after an inconclusive attempt, once its cause is mended."""


@operation(f"POST {ONE}/recover", page=True, tool="campaigns/campaign_recover", command="campaign recover")
class RecoverCampaign(Arguments):
    """Settle interrupted attempts from the records that exist. Launches nothing."""


@operation(f"POST {ONE}/knowledge", idempotent=True, tool="campaigns/campaign_knowledge", command="campaign knowledge")
class DeliverKnowledge(arguments.KnowledgeArguments):
    """Search the Project's library and an optimisation handbook. The next round records what was found."""


@operation(
    f"POST {ONE}/auto",
    status=201,
    page=True,
    tool="campaigns/campaign_auto",
    outside_only=True,
    command="campaign auto",
)
class EngageAutopilot(arguments.AutoArguments):
    """Have the server's own agents take a campaign to its final, in new Tasks."""


@operation("POST runs", verdict=True, tool="campaigns/compare_commands", undescribed=arguments.Measuring, command="run")
class CompareCommands(arguments.RunArguments):
    """Measure two commands, or two Git refs, against each other once, with no set-up.

    MCP: The metric and its sampling are set as in campaign_start. While `verdict` is null, call comparison_status.
    """


@operation("GET runs/<run>", verdict=True, tool="campaigns/comparison_status")
class GetRun(Arguments):
    """A single comparison, with its verdict once it has one."""


@operation("GET runs", role="user")
class ListRuns(Arguments):
    """Your single comparisons, newest first."""

    session: Line | None = None
