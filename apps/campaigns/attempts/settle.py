"""Give an attempt its verdict, and move its campaign on."""

import logging
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.campaigns import status
from apps.campaigns.attempts import awaitable, blocks, budget, piloting, scheduler
from apps.campaigns.models import Attempt, Campaign, Pilot
from apps.campaigns.rules.plan import FORMAT_VERSION
from apps.campaigns.rules.records import Judgement, Kind, Verdict
from apps.campaigns.schemas import Observation
from apps.campaigns.storage import folder
from apps.errors import Refusal
from apps.ledger import events, evidence, leases
from apps.projects import webhooks
from apps.runners.models import Execution
from apps.runners.running import executions
from apps.runners.transport import connect

logger = logging.getLogger(__name__)


def settle(attempt: Attempt, lease: leases.Lease, judgement: Judgement, error: dict[str, str] | None = None) -> None:
    assessment = judgement.assessment
    assessment.tries = attempt.tries
    rows = list(blocks.executions_of(attempt))
    usage, last_turn = piloting.token_usage(attempt)
    observation = Observation(
        format_version=FORMAT_VERSION,
        campaign_id=attempt.campaign_id,
        attempt_id=attempt.id,
        previous_sha256=None,
        number=attempt.number,
        note=attempt.note,
        usage=usage,
        plan_sha256=attempt.campaign.plan_sha256,
        execution_sha256=evidence.store(folder.pretty({"blocks": [blocks.describe(row) for row in rows]})),
        changes=attempt.changes,
        facts=attempt.facts,
        judgement=judgement,
        error=error,
    )
    with transaction.atomic():
        campaign = Campaign.objects.select_for_update().get(pk=attempt.campaign_id)
        # Each observation holds the hash of the one that was settled before it, so that order is fixed under the lock.
        settled = campaign.attempts.exclude(verdict="").order_by("settled_at")
        observation.previous_sha256, before = settled.values_list("observation", "settled_at").last() or (None, None)
        now = max(timezone.now(), (before or campaign.created_at) + timedelta(microseconds=1))
        sha256 = evidence.store(folder.pretty(observation.plain()))
        outcome = judgement.model_dump(mode="json", exclude={"pairs", "other_pairs", "head_to_head", "changed_at_end"})
        lease.update(verdict=assessment.verdict, outcome=outcome, observation=sha256, settled_at=now)
        Attempt.objects.filter(pk=attempt.pk).update(usage=usage and usage.plain())
        if last_turn:
            Pilot.objects.filter(task__awaited__target_id=attempt.id, counted__lt=last_turn).update(counted=last_turn)
        newly_blocked = _move_on(campaign, attempt, judgement, now)
        scheduler.schedule(campaign)
        facts: dict[str, Any] = {"attempt": attempt.id, "title": str(attempt), "verdict": assessment.verdict}
        events.append(attempt.campaign.stream, campaign.id, "attempt.settled", **facts, observation=sha256)
        awaitable.post(attempt, campaign, judgement)
        news = {"id": attempt.id, "title": f"{campaign.name}: {attempt}", "verdict": assessment.verdict}
        webhooks.announce(campaign.stream, "attempt.settled", page=campaign.get_absolute_url(), **news)
        if newly_blocked:
            webhooks.announce(campaign.stream, "campaign.needs_person", page=campaign.get_absolute_url(), **news)

    status.write_folder(campaign)
    try:
        for row in rows:
            if row.state in Execution.LIVE:
                executions.abandon(row)
        if rows and not judgement.cleanup_unknown:  # otherwise someone may need to look at it
            connect(attempt.plan.runner).discard(attempt.id, [row.id for row in rows])
    except (OSError, Refusal) as problem:
        logger.warning("The working copies of %s were not removed: %s", attempt.id, problem)


def _move_on(campaign: Campaign, attempt: Attempt, judgement: Judgement, now: datetime) -> bool:
    """Apply a verdict to the campaign, and say whether that needs a person."""
    assessment, kind, blocks_it = judgement.assessment, Kind(attempt.kind), False
    if kind.is_aside or assessment.reason == "time_used":
        pass
    elif campaign.drifted:
        blocks_it = True
    elif assessment.verdict is Verdict.INCONCLUSIVE and kind is not Kind.RUN:
        campaign.state, campaign.blocked_reason = Campaign.State.BLOCKED, f"{attempt}: {assessment.headline}"
        blocks_it = True
    elif kind.is_claim:
        campaign.state, campaign.ended_at = Campaign.State.COMPLETED, now
    else:
        campaign.completed_rounds += 1
        if judgement.selection and judgement.selection.promoted:
            campaign.best = Attempt.objects.get(
                pk=attempt.pk
            )  # with its verdict, for the next round to be held against
    if not campaign.pending().exists():  # until then, the waits of its attempts may overlap
        campaign.waited_seconds += budget.uncounted_waits(campaign)
        campaign.waits_counted_at = now
    campaign.folder_due_at = now
    campaign.save()
    return blocks_it
