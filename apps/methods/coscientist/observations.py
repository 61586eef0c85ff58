"""Record an agent's interpretation of a run, and compute the objective, which uses only the runs' readings."""

from pydantic import Field

from apps.errors import Conflict, Unavailable
from apps.ids import new_id
from apps.methods.contract.checking import invalid
from apps.methods.contract.coscientist import EvaluateObjective, RecordObservation
from apps.methods.coscientist import experiments, plans
from apps.methods.coscientist.records import Observation, Run
from apps.methods.coscientist.rules import objective
from apps.methods.coscientist.rules.objective import Estimate
from apps.methods.coscientist.rules.steps import Labelled
from apps.methods.execution import jobs
from apps.methods.protocol.call import Call, citation

LISTED = 200


class Observed(Labelled):
    observation_id: str
    artifact_id: str
    job_id: str
    job_state: str


class ObjectiveValue(Labelled):
    objective_id: str
    value: float = Field(description="Of the best conditions. As the best of several noisy means, it flatters.")
    uncertainty: float | None = Field(description="Their standard error. Null where none can be estimated.")
    estimates: list[Estimate] = Field(description="The best 200, in order.")
    runs: int
    left_out: list[str] = Field(description="The first 200 samples that are not complete, or lack the reading.")


def record_observation(call: Call, arguments: RecordObservation) -> Observed:
    job = jobs.get_job(call.scope, arguments.job_receipt_id)
    if job.kind != experiments.KIND:
        raise invalid("jobReceiptId", "must be of a job that submit_experiment queued")
    if job.receipt is None:
        raise Conflict("job_not_ended", "The run has not ended. Wait for get_job to say that it has.")
    run, key = Run.get(call.scope, job.id), new_id("obs")
    named = {"observation_id": key, "job_id": job.id, "job_state": job.state, **dict(run.label)}
    record = run.label.camel() | {
        "jobState": job.state,
        "jobReceipt": citation(call.show(job.receipt)),
        "interpretation": arguments.interpretation.as_sent(),
    }
    artifact = call.keep("observation", record, key)
    Observation(id=key, job_id=job.id, artifact_id=artifact.id).save(call.scope)
    run.observation_id = key
    run.save(call.scope)
    return Observed(artifact_id=artifact.id, **named)


def evaluate_objective(call: Call, arguments: EvaluateObjective) -> ObjectiveValue:
    aim = plans.objective_named(call, arguments.objective_id)
    # A run that was observed twice counts once.
    job_ids = dict.fromkeys(Observation.get(call.scope, key).job_id for key in arguments.observation_ids)
    runs = [Run.get(call.scope, job_id) for job_id in job_ids]
    if len(devices := {f"{run.device_id} ({run.mode})" for run in runs}) > 1:
        raise Conflict("devices_mixed", f"Readings of {' and '.join(sorted(devices))} are never pooled. Ask for each.")
    samples = []
    for run in runs:
        job = jobs.get_job(call.scope, run.id)
        samples += [(job.id, sample) for sample in experiments.samples_of(job)]
        call.show(call.cite(job.id))
    if not (found := objective.estimates(aim, (sample for _, sample in samples))):
        had = sorted({one.name for _, sample in samples if sample.state == "complete" for one in sample.readings})
        message = f"No complete sample has the reading {aim.reading}. They have: {', '.join(had) or 'none'}."
        raise Unavailable("no_readings", message, **runs[0].label.camel())
    left_out = [f"{job_id}: {one.sample_id}" for job_id, one in samples if not objective.counts(aim, one)]
    return ObjectiveValue(
        **dict(runs[0].label),
        objective_id=arguments.objective_id,
        value=found[0].value,
        uncertainty=found[0].standard_error,
        estimates=found[:LISTED],
        runs=len(runs),
        left_out=left_out[:LISTED],
    )
