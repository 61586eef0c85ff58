"""An experiment's status, from stored state alone, with advice on what to do next."""

from apps.agents.lifecycle import scheduler
from apps.agents.waking.results import Mint
from apps.errors import Refusal
from apps.experiments.models import Experiment
from apps.experiments.provenance import start_check
from apps.experiments.rules.outcome import Status
from apps.experiments.schemas import Batch, BatchEntry, ExperimentRecord, Monitoring, Report, Submission

MAX_EXPLAINED = 8  # of a batch's refusals; the rest give only their codes


def report(experiment: Experiment, mint: Mint = lambda awaited: None) -> Report:
    resource, awaited = experiment.resource, experiment.task.awaited.get(target_id=experiment.id)
    # A marker goes out only with the result that it stands for, and the two rows were read at different moments.
    result = awaited.facts if experiment.has_ended else None
    marker = mint(awaited) if result else None
    monitoring = Monitoring(
        active=not experiment.has_ended and resource.due_at is not None,
        last_query_at=resource.polled_at,
        query_failures=resource.failures,
        query_error=resource.query_error or None,
        cancel_asked=resource.cancel_asked_at is not None,
        check_interval_minutes=awaited.check_minutes,
        next_check_at=scheduler.check_time(awaited),
    )
    changed = "" if experiment.has_ended else start_check.warning(experiment)  # at its end, `problem` says so
    return Report(
        experiment=ExperimentRecord.of(experiment),
        submission=_submission(experiment),
        monitoring=monitoring,
        log_tail=result.get("log_tail", "") if result else None,
        receipt_marker=marker,
        message=f"{changed} {_advice(experiment, marked=marker is not None)}".lstrip(),
    )


def batch(outcomes: list[Experiment | Refusal]) -> Batch:
    entries: list[BatchEntry] = []
    refused = 0
    for one in outcomes:
        if isinstance(one, Refusal):
            refused += 1
            error = one.message[:300] if refused <= MAX_EXPLAINED else one.code
            entries.append(BatchEntry(submission="rejected", error=error))
        else:
            entries.append(BatchEntry(id=one.id, submission=_submission(one), status=one.status))
    mend = f" {refused} were refused and not stored; mend those, and send them again." if refused else ""
    if unsent := sum(not one.resource.sent_at for one in outcomes if isinstance(one, Experiment)):
        mend += f" {unsent} are `unknown` only because they are stored and not yet sent; the server is sending them."
    return Batch(experiments=entries, message=f"In the order sent.{mend} Defer on the ids, wait for them, or work on.")


def _submission(experiment: Experiment) -> Submission:
    known: dict[str, Submission] = {Status.REJECTED: "rejected", Status.SUBMISSION_UNKNOWN: "unknown"}
    return known.get(experiment.resource.status, "confirmed")


def _advice(experiment: Experiment, *, marked: bool) -> str:
    ours = experiment.task.profile_id is not None
    if experiment.has_ended:
        ready = " That claims no result." if experiment.status == Status.RESOURCE_READY else ""
        echo = " Pass receipt_marker to finish_task." if marked and not ours else ""
        return f"It has ended as {experiment.status}.{ready} That does not finish the Task.{echo}"
    wait = "sii_defer_task and end your turn" if ours else "wait for it"
    if experiment.abandon_reason:
        return f"A person has been asked to give up on it. Until they agree it still counts; you can {wait}."
    if experiment.resource.cancel_asked_at and experiment.status in (Status.QUEUED, Status.RUNNING):
        return f"It is being stopped, and ends once its platform confirms that. You can work on, or {wait}."
    if experiment.status == Status.UNKNOWN and experiment.resource.due_at and not experiment.resource.answer_id:
        return f"The server has begun to watch it. You can work on, {wait}, or cancel it."
    if experiment.status in (Status.SUBMISSION_UNKNOWN, Status.UNKNOWN):
        return f"Its state is not known, so do not submit it again. You can {wait}, or ask with sii_abandon_experiment."
    return f"The server is watching it. You can work on, {wait}, or cancel it."
