"""Where a campaign stands, and what to do next."""

import contextlib
import functools
import logging
from collections.abc import Sequence
from datetime import timedelta

from django.db import OperationalError, transaction
from django.db.models import F, Max
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.campaigns import access
from apps.campaigns.attempts import budget
from apps.campaigns.models import Attempt, Campaign, Pilot
from apps.campaigns.rules.plan import FORMAT_VERSION
from apps.campaigns.rules.records import Assessment, EvidenceLink, Judgement, Kind, Order, Phase, Verdict
from apps.campaigns.schemas import AttemptRecord, Best, Listed, NextAction, Pending, Status, Summary
from apps.campaigns.storage import drift, earlier_finals, folder
from apps.errors import Refusal
from apps.ledger import events, leases, queue, waiting
from apps.runners import transport
from apps.runners.models import Execution
from apps.runners.running import supervisor
from apps.schemas import storable

RUNNER_DELETED = "The campaign's machine was deleted from the catalog. Start a new campaign on another."
READS = 3
MAX_FIXED_SHOWN = 30
FOLDER_RETRY = timedelta(seconds=30)

logger = logging.getLogger(__name__)


def report(campaign: Campaign, attempt: Attempt | None = None, *, to: Caller | None = None) -> Status:
    """The status with one attempt's assessment, by default the newest's.

    Which earlier finals it lists depends on whom it goes `to`, so the directory has none of them.
    """
    summary = summarise(campaign, attempt)
    if problem := campaign.folder_problem:
        summary.status.warnings.append(f"The campaign's directory could not be brought up to date: {problem}")
    if to:
        summary.status.earlier_finals = earlier_finals.listed(campaign, access.visible_campaigns(to))
    return summary.status


def write_folder(campaign: Campaign) -> None:
    """Bring the campaign's folder up to date. A failure is recorded and tried again later, and is not raised.

    A state change sets `folder_due_at` in its transaction, and calls this afterwards. `scan` makes up for a lost call.
    """
    row, problem = Campaign.objects.filter(pk=campaign.pk), ""
    due_at = row.values_list("folder_due_at", flat=True).get()
    settled = list(campaign.attempts.exclude(verdict="").exclude(due_at=None).values_list("pk", flat=True))
    try:
        if is_present := folder.is_present(campaign):
            with folder.writing(campaign):
                folder.write_records(campaign, summarise(campaign), campaign.path)
    except (OSError, Refusal) as error:
        logger.warning("The directory of %s is out of date: %s", campaign.id, error)
        is_present, problem = False, storable(str(error))
    if due_at or problem:
        # On a full disk this can fail too, and the folder then stays due.
        with contextlib.suppress(OperationalError), transaction.atomic():
            again = None if is_present else timezone.now() + FOLDER_RETRY
            row.filter(folder_due_at=due_at).update(folder_due_at=again, folder_problem=problem)
            if campaign.attempts.filter(pk__in=settled).update(due_at=None):
                events.announce(campaign.stream, campaign.id, "campaign.folder_written")


def scan() -> None:
    due = Campaign.objects.filter(folder_due_at__lte=timezone.now()).order_by("folder_due_at")
    queue.enqueue_due("campaigns.write_folder", due)


def summarise(campaign: Campaign, shown: Attempt | None = None) -> Summary:
    """Its attempts are in the order in which they were settled, with the pending ones last."""
    rows = campaign.attempts.defer("changes", "facts_json").order_by(F("settled_at").asc(nulls_last=True), "created_at")
    # The attempts come first, so that a verdict is never shown beside the state from before it.
    for _ in range(READS):
        attempts = list(rows.all())
        campaign.refresh_from_db()
        used = sum(one.kind == Kind.ROUND and one.verdict in (Verdict.PASS, Verdict.FAIL) for one in attempts)
        if used >= campaign.completed_rounds:  # otherwise a round was settled between the two queries
            break
    drifted = drift.check(campaign, thorough=False)
    records = [record_of(campaign, attempt, scores=not drifted) for attempt in attempts]
    record = next((one for one in records if shown and one.id == shown.id), records[-1] if records else None)
    status = _status(campaign, [attempt for attempt in attempts if not attempt.verdict], record, drifted)
    return Summary(
        format_version=FORMAT_VERSION,
        plan_sha256=campaign.plan_sha256,
        created_at=campaign.created_at,
        complete=campaign.state == Campaign.State.COMPLETED,
        status=status,
        attempts=records,
    )


def record_of(campaign: Campaign, attempt: Attempt, *, scores: bool) -> AttemptRecord:
    judgement = Judgement.model_validate(attempt.outcome) if attempt.outcome else None
    # An attempt that met the drift itself has no score to hide, and says what happened.
    if judgement and not scores and judgement.assessment.reason != "drift":
        judgement = None
    if judgement:
        path = f"{campaign.directory}/{attempt.folder}/observation.json"
        judgement.assessment.evidence = EvidenceLink(path=path, sha256=str(attempt.observation_id))
    return AttemptRecord.from_row(
        attempt,
        parent=attempt.parent,
        runner=attempt.runner or None,
        folder=attempt.folder if attempt.verdict else None,
        resume_reason=attempt.resume_reason or None,
        assessment=judgement.assessment if judgement else None,
        selection=judgement.selection if judgement else None,
        check=judgement.check if judgement else None,
        profile=judgement.profile if judgement else None,
    )


def wait_briefly(campaign: Campaign, seconds: float, attempt: Attempt | None = None) -> None:
    """Wait until the attempt (by default, each that is pending now) has its verdict and is in the campaign's folder."""
    unfinished = campaign.attempts.filter(due_at__isnull=False)
    if awaited := [attempt.pk] if attempt else list(unfinished.values_list("pk", flat=True)):
        waiting.until(lambda: not unfinished.filter(pk__in=awaited).exists(), seconds, [campaign.id])


def listed(campaign: Campaign) -> Listed:
    final = final_of(campaign)
    return Listed.from_row(
        campaign,
        round_limit=campaign.plan.rounds,
        best_round=campaign.best.number if campaign.best else None,
        final_verdict=final.verdict if final else None,
    )


def final_of(campaign: Campaign) -> Assessment | None:
    done = campaign.state == Campaign.State.COMPLETED and campaign.latest and campaign.latest.outcome
    return Assessment.model_validate(done["assessment"]) if done and not campaign.hides_scores else None


def pending_of(attempt: Attempt) -> Pending:
    return pending_of_each([attempt])[attempt.id]


def pending_of_each(attempts: Sequence[Attempt]) -> dict[str, Pending]:
    """The progress of each attempt, by id, in a constant number of queries."""
    if not attempts:
        return {}
    last_ids = Execution.objects.filter(owner__in=[one.id for one in attempts]).values("owner").annotate(last=Max("id"))
    executions = {row.owner: row for row in Execution.objects.filter(pk__in=last_ids.values("last"))}
    unstarted = [one.campaign_id for one in attempts if one.id not in executions]
    pilots = Pilot.objects.filter(campaign__in=unstarted).exclude(task__state__in=Task.ENDED)
    piloted, absence = set(pilots.values_list("campaign", flat=True)), functools.cache(transport.absence)
    return {
        one.id: _pending(
            one, executions.get(one.id), one.campaign_id in piloted, absence(one.runner or one.campaign.plan.runner)
        )
        for one in attempts
    }


def _pending(attempt: Attempt, execution: Execution | None, piloted: bool, absence: str) -> Pending:
    order, progress = None, "Waiting for a worker" if execution is None else "Judging"
    if execution is None and piloted:
        progress = "Waiting for the agent's turn to end"
    if attempt.stage == Attempt.Stage.QUEUED:
        progress = "Queued behind the campaign's other attempts"
    elif attempt.stage == Attempt.Stage.PASSED:
        progress = "Waiting for its turn against the best"
    elif absence:
        progress = f"Waiting for the machine. {absence}"
    elif execution and execution.state in (Execution.State.NEW, Execution.State.QUEUED):
        progress = execution.waiting_for.removesuffix(".") or "Waiting for the machine"
    elif execution and execution.state == Execution.State.RUNNING:
        steps = execution.block["steps"]
        order = Order.from_label(steps[min(execution.steps_done, len(steps) - 1)]["label"])
        plan = attempt.campaign.plan
        of = "" if attempt.kind == Kind.CHECK else f" of {'' if plan.repetitions else 'at most '}{plan.most_pairs}"
        progress = {
            Phase.BUILD: "Building",
            Phase.COMPILE: "Preparing",
            Phase.QUALITY: "Checking quality",
            Phase.WARMUP: "Warming up",
            Phase.PAIR: f"Pair {order.number}{of}",
            Phase.HEAD_TO_HEAD: f"Head to head, pair {order.number}{of}",
            Phase.EXTRA_SEED: f"Extra seed {order.number}",
            Phase.REPLAY: f"Replaying seed {order.seed}",
            Phase.PROFILE: "Profiling",
        }[order.phase] + f": {'both sides on one core' if order.concurrent else order.side}"
    return Pending(
        attempt_id=attempt.id,
        kind=Kind(attempt.kind),
        round=attempt.number if attempt.kind == Kind.ROUND else None,
        step=order.name if order else None,
        pair=order.number if order and order.phase in (Phase.PAIR, Phase.HEAD_TO_HEAD) else None,
        progress=progress,
    )


def _status(campaign: Campaign, pending: list[Attempt], shown: AttemptRecord | None, drifted: str) -> Status:
    plan, best = campaign.plan, campaign.best
    complete = campaign.state == Campaign.State.COMPLETED
    pilots = [] if complete else [pilot.task_id for pilot in campaign.open_pilots()]
    awaited = next((attempt for attempt in pending if shown and attempt.id == shown.id), None)
    next_action, message = _next(campaign, [awaited] if awaited else pending, drifted, waits=awaited is not None)
    unsound = shown and shown.kind is Kind.CHECK and shown.assessment and shown.assessment.verdict is not Verdict.PASS
    if unsound and next_action == "round":
        next_action = "start_new"
        message = (
            "The check did not pass. Mend the commands and start a new campaign or, if they are sound, check again."
        )
    elif not shown and next_action == "round" and not plan.origin:
        message += " A check of the protocol may come first, and uses no round."
    is_whole = campaign.needs_no_folder or folder.is_present(campaign)
    missing = [] if is_whole else [f"The campaign's directory {campaign.directory} is gone."]
    return Status.from_row(
        campaign,
        repo=plan.repo,
        include=plan.include,
        cache_dirs=plan.cache_dirs,
        exclude=plan.exclude,
        fixed=plan.fixed_paths[:MAX_FIXED_SHOWN],
        commit=plan.checkout.commit if plan.checkout else None,
        dirty=bool(plan.checkout.uncommitted) if plan.checkout else None,
        runner=plan.runner,
        runners=plan.runners,
        state=Campaign.State.BLOCKED.value if drifted else campaign.state,
        next_action=next_action,
        message=message,
        round_limit=plan.rounds,
        round_mode=plan.round_mode,
        remaining_seconds=round(budget.remaining_seconds(campaign), 1),
        elapsed_seconds=round(budget.elapsed_seconds(campaign), 1),
        best=Best(
            kind="candidate" if best else "baseline",
            round=best.number if best else None,
            path=f"{campaign.directory}/{f'{best.folder}/candidate' if best else 'frozen/baseline'}",
            sha256=best.facts.candidate_sha256 if best else plan.baseline_sha256,
        ),
        pending=pending_of(awaited or pending[0]) if pending else None,
        pending_rounds=[attempt.number for attempt in pending if attempt.kind == Kind.ROUND],
        blocked_reason=drifted or campaign.blocked_reason or None,
        warnings=[*missing, *plan.warnings],
        pilot_task_id=pilots[0] if pilots else None,
        pilot_task_ids=pilots,
        attempt_id=shown.id if shown else None,
        **{name: getattr(shown, name, None) for name in ("assessment", "selection", "check", "profile")},
        root_digest=campaign.latest.observation_id if complete and campaign.latest else None,
    )


def next_step(campaign: Campaign, *, waits: bool = True) -> tuple[NextAction, str]:
    """The next action and its advice. It reads only the database, so it can be called in a transaction.

    Without `waits`, what is pending is taken for another's, and so is no reason to hold a round back.
    """
    pending = list(campaign.pending().defer("changes", "facts_json")[:1])
    return _next(campaign, pending, campaign.blocked_reason if campaign.drifted else "", waits=waits)


def _next(campaign: Campaign, pending: list[Attempt], drifted: str, *, waits: bool) -> tuple[NextAction, str]:
    if drifted:
        way_out = "Start a new campaign" if campaign.drifted else "Put them back as they were, or start a new campaign"
        return "start_new", f"Frozen files were changed, so no score is shown. {way_out}."
    if campaign.state == Campaign.State.COMPLETED:
        if campaign.one_off:
            return "report", "The comparison has its verdict."
        return "report", "The campaign is complete. Claim what the final says, and nothing more."
    if not pending and all(map(transport.is_gone, campaign.plan.runners)):
        return "start_new", RUNNER_DELETED
    if campaign.state == Campaign.State.BLOCKED:
        return "resume", (
            "An attempt was inconclusive, and used no round. Mend the cause, then resume with a reason. "
            "If the protocol is at fault, start a new campaign: it is frozen."
        )
    no_round = budget.obstacle(campaign, Kind.ROUND)
    if pending and (waits or no_round):
        first = pending[0]
        if leases.is_held(first) or supervisor.is_running():
            return "wait", f"{first} is being measured. Ask for the status, with a wait, to get its verdict."
        return "recover", f"Nothing is driving {first}. Carry it on with `status --wait`, or end it with `recover`."
    no_final = budget.obstacle(campaign, Kind.FINAL)
    if not no_round:
        also = "" if no_final or pending else ", or the final when you are done. Only the final is a claim"
        return "round", f"Change the declared files and submit round {budget.next_round(campaign)}{also}."
    if not no_final:
        return "final", f"{no_round.message} Only the final is a claim."
    return "start_new", f"{no_round.message} {no_final.message} The campaign is incomplete, and claims nothing."
