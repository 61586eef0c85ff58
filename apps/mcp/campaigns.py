from typing import Annotated, Any

from pydantic import Field

from apps.accounts.users import Caller
from apps.agents.access import task_if_any
from apps.campaigns import access, autopilot, compare, consult, export, guide, resume, start, status, submit, waiting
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
from apps.campaigns.documents import Delivered, Listed, Patch, Run, Status
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Assessment
from apps.campaigns.scaffold import scaffold
from apps.campaigns.starter import Scaffolded
from apps.documents import Arguments, Document, Line, PathText
from apps.errors import Invalid
from apps.mcp import markers
from apps.mcp.paging import Paged
from apps.mcp.server import not_started_by_us, tools
from apps.mcp.tasks import UnderTask

PATCH_PAGE = 6000
WORKLOADS_SHOWN = 8
WaitSeconds = Annotated[float, Field(ge=0, description="How long to wait for a verdict; at most 20.")]


def _shorten(assessment: Assessment | None) -> None:
    """A suite may have a thousand workloads. An agent gets those in trouble, and then those that moved most."""
    rows = assessment.metrics if assessment else []
    workloads = [row for row in rows if row.role == "workload"]
    workloads.sort(key=lambda row: (row.guard_state in (None, "held"), -abs(row.change_pct or 0)))
    if assessment and (left_out := workloads[WORKLOADS_SHOWN:]):
        assessment.metrics = [row for row in rows if row.role != "workload"] + workloads[:WORKLOADS_SHOWN]
        assessment.warnings.append(f"{len(left_out)} more workloads are on the campaign's page.")


class Awaited(Status):
    receipt_marker: str | None


class Which(Arguments):
    campaign_id: Line | None = Field(None, description="The `id` that campaign_start gave.")
    directory: PathText | None = Field(None, description="Instead of the id: the campaign's `directory`.")

    def find(self, caller: Caller) -> Campaign:
        if self.campaign_id:
            return access.get_campaign(caller, self.campaign_id)
        if not self.directory:
            raise Invalid("invalid_arguments", "Send campaign_id. campaign_list shows the ids.")
        return access.campaign_at(caller, self.directory)


class Waiting(Which, UnderTask):
    wait_seconds: WaitSeconds = 20

    def verdict(self, caller: Caller, campaign: Campaign, attempt: Attempt | None = None) -> Status:
        task, pilot = task_if_any(caller, self.task_id), campaign.pilot()
        piloting = task and pilot and task.id == pilot.task_id
        if not (piloting and attempt):  # its measurement waits for its turn to end
            waiting.wait_briefly(campaign, self.wait_seconds, attempt)
        report = status.report(campaign, attempt, to=caller)
        _shorten(report.assessment)
        shown = report.pending.attempt_id if report.pending else report.attempt_id
        awaited = task.awaited.filter(thing=shown).first() if task else None
        if awaited is None:
            return report
        if report.pending and piloting:
            report.message = "Submitted. End your turn now: it is then measured, and you are woken with the verdict."
        elif report.pending:
            how = "call defer_task with" if caller.bounds else "call wait with"
            report.message += f" To wait at no cost, {how} the id {awaited.thing}."
        marker = None if report.pending else markers.for_this_call(caller)(awaited)
        return Awaited(**dict(report), receipt_marker=marker)


class Round(RoundArguments, Waiting):
    pass


class Final(FinalArguments, Waiting):
    pass


class Knowledge(KnowledgeArguments, Which):
    pass


class Resume(ResumeArguments, Which):
    pass


class Auto(AutoArguments, Which):
    pass


class Export(Paged, Which):
    pass


class PatchPage(Patch):
    next_offset: int | None


class AwaitedRun(Run):
    receipt_marker: str | None


class WaitingForRun(UnderTask):
    wait_seconds: WaitSeconds = 20

    def run(self, caller: Caller, run_id: str) -> Run:
        waiting.wait_briefly(access.get_run(caller, run_id), self.wait_seconds)
        run, task = compare.describe(access.get_run(caller, run_id)), task_if_any(caller, self.task_id)
        _shorten(run.assessment)
        awaited = task.awaited.filter(thing=run.attempt_id).first() if task and run.verdict else None
        return AwaitedRun(**dict(run), receipt_marker=markers.for_this_call(caller)(awaited)) if awaited else run


class Compare(WaitingForRun, RunArguments):
    pass


class WhichRun(WaitingForRun):
    run_id: Line


class Search(Paged):
    session: Line | None = None
    state: Campaign.State | None = None


class CampaignPage(Document):
    count: int
    next_offset: int | None
    campaigns: list[Listed]


@tools.offer()
def campaign_scaffold(caller: Caller, arguments: ScaffoldArguments) -> Scaffolded:
    """Write a small runnable project, its protocol and a campaign.toml, to copy from or to try a campaign on."""
    return scaffold(caller, arguments)


@tools.offer(schema=StartWithConfig)
def campaign_start(caller: Caller, arguments: dict[str, Any]) -> Status:
    """Freeze a baseline and a protocol. Needs repo, include, measure_command and quality_command, here or in config.

    Paths are on the server: relative to the Session's workspace, or in a granted folder (see session_list).
    No shell runs the commands. They may use {python}, {protocol}, {candidate}, {baseline}, {result} and {seed}.
    """
    return status.report(start.start(caller, start.read_arguments(caller, arguments)))


@tools.offer()
def campaign_check(caller: Caller, arguments: Waiting) -> Status:
    """Try the protocol without using a round: its noise, the time it needs, and whether it runs the candidate."""
    campaign = arguments.find(caller)
    return arguments.verdict(
        caller, campaign, submit.submit_check(caller, campaign, task_if_any(caller, arguments.task_id))
    )


@tools.offer()
def campaign_round(caller: Caller, arguments: Round) -> Status:
    """Measure a candidate against the baseline. If next_action is `wait`, call campaign_status for the verdict."""
    campaign = arguments.find(caller)
    return arguments.verdict(
        caller,
        campaign,
        submit.submit_round(caller, campaign, arguments.only(RoundArguments), task_if_any(caller, arguments.task_id)),
    )


@tools.offer(read_only=True)
def campaign_status(caller: Caller, arguments: Waiting) -> Status:
    """Where a campaign stands, with its newest assessment. While an attempt is pending, this waits for it."""
    return arguments.verdict(caller, arguments.find(caller))


@tools.offer()
def campaign_final(caller: Caller, arguments: Final) -> Status:
    """Measure the best candidate afresh, once, and end the campaign. Only this verdict is a claim."""
    campaign = arguments.find(caller)
    return arguments.verdict(
        caller,
        campaign,
        submit.submit_final(caller, campaign, arguments.only(FinalArguments), task_if_any(caller, arguments.task_id)),
    )


@tools.offer()
def campaign_knowledge(caller: Caller, arguments: Knowledge) -> Delivered:
    """Search the Project's library and an optimisation handbook. What you get is recorded with your next round."""
    return consult.deliver(caller, arguments.find(caller), arguments.only(KnowledgeArguments))


@tools.offer()
def campaign_resume(caller: Caller, arguments: Resume) -> Status:
    """Unblock a campaign after an INCONCLUSIVE attempt, once its cause is mended."""
    return resume.resume(caller, arguments.find(caller), arguments.only(ResumeArguments))


@tools.offer()
def campaign_recover(caller: Caller, arguments: Which) -> Status:
    """Settle a pending attempt from the records that exist. Launches nothing."""
    campaign = arguments.find(caller)
    resume.recover(caller, campaign)
    return status.report(campaign)


@tools.offer(to=not_started_by_us)
def campaign_auto(caller: Caller, arguments: Auto) -> Status:
    """Give a campaign to one of the server's own agents, which takes it to the final in the Task `pilot_task_id`."""
    campaign = arguments.find(caller)
    autopilot.engage(caller, campaign, arguments.only(AutoArguments))
    return status.report(campaign)


@tools.offer(read_only=True)
def campaign_export(caller: Caller, arguments: Export) -> PatchPage:
    """The best candidate as a patch against the baseline, for `git apply`. A long one comes in pages."""
    whole, end = export.described(arguments.find(caller)), arguments.offset + PATCH_PAGE
    page = {"patch": whole.patch[arguments.offset : end], "next_offset": end if end < len(whole.patch) else None}
    return PatchPage(**dict(whole) | page)


@tools.offer()
def compare_commands(caller: Caller, arguments: Compare) -> Run:
    """Measure two commands against each other once. While `verdict` is null, call comparison_status."""
    attempt = compare.compare(caller, arguments.only(RunArguments), task_if_any(caller, arguments.task_id))
    return arguments.run(caller, attempt.campaign_id)


@tools.offer(read_only=True)
def comparison_status(caller: Caller, arguments: WhichRun) -> Run:
    """A single comparison's verdict. While it is being measured, this waits for it."""
    return arguments.run(caller, arguments.run_id)


@tools.resource("sciencediscovery://guide", name="guide", mime_type="text/markdown")  # type: ignore[untyped-decorator]
def entry_guide() -> str:
    """How to turn "make this faster without losing quality" into a protocol, check it, iterate and report."""
    return guide.text()


@tools.offer(read_only=True)
def campaign_list(caller: Caller, arguments: Search) -> CampaignPage:
    """Your campaigns, newest first."""
    rows, place = arguments.page(access.find_campaigns(caller, arguments.session, arguments.state))
    return CampaignPage(campaigns=[status.listed(row) for row in rows], **place)
