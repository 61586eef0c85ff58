"""What a campaign's rounds and time still allow."""

import itertools
from collections.abc import Iterable

from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from apps.campaigns.models import Campaign
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Kind
from apps.errors import Conflict
from apps.runners.models import Execution, Step

MIN_EVALUATION_SECONDS = 1


def elapsed_seconds(campaign: Campaign) -> float:
    """The time that a campaign has used, not counting the time for which all its attempts waited for a machine."""
    elapsed = ((campaign.ended_at or timezone.now()) - campaign.created_at).total_seconds() - campaign.waited_seconds
    if campaign.ended_at is None:
        elapsed -= uncounted_waits(campaign)
    # Only a final may come late. With a round still owed there can be none, so the campaign ends with its time.
    return min(elapsed, 60 * campaign.plan.max_minutes) if _rounds_owed(campaign) and not campaign.one_off else elapsed


def uncounted_waits(campaign: Campaign) -> float:
    """The seconds since `waits_counted_at` in which a block waited for a busy or unreachable machine, and none ran."""
    attempts = campaign.attempts.filter(Q(settled_at=None) | Q(settled_at__gt=campaign.waits_counted_at))
    first_step = Subquery(Step.objects.filter(execution=OuterRef("pk"), index=0).values("started_at"))
    blocks = Execution.objects.filter(owner__in=attempts.values("id")).annotate(began=first_step)
    stored_to_end, running, now = [], [], timezone.now()
    for stored, began, ended, ending in blocks.values_list("created_at", "began", "ended_at", "ending"):
        if ending and not began:
            waited = ending["queued_seconds"]
        else:
            waited = max(
                0, ((began or ended or now) - stored).total_seconds() - (ending["setup_seconds"] if ending else 0)
            )
        start = stored.timestamp() + waited
        end = max(start, (ended or now).timestamp())
        stored_to_end.append((stored.timestamp(), end))
        running.append((start, end))
    return _covered(stored_to_end) - _covered(running)


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of their union."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total, reached = total + max(0, end - max(start, reached)), max(reached, end)
    return total


def next_round(campaign: Campaign) -> int:
    """The lowest number that no round has. An inconclusive round gives its number back."""
    taken = set(campaign.rounds().values_list("number", flat=True))
    return next(number for number in itertools.count(1) if number not in taken)


def remaining_seconds(campaign: Campaign) -> float:
    return max(0, 60 * campaign.plan.max_minutes - elapsed_seconds(campaign))


def time_limit(campaign: Campaign, kind: Kind) -> float:
    plan, remaining = campaign.plan, remaining_seconds(campaign)
    if kind is Kind.RUN:
        return plan.evaluation_timeout_seconds
    if kind is not Kind.FINAL:
        return min(plan.evaluation_timeout_seconds, remaining - plan.final_reserve_seconds)
    # A late final is fair, since it measures only what was submitted in time. Cut short, it would be a dead end.
    if remaining < MIN_EVALUATION_SECONDS or campaign.final_has_begun:
        return plan.evaluation_timeout_seconds
    return min(plan.evaluation_timeout_seconds, max(remaining, plan.final_reserve_seconds))


def obstacle(campaign: Campaign, kind: Kind) -> Conflict | None:
    """Why an active campaign cannot have such an attempt now."""
    plan, done = campaign.plan, campaign.completed_rounds
    if campaign.one_off:
        return None if kind is Kind.RUN else Conflict("not_a_campaign", "A single comparison has no rounds or final.")
    if kind is Kind.FINAL:
        if owed := _rounds_owed(campaign):
            return owed
    elif campaign.final_has_begun:
        return Conflict("final_begun", "The final has begun, so the search is over. Run the final again.")
    elif kind is Kind.ROUND and done >= plan.rounds:
        return Conflict("rounds_used", f"All {plan.rounds} rounds are used. Run the final.")
    elif kind is Kind.ROUND and campaign.rounds().count() >= plan.rounds:
        return Conflict("rounds_used", f"All {plan.rounds} rounds are used or pending. Wait for their verdicts.")
    return time_used(plan, time_limit(campaign, kind))


def time_used(plan: Plan, limit: float) -> Conflict | None:
    """Why an attempt cannot begin with this time limit."""
    if limit < min(MIN_EVALUATION_SECONDS, plan.evaluation_timeout_seconds):
        return Conflict("time_used", f"The {plan.max_minutes:g} minutes are used, but for the final's reserve.")
    return None


def _rounds_owed(campaign: Campaign) -> Conflict | None:
    plan, done = campaign.plan, campaign.completed_rounds
    if plan.round_mode == "exact" and done < plan.rounds:
        return Conflict("rounds_left", f"This campaign needs exactly {plan.rounds} rounds, and has had {done}.")
    return None if done else Conflict("no_rounds", "The final needs at least one round before it.")
