"""`campaign status` must start quickly, so this imports nothing that runs or starts work."""

from pydantic import Field

from apps.accounts import masking
from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.handlers.verdicts import wait_for_verdict
from apps.api.operations import records as ops
from apps.campaigns import access, status
from apps.campaigns.attempts import steps
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Kind
from apps.campaigns.schemas import AttemptRecord, Listed, Patch, Status, StepRecord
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


def get_campaign(call: Call[ops.GetCampaign], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, None)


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
