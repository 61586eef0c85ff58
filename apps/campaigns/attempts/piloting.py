"""The rules that apply to a campaign while it is on autopilot."""

from datetime import timedelta

from django.db.models import Max, Sum
from django.utils import timezone

from apps.agents.lifecycle import scheduler
from apps.agents.models import Task, Turn
from apps.agents.setup import preferences
from apps.campaigns.arguments import Usage
from apps.campaigns.attempts import budget
from apps.campaigns.models import Attempt, Campaign, Pilot
from apps.campaigns.rules.records import Kind
from apps.errors import Conflict

MAX_HOLD = timedelta(seconds=60)


def pilot_of(campaign: Campaign, task: Task | None) -> Pilot | None:
    return next((pilot for pilot in campaign.open_pilots() if pilot.task_id == task.id), None) if task else None


def others_at_work(campaign: Campaign, task_id: str) -> list[Pilot]:
    """The campaign's other agents, but for those that have stopped for a person."""
    return [pilot for pilot in campaign.open_pilots() if pilot.task_id != task_id and not pilot.task.attention_code]


def admit(campaign: Campaign, kind: Kind, task: Task | None) -> Pilot | None:
    """The Task's Pilot, if any. Others may not submit meanwhile, or the rounds and their tokens would not add up."""
    pilot = pilot_of(campaign, task)
    if not pilot and (tasks := [other.task_id for other in campaign.open_pilots()]):
        message = f"The campaign is on autopilot. To take it back, cancel the Task {' and '.join(tasks)}."
        raise Conflict("on_autopilot", message, task=tasks[0])
    has_rounds_left = pilot and kind is Kind.FINAL and not budget.obstacle(campaign, Kind.ROUND)
    if pilot and has_rounds_left and others_at_work(campaign, pilot.task_id):
        message = (
            "Other agents are still at work. If you have no more ideas, call finish_task: the last runs the final."
        )
        raise Conflict("others_at_work", message)
    return pilot


def author_of(campaign: Campaign, task: Task | None) -> tuple[str, str]:
    """The agent and the model behind a round: known for our own agents, and otherwise the campaign's labels."""
    if task and task.profile:
        return task.profile.harness, preferences.model_of(task)
    return campaign.plan.agent, campaign.plan.model


def holds_back(attempt: Attempt) -> bool:
    """Whether the attempt must wait for the agent's turn to end, whose processes would disturb the measurement."""
    pilot = _submitter(attempt)
    return bool(pilot and scheduler.live_turn(pilot.task) and timezone.now() < attempt.created_at + MAX_HOLD)


def token_usage(attempt: Attempt) -> tuple[Usage | None, int]:
    """An attempt's token usage, and the last turn counted. A round has the turns since its agent's last round."""
    pilot = _submitter(attempt)
    if pilot is None or Kind(attempt.kind).is_aside:
        return attempt.usage and Usage.model_validate(attempt.usage), 0
    turns = Turn.objects.filter(task__in=attempt.campaign.pilots.values("task")).exclude(state__in=Turn.LIVE)
    if attempt.kind == Kind.ROUND:
        turns = turns.filter(task=pilot.task_id, number__gt=pilot.counted)
    sums = turns.aggregate(
        read=Sum("input_tokens"), output=Sum("output_tokens"), cached=Sum("cached_tokens"), last=Max("number")
    )
    # A sum skips the turns that reported nothing. Only one whose harness never started is known to have cost nothing.
    if sums["read"] is None or turns.filter(input_tokens=None).exclude(launched_at=None).exists():
        return None, sums["last"] or 0
    usage = Usage(input_tokens=sums["read"], output_tokens=sums["output"], cached_input_tokens=sums["cached"])
    return usage, sums["last"]


def _submitter(attempt: Attempt) -> Pilot | None:
    return Pilot.objects.filter(campaign=attempt.campaign_id, task__awaited__target_id=attempt.id).first()
