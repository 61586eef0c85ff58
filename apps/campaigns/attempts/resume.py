"""Get a campaign going again: after an inconclusive attempt, or after whatever drove one has died."""

from django.db import transaction
from django.utils import timezone

from apps.accounts.users import Caller
from apps.campaigns import status
from apps.campaigns.arguments import ResumeArguments
from apps.campaigns.attempts import advance
from apps.campaigns.models import Campaign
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
        if all(map(transport.is_gone, campaign.plan.runners)):
            raise Conflict("runner_deleted", status.RUNNER_DELETED)
        # Rounds that run side by side may have met one cause together.
        causes = campaign.unresumed()
        if campaign.state != Campaign.State.BLOCKED or (attempt := causes.order_by("settled_at").last()) is None:
            raise Conflict("not_blocked", f"The campaign is {campaign.state}, so there is nothing to resume.")
        if (lost := campaign.lost_attempt()) and lost.outcome and not arguments.confirm_cleanup:
            message = f"{lost}: {lost.outcome['assessment']['message']} When you have, resume with --confirm-cleanup."
            raise Conflict("cleanup_unconfirmed", message)
        causes.update(resume_reason=arguments.reason)
        campaign.state, campaign.blocked_reason, campaign.folder_due_at = Campaign.State.ACTIVE, "", timezone.now()
        campaign.save(update_fields=["state", "blocked_reason", "folder_due_at"])
        events.append(campaign.stream, campaign.id, "campaign.resumed", caller, attempt=attempt.id, **arguments.plain())
    status.write_folder(campaign)
    return status.report(campaign)


def recover(caller: Caller, campaign: Campaign) -> None:
    """Settle the pending attempts from their records. It launches nothing, and skips those that a worker holds."""
    access.require(caller, campaign.session.project, Role.EDITOR)
    for attempt in campaign.pending():
        if attempt.runner and not transport.is_gone(attempt.runner):
            transport.connect(attempt.runner)  # without its records nothing can be settled
        with advance.holding(attempt.id) as lease:
            if lease:
                advance.step(attempt.id, lease, launch=False, give_up=not supervisor.is_running())
