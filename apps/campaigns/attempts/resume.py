"""Get a campaign going again: after an inconclusive attempt, or after whatever drove one has died."""

from django.db import transaction
from django.utils import timezone

from apps.accounts.users import Caller
from apps.campaigns import status
from apps.campaigns.arguments import ResumeArguments
from apps.campaigns.attempts import advance
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.schemas import Status
from apps.campaigns.storage import drift
from apps.errors import Conflict
from apps.ledger import events
from apps.projects import access
from apps.projects.models import Role
from apps.runners import transport
from apps.runners.running import supervisor


def resume(caller: Caller, campaign: Campaign, arguments: ResumeArguments) -> Status:
    access.require(caller, campaign.session.project, Role.EDITOR)
    drift.check(campaign, thorough=True)
    with transaction.atomic():
        campaign = Campaign.objects.select_for_update().get(pk=campaign.pk)
        if campaign.drifted:
            raise Conflict(
                "campaign_drifted", f"{campaign.blocked_reason} This cannot be resumed; start a new campaign."
            )
        if transport.is_gone(campaign.plan.runner):
            raise Conflict("runner_deleted", status.RUNNER_DELETED)
        attempt = campaign.latest
        if campaign.state != Campaign.State.BLOCKED or attempt is None or attempt.outcome is None:
            raise Conflict("not_blocked", f"The campaign is {campaign.state}, so there is nothing to resume.")
        if attempt.outcome["cleanup_unknown"] and not arguments.confirm_cleanup:
            message = f"{campaign.blocked_reason} When you have, resume with --confirm-cleanup."
            raise Conflict("cleanup_unconfirmed", message)
        Attempt.objects.filter(pk=attempt.pk).update(resume_reason=arguments.reason)
        campaign.state, campaign.blocked_reason, campaign.folder_due_at = Campaign.State.ACTIVE, "", timezone.now()
        campaign.save(update_fields=["state", "blocked_reason", "folder_due_at"])
        events.append(campaign.stream, campaign.id, "campaign.resumed", caller, attempt=attempt.id, **arguments.plain())
    status.write_folder(campaign)
    return status.report(campaign)


def recover(caller: Caller, campaign: Campaign) -> None:
    """Settle the pending attempt from its records. It launches nothing, and skips an attempt that a worker holds."""
    access.require(caller, campaign.session.project, Role.EDITOR)
    if attempt := campaign.pending():
        if not transport.is_gone(campaign.plan.runner):
            transport.connect(campaign.plan.runner)  # without its records nothing can be settled
        with advance.holding(attempt.id) as lease:
            if lease:
                advance.step(attempt.id, lease, launch=False, give_up=not supervisor.is_running())
