"""`campaign status` must start quickly, so this imports nothing that runs or starts work."""

from apps.accounts import masking
from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.handlers.verdicts import wait_for_verdict
from apps.api.operations import records as ops
from apps.campaigns import access, history, status
from apps.campaigns.attempts import steps
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Kind
from apps.campaigns.schemas import AttemptRecord, Listed, Patch, Status, StepRecord
from apps.campaigns.storage import drift, export

PATCH_PAGE = 6000  # characters


class PatchPage(Patch):
    next_offset: int | None


def get_campaign(call: Call[ops.GetCampaign], campaign: Campaign) -> Status:
    named = call.arguments.attempt_id
    return wait_for_verdict(call, campaign, access.get_attempt(campaign, named) if named else None, is_new=False)


def list_campaigns(call: Call[ops.ListCampaigns]) -> Page[Listed]:
    return Page(access.find_campaigns(call.caller, call.arguments.session, call.arguments.state), status.listed)


def list_history(call: Call[ops.ListHistory], campaign: Campaign) -> Page[history.HistoryEntry]:
    drift.check(campaign, thorough=False)
    attempts = campaign.attempts.filter(kind__in=[Kind.ROUND, Kind.FINAL]).defer("changes", "facts_json")
    return Page(attempts, lambda attempt: history.entry(campaign, attempt))


def list_attempts(call: Call[ops.ListAttempts], campaign: Campaign) -> Page[AttemptRecord]:
    scores = not drift.check(campaign, thorough=False)
    return Page(campaign.attempts.all(), lambda row: status.record_of(campaign, row, scores=scores))


def list_steps(call: Call[ops.ListSteps], campaign: Campaign, attempt: Attempt) -> Page[StepRecord]:
    mask = masking.for_project(campaign.stream)
    return Page(steps.steps_of(attempt), lambda row: steps.record_of(row, mask))


def export_campaign(call: Call[ops.ExportCampaign], campaign: Campaign) -> Patch:
    return export.described(campaign, call.arguments)


def export_in_pages(call: Call[ops.ExportInPages], campaign: Campaign) -> PatchPage:
    whole, begin = export.described(campaign, call.arguments), call.arguments.offset
    end = begin + PATCH_PAGE
    page = {"patch": whole.patch[begin:end], "next_offset": end if end < len(whole.patch) else None}
    return PatchPage(**dict(whole) | page)


def get_patch(call: Call[ops.GetPatch], campaign: Campaign) -> File:
    return File.of(f"{campaign.id}.patch", export.patch(campaign, call.arguments))


def get_evidence(call: Call[ops.GetEvidence], campaign: Campaign) -> File:
    return File(f"{campaign.id}.tar.gz", *export.archive(campaign))


def get_report(call: Call[ops.GetReport], campaign: Campaign) -> File:
    from apps.campaigns.reports import report

    return File.of(f"{campaign.id}.html", report.render(report.data_of(campaign)).encode())
