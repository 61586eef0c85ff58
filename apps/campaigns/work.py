from typing import Any

from django.db import transaction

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
        """A Task on autopilot cannot finish until its campaign has a final, unless another is left to run that."""
        from apps.campaigns import status
        from apps.campaigns.attempts import budget, piloting

        pilot = Pilot.objects.filter(task=task_id).select_related("campaign").first()
        if pilot is None or not budget.remaining_seconds(campaign := pilot.campaign):
            return None
        if transaction.get_connection().in_atomic_block and campaign.pilots.count() > 1:
            # Two agents that finish at once would each leave the final to the other. They take turns on this row.
            campaign.pilots.select_for_update().order_by("id").first()
        if piloting.others_at_work(campaign, task_id):
            return None
        action, message = status.next_step(campaign)
        if action in ("report", "start_new"):
            return None
        advice = f"The campaign {campaign.id} has budget left, and has not had its final. {message}"
        return Obligation(campaign.id, campaign.name, campaign.get_absolute_url(), advice)

    def revisions_in_use(self) -> list[str]:
        """A campaign that nobody will finish releases its environment when its Session is archived."""
        unfinished = Campaign.objects.exclude(state=Campaign.State.COMPLETED).filter(session__archived=False)
        rows = unfinished.values_list("plan_json__revision_id", "plan_json__other_runners")
        found = [one for first, others in rows for one in (first, *(other["revision_id"] for other in others or []))]
        return list(filter(None, found))

    def uses_workspace(self, session_id: str, runner: str) -> bool:
        return reconciler.live.filter(campaign__session=session_id, runner=runner).exists()
