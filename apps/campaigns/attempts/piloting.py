"""The rules that apply to a campaign while it is on autopilot."""

from datetime import timedelta

from django.db.models import Max, Sum
from django.utils import timezone

from apps.agents.lifecycle import scheduler
from apps.agents.models import Task, Turn
from apps.agents.setup import preferences
from apps.campaigns.arguments import Usage
from apps.campaigns.models import Attempt, Campaign, Pilot
from apps.campaigns.rules.records import Kind
from apps.errors import Conflict

MAX_HOLD = timedelta(seconds=60)


def admit(campaign: Campaign, task: Task | None) -> Pilot | None:
    """The campaign's Pilot, if any. Others may not submit meanwhile, or its rounds and tokens would not add up."""
    pilot = campaign.pilot()
    if pilot and (task is None or task.id != pilot.task_id):
        message = f"The campaign is on autopilot. To take it back, cancel the Task {pilot.task_id}."
        raise Conflict("on_autopilot", message, task=pilot.task_id)
    return pilot


def author_of(campaign: Campaign, task: Task | None) -> tuple[str, str]:
    """The agent and the model behind a round: known for our own agents, and otherwise the campaign's labels."""
    if task and task.profile:
        return task.profile.harness, preferences.model_of(task)
    return campaign.plan.agent, campaign.plan.model


def holds_back(attempt: Attempt) -> bool:
    """Whether the attempt must wait for the agent's turn to end, whose processes would disturb the measurement."""
    pilot = attempt.campaign.pilot()
    return bool(pilot and scheduler.live_turn(pilot.task) and timezone.now() < attempt.created_at + MAX_HOLD)


def token_usage(attempt: Attempt) -> tuple[Usage | None, int]:
    """An attempt's token usage, and the last turn counted. A round has the turns since the last, and a final all."""
    pilot = Pilot.objects.filter(campaign=attempt.campaign_id, task__awaited__target_id=attempt.id).first()
    if pilot is None or attempt.kind == Kind.CHECK:
        return attempt.usage and Usage.model_validate(attempt.usage), 0
    turns = pilot.task.turns.exclude(state__in=Turn.LIVE)
    if attempt.kind == Kind.ROUND:
        turns = turns.filter(number__gt=pilot.counted)
    sums = turns.aggregate(
        read=Sum("input_tokens"), output=Sum("output_tokens"), cached=Sum("cached_tokens"), last=Max("number")
    )
    # A sum skips the turns that reported nothing. Only one whose harness never started is known to have cost nothing.
    if sums["read"] is None or turns.filter(input_tokens=None).exclude(launched_at=None).exists():
        return None, sums["last"] or 0
    usage = Usage(input_tokens=sums["read"], output_tokens=sums["output"], cached_input_tokens=sums["cached"])
    return usage, sums["last"]
