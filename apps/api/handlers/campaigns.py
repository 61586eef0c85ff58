from pydantic import Field

from apps.accounts import masking
from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.handlers.verdicts import for_caller, task_of, wait_for_run, wait_for_verdict
from apps.api.operations import campaigns as ops
from apps.campaigns import access, status
from apps.campaigns.attempts import autopilot, compare, consult, resume, steps, submit
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Kind
from apps.campaigns.schemas import AttemptRecord, Delivered, Listed, Patch, Run, Status, StepRecord
from apps.campaigns.setup import start
from apps.campaigns.setup.scaffold import scaffold
from apps.campaigns.setup.starter import Scaffolded
from apps.campaigns.storage import drift, export
from apps.schemas import Document

PATCH_PAGE = 6000  # characters


class PatchPage(Patch):
    next_offset: int | None


class HistoryEntry(Document):
    attempt: str
    hypothesis: str
    verdict: str | None = None
    reason: str | None = None
    gain: float | None = Field(None, description="In per cent, or in the metric's unit if the rule is absolute.")


def scaffold_campaign(call: Call[ops.ScaffoldCampaign]) -> Scaffolded:
    return scaffold(call.caller, call.arguments)


def start_campaign(call: Call[ops.StartCampaign]) -> Status:
    return status.report(start.start(call.caller, start.read_arguments(call.caller, call.data, call.spell)))


def check_campaign(call: Call[ops.CheckCampaign], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, submit.submit_check(call.caller, campaign, task_of(call)))


def submit_round(call: Call[ops.SubmitRound], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, submit.submit_round(call.caller, campaign, call.arguments, task_of(call)))


def submit_final(call: Call[ops.SubmitFinal], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, submit.submit_final(call.caller, campaign, call.arguments, task_of(call)))


def get_campaign(call: Call[ops.GetCampaign], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, None)


def resume_campaign(call: Call[ops.ResumeCampaign], campaign: Campaign) -> Status:
    return for_caller(call, resume.resume(call.caller, campaign, call.arguments))


def recover_campaign(call: Call[ops.RecoverCampaign], campaign: Campaign) -> Status:
    resume.recover(call.caller, campaign)
    return for_caller(call, status.report(campaign, to=call.caller))


def deliver_knowledge(call: Call[ops.DeliverKnowledge], campaign: Campaign) -> Delivered:
    return consult.deliver(call.caller, campaign, call.arguments)


def engage_autopilot(call: Call[ops.EngageAutopilot], campaign: Campaign) -> Status:
    autopilot.engage(call.caller, campaign, call.arguments)
    return for_caller(call, status.report(campaign))


def list_campaigns(call: Call[ops.ListCampaigns]) -> Page[Listed]:
    return Page(access.find_campaigns(call.caller, call.arguments.session, call.arguments.state), status.listed)


def list_history(call: Call[ops.ListHistory], campaign: Campaign) -> Page[HistoryEntry]:
    scores = not drift.check(campaign, thorough=False)

    def entry(attempt: Attempt) -> HistoryEntry:
        found = status.record_of(campaign, attempt, scores=scores).assessment
        judged = {"verdict": found.verdict, "reason": found.reason, "gain": found.gain} if found else {}
        return HistoryEntry.model_validate({"attempt": str(attempt), "hypothesis": attempt.note, **judged})

    return Page(campaign.attempts.exclude(kind=Kind.CHECK), entry)


def list_attempts(call: Call[ops.ListAttempts], campaign: Campaign) -> Page[AttemptRecord]:
    scores = not drift.check(campaign, thorough=False)
    return Page(campaign.attempts.all(), lambda row: status.record_of(campaign, row, scores=scores))


def list_steps(call: Call[ops.ListSteps], campaign: Campaign, attempt: Attempt) -> Page[StepRecord]:
    mask = masking.for_project(campaign.stream)
    return Page(steps.steps_of(attempt), lambda row: steps.record_of(row, mask))


def export_campaign(call: Call[ops.ExportCampaign], campaign: Campaign) -> Patch:
    return export.described(campaign)


def export_in_pages(call: Call[ops.ExportInPages], campaign: Campaign) -> PatchPage:
    whole, begin = export.described(campaign), call.arguments.offset
    end = begin + PATCH_PAGE
    page = {"patch": whole.patch[begin:end], "next_offset": end if end < len(whole.patch) else None}
    return PatchPage(**dict(whole) | page)


def get_patch(call: Call[ops.GetPatch], campaign: Campaign) -> File:
    return File.of(f"{campaign.id}.patch", export.patch(campaign))


def get_evidence(call: Call[ops.GetEvidence], campaign: Campaign) -> File:
    return File(f"{campaign.id}.tar.gz", *export.archive(campaign))


def get_report(call: Call[ops.GetReport], campaign: Campaign) -> File:
    from apps.campaigns.reports import report

    return File.of(f"{campaign.id}.html", report.render(report.data_of(campaign)).encode())


def compare_commands(call: Call[ops.CompareCommands]) -> Run:
    return wait_for_run(call, compare.compare(call.caller, call.arguments, task_of(call)).campaign)


def get_run(call: Call[ops.GetRun], run: Campaign) -> Run:
    return wait_for_run(call, run)


def list_runs(call: Call[ops.ListRuns]) -> Page[Run]:
    return Page(access.find_runs(call.caller, call.arguments.session), describe_all=compare.describe_each)
