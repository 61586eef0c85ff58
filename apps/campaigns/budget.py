"""What a campaign's rounds and time still allow."""

from django.utils import timezone

from apps.campaigns.models import Campaign
from apps.campaigns.rules.records import Kind
from apps.errors import Conflict

SHORTEST_EVALUATION_SECONDS = 1


def elapsed_seconds(campaign: Campaign) -> float:
    return ((campaign.ended_at or timezone.now()) - campaign.created_at).total_seconds()


def remaining_seconds(campaign: Campaign) -> float:
    return max(0, 60 * campaign.plan.max_minutes - elapsed_seconds(campaign))


def time_limit(campaign: Campaign, kind: Kind) -> float:
    """The final gets its reserve however late it comes: it measures only what the rounds submitted in time."""
    plan, remaining = campaign.plan, remaining_seconds(campaign)
    reserve = plan.final_reserve_seconds
    return min(plan.evaluation_timeout_seconds, max(remaining, reserve) if kind is Kind.FINAL else remaining - reserve)


def obstacle(campaign: Campaign, kind: Kind) -> Conflict | None:
    """Why an active campaign cannot have such an attempt now."""
    plan, done = campaign.plan, campaign.completed_rounds
    if kind is Kind.FINAL:
        if plan.round_mode == "exact" and done < plan.rounds:
            return Conflict("rounds_left", f"This campaign needs exactly {plan.rounds} rounds, and has had {done}.")
        if not done:
            return Conflict("no_rounds", "The final needs at least one round before it.")
    elif campaign.latest and campaign.latest.kind == Kind.FINAL:
        return Conflict("final_begun", "The final has begun, so the search is over. Run the final again.")
    elif kind is Kind.ROUND and done >= plan.rounds:
        return Conflict("rounds_used", f"All {plan.rounds} rounds are used. Run the final.")
    if time_limit(campaign, kind) < min(SHORTEST_EVALUATION_SECONDS, plan.evaluation_timeout_seconds):
        rest = "" if kind is Kind.FINAL else ", but for the final's reserve"
        return Conflict("time_used", f"The campaign's {plan.max_minutes:g} minutes are used{rest}.")
    return None
