"""Fetch campaigns for a caller, with the access check. Nothing else may fetch them for a user."""

from pathlib import Path

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts.users import Caller
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.storage import folder
from apps.errors import Conflict, Invalid, NotFound
from apps.ledger import events
from apps.projects import access


def visible_campaigns(caller: Caller) -> QuerySet[Campaign]:
    """The campaigns that the caller may see, including single comparisons."""
    rows = Campaign.objects.filter(session__in=access.visible_sessions(caller))
    return rows.select_related("session__project", "best", "latest")


def find_campaigns(caller: Caller, session_id: str | None = None, state: str | None = None) -> QuerySet[Campaign]:
    wanted = {"session": session_id, "state": state}
    return visible_campaigns(caller).filter(one_off=False, **{name: value for name, value in wanted.items() if value})


def find_runs(caller: Caller, session_id: str | None = None) -> QuerySet[Campaign]:
    rows = visible_campaigns(caller).filter(one_off=True, latest__isnull=False)
    return rows.filter(session=session_id) if session_id else rows


def get_run(caller: Caller, run_id: str) -> Campaign:
    if run := find_runs(caller).filter(pk=run_id).first():
        return run
    raise NotFound("run_not_found", f"You have no run with the id {run_id!r}. `run` prints it as `id`.")


def get_campaign(caller: Caller, campaign_id: str) -> Campaign:
    return access.by_id(visible_campaigns(caller), campaign_id, "campaign_not_found", "campaign")


def named_campaign(caller: Caller, campaign_id: str | None, directory: str | None) -> Campaign:
    """Find a campaign by its id or its stored path. The folder is not read: the caller may have no right to it."""
    if campaign_id:
        return get_campaign(caller, campaign_id)
    if not directory:
        raise Invalid("invalid_arguments", "Send campaign_id. campaign_list shows the ids.")
    if campaign := visible_campaigns(caller).filter(directory=directory.rstrip("/")).first():
        return campaign
    raise NotFound("campaign_not_found", "You have no campaign in that directory. Send its full path, or the id.")


def get_attempt(campaign: Campaign, attempt_id: str) -> Attempt:
    if attempt := campaign.attempts.filter(pk=attempt_id).first():
        return attempt
    raise NotFound("attempt_not_found", f"This campaign has no attempt with the id {attempt_id!r}.")


def get_round(campaign: Campaign, number: int) -> Attempt | None:
    """A round that has been judged, or None for 0, which stands for the baseline."""
    if number == 0:
        return None
    if attempt := campaign.rounds().exclude(verdict="").filter(number=number).first():
        return attempt
    raise NotFound("round_not_found", f"This campaign has no round {number} with a PASS or a FAIL. See its history.")


def campaign_of_repo(caller: Caller, folder: Path) -> Campaign | None:
    """The newest campaign of the repo that a folder lies in, for the console."""
    found = find_campaigns(caller).filter(plan_json__repo__in=[str(one) for one in (folder, *folder.parents)])
    return max(found, key=lambda campaign: len(campaign.plan_json["repo"]), default=None)


def campaign_in(caller: Caller, directory: Path) -> Campaign:
    """The campaign in a folder, for the console. A moved folder updates the stored path; a copy is refused."""
    directory = directory.resolve()
    campaign = visible_campaigns(caller).filter(pk=folder.campaign_id_in(directory)).first()
    if campaign is None:
        raise NotFound(
            "campaign_not_found",
            f"The campaign in {directory} belongs to another data directory. Set SCIENCEDISCOVERY_HOME to that one; "
            "`sciencediscovery dashboard` can report on the folder from anywhere.",
        )
    if campaign.path != directory:
        if folder.is_present(campaign):
            raise Conflict("campaign_copied", f"{directory} is a copy. The campaign itself is in {campaign.path}.")
        with transaction.atomic():
            campaign.directory = str(directory)
            campaign.save(update_fields=["directory"])
            events.append(campaign.stream, campaign.id, "campaign.moved", caller)
    return campaign
