from typing import Any

from apps.campaigns.models import Attempt, Campaign, Pilot
from apps.ledger.work import Obligation, WorkKind
from apps.runners.running.reconciler import Reconciler

reconciler = Reconciler("campaigns.advance", Attempt.objects.filter(verdict=""))


class Attempts(WorkKind):
    def execution_changed(self, owner_id: str, *, ended: bool) -> None:
        if ended:
            reconciler.wake(owner_id)

    def turn_ended(self, task_id: str) -> None:
        """An autopilot's attempt is not measured before its agent's turn has ended."""
        for attempt_id in reconciler.live.filter(campaign__pilots__task=task_id).values_list("id", flat=True):
            reconciler.wake(attempt_id)

    def progress(self, work_id: str) -> dict[str, Any]:
        from apps.campaigns import status

        attempt = Attempt.objects.get(pk=work_id)
        return {"campaign_id": attempt.campaign_id, "progress": status.pending_of(attempt).progress}

    def obligation(self, task_id: str) -> Obligation | None:
        """A Task on autopilot cannot finish until its campaign has a final."""
        from apps.campaigns import status
        from apps.campaigns.attempts import budget

        pilot = Pilot.objects.filter(task=task_id).select_related("campaign").first()
        if pilot is None or not budget.remaining_seconds(campaign := pilot.campaign):
            return None
        action, message = status.next_step(campaign)
        if action in ("report", "start_new"):
            return None
        advice = f"The campaign {campaign.id} has budget left, and has not had its final. {message}"
        return Obligation(campaign.id, campaign.name, campaign.get_absolute_url(), advice)

    def revisions_in_use(self) -> list[str]:
        """A campaign that nobody will finish releases its environment when its Session is archived."""
        unfinished = Campaign.objects.exclude(state=Campaign.State.COMPLETED).filter(session__archived=False)
        return [revision for revision in unfinished.values_list("plan_json__revision_id", flat=True) if revision]

    def uses_workspace(self, session_id: str, runner: str) -> bool:
        return reconciler.live.filter(campaign__session=session_id, campaign__plan_json__runner=runner).exists()
