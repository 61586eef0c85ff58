"""Move a pending attempt on by one step. A worker, the CLI and `recover` all do it here, and none keeps any state."""

import contextlib
import logging
import traceback

from django.db import transaction

from apps.campaigns import status
from apps.campaigns.attempts import blocks, budget, piloting, scheduler
from apps.campaigns.attempts.settle import settle
from apps.campaigns.models import Attempt
from apps.campaigns.rules import assess, judge
from apps.campaigns.rules.reading import Blame, Fault, Reading
from apps.campaigns.rules.records import Judgement, Order, SavedBlock
from apps.campaigns.setup import environment
from apps.campaigns.storage import drift
from apps.campaigns.work import reconciler
from apps.ledger import leases
from apps.runners import transport
from apps.runners.machines.health import Unreachable
from apps.runners.models import Execution, Revision
from apps.runners.running import executions
from apps.runners.running.reconciler import PASSING

INTERRUPTED = (
    "Whatever was driving this attempt stopped before it had a verdict. Every step that began has an exit record, "
    "so nothing is left to clean up."
)

Stage = Attempt.Stage
logger = logging.getLogger(__name__)

holding, wake, scan = reconciler.holding, reconciler.wake, reconciler.scan


def advance(attempt_id: str) -> None:
    reconciler.advance(attempt_id, step)


def step(attempt_id: str, lease: leases.Lease, *, launch: bool = True, give_up: bool = False) -> None:
    """Collect what has run; then start the next block, or settle.

    Without `launch`, an attempt that needs more steps is left as it is, or with `give_up` settled as interrupted.
    """
    attempt = Attempt.objects.select_related("campaign__session").get(pk=attempt_id)
    with contextlib.suppress(Unreachable):  # the attempt waits for its machine
        try:
            _step(attempt, lease, launch, give_up)
        except PASSING:
            raise
        except Exception as error:
            logger.warning("%s of %s met an error", attempt, attempt.campaign_id, exc_info=True)
            _after_error(attempt, lease, error)


def _step(attempt: Attempt, lease: leases.Lease, launch: bool, give_up: bool) -> None:
    if attempt.stage == Stage.QUEUED and attempt.plan.other_runners and not give_up:
        attempt = scheduler.reschedule(attempt, lease, Stage.QUEUED)  # a machine may have come back
    if attempt.stage == Stage.QUEUED and give_up:
        settle(attempt, lease, _inconclusive(attempt, [], "interrupted", INTERRUPTED))
    if attempt.stage in (Stage.QUEUED, Stage.PASSED):  # the scheduler wakes it
        return
    if refusal := budget.time_used(attempt.plan, attempt.facts.time_limit):
        settle(attempt, lease, _inconclusive(attempt, [], refusal.code, f"It was still queued. {refusal.message}"))
        return
    if transport.is_gone(attempt.plan.runner):
        settle(attempt, lease, _inconclusive(attempt, _saved(attempt), "runner_deleted", status.RUNNER_DELETED))
        return
    current = blocks.executions_of(attempt).defer("block").last()
    if current is None and launch and piloting.holds_back(attempt):
        return
    if current:
        executions.collect(current)
        if current.state == Execution.State.NEW and launch:
            executions.start(current)
        if current.state in Execution.LIVE and not (current.state == Execution.State.NEW and give_up):
            return
    saved = _saved(attempt)
    move = judge.next_move(attempt.plan, attempt.facts, saved)
    if isinstance(move, Judgement) and move.selection and move.selection.promoted and attempt.stage != Stage.PROMOTING:
        # It has passed, and has not been told yet what the best is.
        attempt = scheduler.reschedule(attempt, lease, Stage.PASSED)
        if attempt.stage != Stage.PROMOTING:
            return
        move = judge.next_move(attempt.plan, attempt.facts, saved)
    if isinstance(move, Judgement):
        settle(attempt, lease, _confirmed(attempt, saved, move))
    elif launch:
        _launch(attempt, lease, saved, move)
    elif give_up:
        settle(attempt, lease, _inconclusive(attempt, saved, "interrupted", INTERRUPTED))


def _saved(attempt: Attempt) -> list[SavedBlock]:
    ended = blocks.executions_of(attempt).exclude(state__in=Execution.LIVE)
    return [blocks.saved(attempt.plan, row) for row in ended]


def _launch(attempt: Attempt, lease: leases.Lease, saved: list[SavedBlock], orders: list[Order]) -> None:
    campaign = attempt.campaign
    block = blocks.compose(attempt, orders, Reading(attempt.plan, attempt.facts, saved))
    with transaction.atomic():
        lease.update()
        execution = executions.create(
            f"{attempt.id}-{len(saved) + 1:03}",
            block,
            runner=attempt.plan.runner,
            owner=attempt.id,
            stream=campaign.stream,
            subject=campaign.id,
            revision=Revision.objects.filter(pk=attempt.plan.revision_id).first(),
        )
    executions.start(execution)


def _confirmed(attempt: Attempt, saved: list[SavedBlock], judgement: Judgement) -> Judgement:
    """The judgement, after all frozen files, inputs and sources are hashed again. A change overrules it."""
    campaign = attempt.campaign
    if cause := drift.check(campaign, thorough=True):
        return _inconclusive(attempt, saved, "drift", cause)
    if changed_input := environment.changed_input(attempt.plan):
        spoilt = _inconclusive(attempt, saved, "input_changed", changed_input)
        spoilt.pairs, spoilt.other_pairs = attempt.facts.kept_pairs, []  # this try's may have been of other data
        return spoilt
    if changed := transport.connect(attempt.plan.runner).verify(attempt.id):
        located = [blocks.locate(path) for path in changed]
        again = judge.next_move(attempt.plan, attempt.facts, saved, located)
        assert isinstance(again, Judgement)
        again.changed_at_end = located
        return again
    return judgement


def _inconclusive(attempt: Attempt, saved: list[SavedBlock], reason: str, message: str) -> Judgement:
    reading = Reading(attempt.plan, attempt.facts, saved)
    return judge.conclude(reading, assess.of_fault(reading, Fault(Blame.MACHINERY, reason, message)))


def _after_error(attempt: Attempt, lease: leases.Lease, error: Exception) -> None:
    current, unknown = blocks.executions_of(attempt).last(), False
    if current and current.state in Execution.LIVE:
        try:
            executions.collect(current)
            if current.state != Execution.State.NEW:
                return  # it did start, so there is or will be a record to collect
        except PASSING:
            raise
        except Exception:
            unknown = True
    try:
        saved = _saved(attempt)
        Reading(attempt.plan, attempt.facts, saved)
    except Exception:
        saved = []  # the records may be the very thing that is wrong
    text = f"{type(error).__name__}: {error}"[:1000]
    judgement = _inconclusive(attempt, saved, text, f"Our own machinery failed, and not the candidate: {text}")
    judgement.cleanup_unknown |= unknown
    record = {"type": type(error).__name__, "message": str(error), "traceback": traceback.format_exc()}
    settle(attempt, lease, judgement, error=record)
