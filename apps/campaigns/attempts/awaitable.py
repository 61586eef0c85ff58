"""Attempts as things that a Task can await."""

from apps.agents.lifecycle import scheduler, state
from apps.agents.models import Awaited, Task
from apps.agents.waking import awaiting
from apps.campaigns import history, status
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Judgement, Verdict

OTHERS_SHOWN = 5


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
    assessment, (action, advice) = judgement.assessment, status.next_step(campaign, waits=False)
    facts: dict[str, object] = {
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
    more = {
        "diagnostics": assessment.diagnostics,
        "selection": judgement.selection.message
        if judgement.selection and assessment.verdict is Verdict.PASS
        else None,
        "profile": judgement.profile and judgement.profile.plain(),
        "others_rounds": _others_rounds(campaign, attempt),
    }
    facts |= {name: value for name, value in more.items() if value}
    scheduler.record_result(attempt.id, assessment.verdict, failed=assessment.verdict is not Verdict.PASS, facts=facts)


def _others_rounds(campaign: Campaign, attempt: Attempt) -> list[dict[str, object]]:
    """The newest rounds of the other agents on the same campaign."""
    others = Awaited.objects.filter(
        task__in=campaign.pilots.exclude(task__awaited__target_id=attempt.id).values("task")
    )
    rounds = campaign.rounds().exclude(verdict="").filter(pk__in=others.values("target_id")).order_by("-settled_at")
    return [history.entry(campaign, one).plain() for one in rounds.defer("changes", "facts_json")[:OTHERS_SHOWN]]
