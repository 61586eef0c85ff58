"""End a job: store its receipt, and charge its time to the scope's budget. The revision does not change."""

import contextlib
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from apps.errors import Refusal
from apps.ledger import leases
from apps.ledger.models import Evidence
from apps.methods import backend
from apps.methods.execution import cluster, stages
from apps.methods.execution.jobs import Conclusion, Failure, Stage, StageResult, Unusable
from apps.methods.models import Job, Scope
from apps.methods.protocol import writes
from apps.methods.protocol.call import OPERATOR_ONLY, Call, Hold
from apps.runners.models import Execution
from apps.runners.running import executions
from apps.schemas import storable

STATES = {"cancelled": Job.State.CANCELLED, "execution_lost": Job.State.UNKNOWN}


def settle(job: Job, lease: leases.Lease, failure: Failure | None) -> None:
    scope, method = job.scope, backend.of(job.scope)
    planned = [Stage.model_validate(stage) for stage in job.stages]
    done = [StageResult.model_validate(result) for result in job.done]
    with transaction.atomic():
        writes.lock(scope)
        job.refresh_from_db(fields=["hold", "readers"])
        call, conclusion = Call(scope, hold=Hold(job.hold, tuple(job.readers.split()))), None
        if failure is None:
            try:
                with transaction.atomic():
                    conclusion = method.conclude(call, job, done)
                failure = conclusion.failure
            except Unusable as unusable:
                failure = unusable.failure
        job.state = STATES.get(failure.code, Job.State.FAILED) if failure else Job.State.SUCCEEDED
        job.seconds = sum(result.seconds for result in done)
        if job.state == Job.State.UNKNOWN and done:  # a lost stage's time is unknown, so its whole limit is charged
            job.seconds += planned[len(done) - 1].seconds
        job.summary = storable(failure.message if failure else conclusion.summary if conclusion else "")[:300]
        job.ended_at = timezone.now()
        ran = [_stage(call, stage, result) for stage, result in zip(planned, done, strict=False)]
        job.receipt = call.keep("job-receipt", _receipt(job, ran, conclusion, failure), job.id)
        changed = ("state", "done", "seconds", "summary", "receipt", "ended_at")
        lease.update(due_at=None, **{name: getattr(job, name) for name in changed})
        reserved = sum(stage.seconds for stage in planned)
        Scope.objects.filter(pk=scope.pk).update(
            seconds_spent=F("seconds_spent") + job.seconds, seconds_reserved=F("seconds_reserved") - reserved
        )
        method.job_ended(call, job, conclusion)
        scope.append_event(f"scope.job_{job.state}", job=job.id, title=job.title, receipt=job.receipt.id)
    with contextlib.suppress(OSError, Refusal):
        for execution in Execution.objects.filter(owner=job.id, state__in=Execution.LIVE):
            executions.abandon(execution)
        if failure and job.state != Job.State.UNKNOWN:  # otherwise someone may need to look at it
            for index in {max(0, len(done) - 1), min(len(done), len(planned) - 1)}:
                stages.discard(job, index)
        cluster.clear_up(job, planned)


def _receipt(job: Job, ran: list[Any], conclusion: Conclusion | None, failure: Failure | None) -> dict[str, Any]:
    if failure:
        failure = failure.model_copy(update={"message": storable(failure.message)})
    return {
        "jobId": job.id,
        "kind": job.kind,
        "state": job.state,
        "runner": job.scope.surroundings["runner"],
        "seconds": job.seconds,
        "inputs": job.inputs,
        "stages": ran,
        "result": conclusion.result if conclusion else None,
        "error": failure.camel() if failure else None,
    }


def _stage(call: Call, stage: Stage, result: StageResult) -> dict[str, Any]:
    hold, log = OPERATOR_ONLY if stage.private else call.hold, None
    if result.log:
        size = Evidence.objects.get(pk=result.log).size
        log = call.adopt("log", result.log, size, f"{result.execution_id}/log", hold)
    outputs = [
        {"path": path, "sha256": entry.sha256, "size": entry.size, "artifactId": artifact.id}
        for path, entry in result.outputs.items()
        for artifact in [call.adopt("output", entry.sha256, entry.size, f"{result.execution_id}/{path}"[:300], hold)]
    ]
    return {
        **result.model_dump(mode="json", by_alias=True, exclude={"log", "outputs"}),
        "filesSha256": stage.files,
        "private": stage.private,
        "logArtifactId": log.id if log else None,
        "outputs": [] if stage.private else outputs,
    }
