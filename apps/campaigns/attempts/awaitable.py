"""Attempts as things that a Task can await."""

from apps.agents.lifecycle import scheduler, state
from apps.agents.models import Task
from apps.agents.waking import awaiting
from apps.campaigns import status
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Judgement, Verdict


def register(task: Task, attempt: Attempt, *, checked_on: bool) -> None:
    """Make a Task await an attempt. Call it in the transaction that stores the attempt."""
    campaign = attempt.campaign
    with state.changing(task):
        if not task.has_ended and task.project_id == campaign.stream:
            shown = {"title": f"{campaign.name}: {attempt}", "link": campaign.get_absolute_url()}
            awaiting.register(
                task, attempt.id, status="running", required=True, minutes=None if checked_on else 0, **shown
            )


def post(attempt: Attempt, campaign: Campaign, judgement: Judgement) -> None:
    """Report an attempt's verdict to the Tasks that await it. Call it in the transaction that stores the verdict."""
    assessment, (action, advice) = judgement.assessment, status.next_step(campaign)
    facts = {
        "title": f"{campaign.name}: {attempt}",
        "campaign_id": campaign.id,
        "verdict": assessment.verdict,
        "headline": assessment.headline[:1500],
        "campaign_state": campaign.state,
        "completed_rounds": campaign.completed_rounds,
        "reason_code": assessment.reason[:200],
        "log_tail": assessment.log_tail,
        "warnings": assessment.warnings[:3],
        "best_round": campaign.best.number if campaign.best else None,
        "next_action": action,
        "next": advice,
    }
    scheduler.record_result(attempt.id, assessment.verdict, failed=assessment.verdict is not Verdict.PASS, facts=facts)
