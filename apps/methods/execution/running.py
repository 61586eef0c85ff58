"""Move a job on by one step. Safe to call twice, late or never: the scan calls it too."""

import contextlib
import logging

from django.db import transaction

from apps.accounts.users import Caller
from apps.errors import Conflict, Refusal
from apps.ledger import leases
from apps.methods import backend
from apps.methods.execution import cluster, stages
from apps.methods.execution.jobs import CANCELLED, TAIL_CHARACTERS, Failure, Stage, StageResult, Unusable
from apps.methods.execution.settle import settle
from apps.methods.models import Job
from apps.methods.work import reconciler
from apps.projects import access
from apps.projects.models import Role
from apps.runners import transport
from apps.runners.daemon.processes import endings
from apps.runners.models import Execution
from apps.runners.running import executions, logs
from apps.runners.running.reconciler import PASSING

logger = logging.getLogger(__name__)

wake, scan = reconciler.wake, reconciler.scan


def advance(job_id: str) -> None:
    reconciler.advance(job_id, _guarded)


@transaction.atomic
def cancel(caller: Caller, job: Job) -> None:
    access.require(caller, job.scope.session.project, Role.EDITOR)
    if not Job.objects.filter(pk=job.pk, state__in=Job.LIVE).update(cancel_asked=True):
        raise Conflict("job_ended", "The job has ended already.")
    job.scope.append_event("scope.job_cancel_asked", caller, job=job.id)
    wake(job.id)


def _guarded(job_id: str, lease: leases.Lease) -> None:
    job = Job.objects.select_related("scope__session", "scope__created_by").get(pk=job_id)
    try:
        _step(job, lease)
    except PASSING:
        raise
    except Unusable as unusable:
        settle(job, lease, unusable.failure)
    except Exception as error:
        if not isinstance(error, Refusal | OSError):
            logger.exception("The job %s met an error", job.id)
        code, message = (error.code, error.message) if isinstance(error, Refusal) else ("runner_error", repr(error))
        settle(job, lease, Failure(code=code, message=message[:1000], blame="machinery"))


def _step(job: Job, lease: leases.Lease) -> None:
    while (index := len(job.done)) < len(job.stages):
        stage, done = Stage.model_validate(job.stages[index]), [StageResult.model_validate(one) for one in job.done]
        if stage.sbatch is not None:
            if cluster.follow(job, stage, done, lease):
                continue
            return
        execution = Execution.objects.filter(pk=stages.execution_id(job, index)).first()
        if execution is None and job.cancel_asked:
            raise Unusable(CANCELLED.code, CANCELLED.message)
        execution = execution or stages.launch(job, index, stage, done, lease)
        if not _has_ended(job, execution, lease):
            if stage.serves:
                backend.of(job.scope).watch(job, execution)
            return
        result = stages.result_of(stage, execution)
        job.done.append(result.plain())
        if failure := _failure(stage, execution, result):
            settle(job, lease, failure)
            return
        result.outputs = stages.fetch(stage, execution.runner, execution.block["cwd"])
        job.done[-1] = result.plain()
        lease.update(done=job.done)
        with contextlib.suppress(OSError):
            stages.discard(job, index)
    if backend.of(job.scope).attend(job, lease):
        settle(job, lease, None)


def _has_ended(job: Job, execution: Execution, lease: leases.Lease) -> bool:
    if execution.state in Execution.LIVE and not transport.is_gone(execution.runner):
        if job.cancel_asked:
            executions.send_cancel(execution)
        (executions.start_or_end if execution.state == Execution.State.NEW else executions.collect)(execution)
    if execution.state == Execution.State.RUNNING:
        stages.mark_running(job, lease)
    return execution.state not in Execution.LIVE


def _failure(stage: Stage, execution: Execution, result: StageResult) -> Failure | None:
    ending = execution.ending
    if ending is None:
        return Failure(code="execution_lost", message=f"The stage {stage.name} left no exit record.", blame="machinery")
    if stage.serves and ending["reason"] in ("cancelled", "timed_out"):
        return None
    if ending["reason"] == "cancelled":
        return CANCELLED
    if ending["reason"] == "error":
        return Failure(code="runner_error", message=f"The Runner failed: {ending['message']}", blame="machinery")
    if ending["reason"] == "timed_out":
        code, what = "timeout", f"ran past its {stage.seconds:g} s"
    elif result.exit_code:
        killed = endings.how_killed(result.exit_code, execution.steps.get().usage)
        code, what = "nonzero_exit", killed or f"exited with code {result.exit_code}"
    else:
        return None
    tail = "" if stage.private else logs.stored(result.log)[-TAIL_CHARACTERS:]
    return Failure(code=code, message=f"The stage {stage.name} {what}.", blame=stage.blame, log_tail=tail)
