"""Give a campaign's queued attempts their Runners, and the rounds that have passed their turn against the best.

Rounds are measured against the baseline side by side. Only one at a time is held against the best, so the best cannot
change meanwhile.
"""

import collections

from django.db import transaction

from apps.campaigns.attempts import budget
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.measuring import pairing
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Assessment, Facts, Kind, Rival
from apps.campaigns.work import reconciler
from apps.ledger import leases
from apps.runners import transport
from apps.runners.daemon import nvidia
from apps.schemas import Document

Stage = Attempt.Stage
_OF_FACTS = {"sandboxed", "keep_apart"}
NO_SANDBOX_FOR_ANSWERS = "There is no sandbox, so nothing kept the candidate from reading the answers."


class Place(Document):
    """A Runner that an attempt may be given, as it was when the attempt was submitted."""

    runner: str
    sandboxed: bool
    keep_apart: bool
    slots: int = 1  # how many of the campaign's attempts it takes at once


def with_slots(place: Place, plan: Plan, facts: Facts) -> Place:
    """An attempt that holds one core, or only its GPUs, leaves room for others. Any other has the machine to itself."""
    machine, there = transport.machine(place.runner), facts.model_copy(update=place.model_dump(include=_OF_FACTS))
    if plan.shared and plan.gpus:
        place.slots = max(1, len(nvidia.usable_together(machine["gpus"], plan.gpus)) // plan.gpus)
    elif plan.shared or (plan.metric.can_share_a_core and pairing.may_share(plan, there) and not machine["gpus"]):
        place.slots = machine["cpus"]
    return place


def schedule(campaign: Campaign) -> None:
    """Move on whatever can. Call it in a transaction that has the campaign locked, after each change."""
    pending = list(campaign.pending().defer("changes"))
    passed = [attempt for attempt in pending if attempt.stage == Stage.PASSED]
    if passed and not any(attempt.stage == Stage.PROMOTING for attempt in pending):
        _move(passed[0], Stage.PROMOTING, rival=_rival(campaign, passed[0]))
    load = collections.Counter(one.runner for one in pending if one.stage in (Stage.MEASURING, Stage.PROMOTING))
    queued = [attempt for attempt in pending if attempt.stage == Stage.QUEUED]
    is_away = {
        runner: transport.is_gone(runner) or bool(transport.absence(runner))
        for runner in campaign.plan.runners
        if queued
    }
    for attempt in queued:
        places = [Place.model_validate(place) for place in attempt.places]
        usable = [place for place in places if not is_away[place.runner]]
        # With all of them away, it waits on one that can come back.
        usable = usable or [place for place in places if not transport.is_gone(place.runner)] or places
        place = min(usable, key=lambda one: load[one.runner] / one.slots)
        if load[place.runner] < place.slots:
            load[place.runner] += 1
            _begin(campaign, attempt, place)


def reschedule(attempt: Attempt, lease: leases.Lease, stage: Stage) -> Attempt:
    """Put an attempt in line for its next stage, and give it as it then is."""
    with transaction.atomic():
        campaign = Campaign.objects.select_for_update().get(pk=attempt.campaign_id)
        if lease.row.filter(stage=attempt.stage).exists():  # unless the scheduler has moved it on meanwhile
            lease.update(stage=stage)
        schedule(campaign)
    return Attempt.objects.select_related("campaign__session").get(pk=attempt.pk)


def _begin(campaign: Campaign, attempt: Attempt, place: Place) -> None:
    """Its time limit is set only now, so that a round which has queued cannot use the final's reserve."""
    attempt.runner, warnings = place.runner, list(attempt.facts.warnings)
    if campaign.plan.answers and not place.sandboxed:
        warnings.append(NO_SANDBOX_FOR_ANSWERS)
    limit = budget.time_limit(campaign, Kind(attempt.kind)) if attempt.kind != Kind.FINAL else attempt.facts.time_limit
    _move(attempt, Stage.MEASURING, time_limit=limit, warnings=warnings, **place.model_dump(include=_OF_FACTS))


def _rival(campaign: Campaign, attempt: Attempt) -> Rival | None:
    if not ((best := campaign.best) and best.outcome):
        return None
    interval = Assessment.model_validate(best.outcome["assessment"]).gain_interval
    return Rival(
        attempt_id=best.id,
        round=best.number,
        sha256=best.facts.candidate_sha256,
        interval=interval if best.runner == attempt.runner else None,
        seconds=max(0, budget.time_limit(campaign, Kind.ROUND)),
    )


def _move(attempt: Attempt, stage: Stage, **facts: object) -> None:
    attempt.stage, attempt.facts_json = stage, attempt.facts.model_copy(update=facts).plain()
    attempt.save(update_fields=["stage", "runner", "facts_json"])
    reconciler.wake(attempt.id)
