"""Jobs that score a baseline or a candidate. The candidate runs in one stage, and the scorer in another."""

import statistics
from collections.abc import Sequence

from django.utils import timezone

from apps.errors import Conflict, Forbidden
from apps.ids import new_id
from apps.ledger import evidence
from apps.methods.contract import checking
from apps.methods.contract.checking import invalid
from apps.methods.contract.internagent import (
    Config,
    EvaluateBaseline,
    ReevaluateCandidate,
    SubmitCandidate,
    TaskManifest,
)
from apps.methods.execution import jobs
from apps.methods.execution.jobs import Conclusion, Queued, Stage, StageResult, Unusable
from apps.methods.internagent.records import Baseline, Candidate, Context, Verification
from apps.methods.models import Artifact, Job
from apps.methods.protocol.call import Call
from apps.projects.storage import snapshot
from apps.schemas import storable


class Submitted(Queued):
    candidate_id: str
    source_artifact_id: str
    source_sha256: str


def evaluate_baseline(call: Call, arguments: EvaluateBaseline) -> Queued:
    """Queue the baseline's job, or return the live or successful one: its score is the search's fixed root."""
    task = task_named(call, arguments.task_manifest_id)
    baseline = Baseline.get(call.scope, arguments.task_manifest_id)
    source = call.cite(baseline.source_artifact_id)
    if arguments.baseline_artifact_id not in (source.id, source.subject):
        raise invalid("baselineArtifactId", f"must be the task's declared baseline, {source.id}")
    earlier = jobs.get_job(call.scope, baseline.job_id) if baseline.job_id else None
    if earlier and earlier.state in (*Job.LIVE, Job.State.SUCCEEDED):
        return Queued(job_id=earlier.id, job_state=earlier.state)
    baseline.job_id = _submit(call, "baseline", f"Baseline of {baseline.id}", baseline.id, source, [task.seed]).id
    baseline.save(call.scope)
    return Queued(job_id=baseline.job_id)


def submit_candidate(call: Call, arguments: SubmitCandidate) -> Submitted:
    context = Context.get(call.scope, arguments.context_id)
    if context.actor != call.actor:
        raise Forbidden("not_yours", f"That context is leased to {context.actor}.")
    if context.candidate_id:
        raise Conflict(
            "context_used", f"That context gave {context.candidate_id}. Select a new one for each candidate."
        )
    if context.lease_until < timezone.now():
        raise Conflict("stale_lease", "That context's lease has run out. Select a new one.")
    if arguments.task_manifest_id != context.task_manifest_id:
        raise invalid("taskManifestId", f"must be the context's, {context.task_manifest_id}")
    key, task = new_id("cand"), task_named(call, context.task_manifest_id)
    source = call.keep("candidate", arguments.source, key)
    title = f"Candidate in {context.branch_id}"
    job = _submit(call, "candidate", title, context.task_manifest_id, source, [task.seed], candidateId=key)
    inherited = context.model_dump(exclude={"id", "lease_until", "candidate_id"})
    Candidate(id=key, source_artifact_id=source.id, job_id=job.id, **inherited).save(call.scope)
    context.candidate_id = key
    context.save(call.scope)
    return Submitted(job_id=job.id, candidate_id=key, source_artifact_id=source.id, source_sha256=source.content_id)


def reevaluate_candidate(call: Call, arguments: ReevaluateCandidate) -> Queued:
    candidate, plans = Candidate.get(call.scope, arguments.candidate_id), call.scope.config_as(Config).repeat_plans
    if arguments.task_manifest_id != candidate.task_manifest_id:
        raise invalid("taskManifestId", f"must be the candidate's, {candidate.task_manifest_id}")
    seeds = checking.declared(plans, arguments.repeat_plan_id, "repeat plan").seeds
    source = call.cite(candidate.source_artifact_id)
    named = {"candidateId": candidate.id, "repeatPlanId": arguments.repeat_plan_id}
    title = f"Verification in {candidate.branch_id}, on {len(seeds)} seeds"
    return Queued(job_id=_submit(call, "verification", title, candidate.task_manifest_id, source, seeds, **named).id)


def task_named(call: Call, name: str) -> TaskManifest:
    return checking.declared(call.scope.config_as(Config).tasks, name, "task manifest", ", so nothing can be scored")


def digests(call: Call, task: TaskManifest) -> dict[str, str]:
    data = snapshot.identity(call.scope.files_at(*task.run.files))
    return {"manifest": evidence.digest(task.plain()), "data": data, "scorer": call.scope.digest_of(task.score)}


def conclude(call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
    task, scores = task_named(call, job.inputs["taskManifestId"]), []
    for stage in stages[1::2]:
        result = stage.result()
        if result.get("status") == "candidate_failure":
            raise Unusable(
                "candidate_failure", storable(str(result.get("reason", "The scorer refused it.")))[:1000], "work"
            )
        score = result.get(task.metric)
        if isinstance(score, bool) or not isinstance(score, int | float) or abs(score) > 1e150:
            raise Unusable(
                "metric_invalid", f"The scorer's {task.metric} is {ascii(score)[:100]}, and must be a finite number."
            )
        scores.append(float(score))
    mean = statistics.fmean(scores)
    measured = {
        "metric": task.metric,
        "direction": task.direction,
        "score": mean,
        "standardDeviation": statistics.stdev(scores) if len(scores) > 1 else None,
        "measurements": [
            {"seed": seed, "score": score} for seed, score in zip(job.inputs["seeds"], scores, strict=True)
        ],
    }
    return Conclusion(f"{task.metric} {mean:.6g}", measured)


def job_ended(call: Call, job: Job, conclusion: Conclusion | None) -> None:
    """Record a baseline's score, or a verification's outcome. A candidate's own score waits for record_evaluation."""
    if job.kind == "baseline" and conclusion:
        baseline = Baseline.get(call.scope, job.inputs["taskManifestId"])
        baseline.score = conclusion.result["score"]
        baseline.save(call.scope)
    elif job.kind == "verification":
        candidate = Candidate.get(call.scope, job.inputs["candidateId"])
        if conclusion:
            figures = {"mean": conclusion.result["score"], "standard_deviation": conclusion.result["standardDeviation"]}
            candidate.verification = Verification(job_id=job.id, repeat_plan_id=job.inputs["repeatPlanId"], **figures)
        elif jobs.receipt_of(job)["error"]["blame"] == "work":
            candidate.failed_verifications += 1  # so that one which breaks on another seed does not look untried
        candidate.save(call.scope)


def _submit(
    call: Call, kind: str, title: str, task_id: str, source: Artifact, seeds: Sequence[int], **named: str
) -> Job:
    task, stages = task_named(call, task_id), list[Stage]()
    for seed in seeds:
        values, files = {"seed": str(seed)}, {task.source_name: jobs.entry_of(source)}
        stages.append(Stage.of(call.scope, f"run-{seed}", task.run, files, values))
        judging = {"takes": len(stages) - 1, "blame": "machinery", "private": True}
        stages.append(Stage.of(call.scope, f"score-{seed}", task.score, {}, values, **judging))
    inputs = {
        "taskManifestId": task_id,
        "sourceSha256": source.content_id,
        "seeds": seeds,
        "digests": digests(call, task),
    }
    return jobs.submit(call, kind, title, inputs | named, stages)
