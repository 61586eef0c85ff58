"""Submit a run, and record its outcome when it ends."""

from django.db.models import QuerySet
from pydantic import Field

from apps.errors import Conflict, Forbidden, Unavailable
from apps.methods import authorizations
from apps.methods.contract.checking import invalid
from apps.methods.contract.coscientist import SubmitExperiment
from apps.methods.coscientist import compiling, drivers, plans, supplies
from apps.methods.coscientist.drivers.interface import Driver
from apps.methods.coscientist.records import Compiled, Plan, Run
from apps.methods.coscientist.rules import limits, objective
from apps.methods.coscientist.rules.steps import Labelled, SampleRecord
from apps.methods.execution import jobs
from apps.methods.execution.jobs import Conclusion, Queued, StageResult
from apps.methods.models import Authorization, Job
from apps.methods.protocol.call import Call

KIND = "experiment"


class SubmittedRun(Queued, Labelled):
    supplies: dict[str, float] = Field(description="What it takes. The job's result has `started` and `samples`.")


def submit_experiment(call: Call, arguments: SubmitExperiment) -> SubmittedRun:
    """Queue a run. A refusal rolls the whole write back, so it spends no authorisation."""
    scope, artifact = call.scope, call.show(call.cite(arguments.compiled_artifact_id))
    if artifact.kind != compiling.ARTIFACT:
        raise invalid("compiledArtifactId", "must be the one that a compile job's result gave")
    driver, plan = drivers.of(scope, arguments.device_id), Plan.get(scope, arguments.plan_id)
    compiled, planned = Compiled.load(artifact.content_id), plan.read()
    if compiled.device_id != driver.id:
        raise Conflict("device_mismatch", f"It was compiled for {compiled.device_id}. Compile it for {driver.id}.")
    if compiled.plan_id != plan.id:
        raise Conflict("plan_mismatch", f"It was compiled for {compiled.plan_id}. Compile it for {plan.id}.")
    granted = authorizations.spend(call, arguments.authorization_id, compiling.PURPOSE, compiled.terms())
    if found := compiling.problems(driver, compiled, planned):
        raise Forbidden(found[0].code, found[0].message, problems=compiling.as_json(found))
    if plan.runs_used >= plan.runs_allowed:
        raise Unavailable("budget_exhausted", f"The plan has had all the runs of its budget ({plan.runs_allowed}).")
    _require_free(driver, granted)

    needed, number = limits.needs(driver.device, planned, compiled.account), Run.count(scope) + 1
    inputs = {**compiled.terms(), **driver.label.camel(), "deviceIdentity": driver.identity()}
    inputs |= {"compiledSha256": artifact.content_id, "authorizationId": granted.id, "supplies": needed}
    job = jobs.submit(call, KIND, f"Experiment {number} on {driver.id}", inputs, driver.stages(compiled))
    supplies.take(driver, needed)
    plan.runs_used += 1
    plan.save(scope)
    of_plan = {"title": plan.title, "plan_id": plan.id, "objective_id": plan.objective_id}
    Run(id=job.id, number=number, supplies=needed, **of_plan, **dict(driver.label)).save(scope)
    return SubmittedRun(job_id=job.id, supplies=needed, **dict(driver.label))


def conclude(call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
    run, compiled = Run.get(call.scope, job.id), Compiled.load(job.inputs["compiledSha256"])
    driver = drivers.of(call.scope, run.device_id)
    report = driver.report(job, stages, compiled, Plan.get(call.scope, run.plan_id).read())
    run.started = report.started
    run.best = next(iter(objective.estimates(plans.objective_named(call, run.objective_id), report.samples)), None)
    run.save(call.scope)
    result = {**driver.label.camel(), "started": report.started, **report.facts}
    complete = sum(sample.state == "complete" for sample in report.samples)
    summary = f"{driver.mode}: {complete} of {len(report.samples)} samples complete"
    return Conclusion(summary, result | {"samples": [sample.camel() for sample in report.samples]}, report.failure)


def close(call: Call, job: Job) -> None:
    """Record a run's end. One known never to have started gets back its supplies and budget, not its authorisation."""
    run = Run.get(call.scope, job.id)
    run.state, run.receipt_id = job.state, job.receipt_id
    run.save(call.scope)
    if run.started is False:
        supplies.give_back(drivers.of(call.scope, run.device_id), run.supplies)
        plan = Plan.get(call.scope, run.plan_id)
        plan.runs_used -= 1
        plan.save(call.scope)


def samples_of(job: Job) -> list[SampleRecord]:
    return [SampleRecord.model_validate(one) for one in (jobs.receipt_of(job)["result"] or {}).get("samples", [])]


def last_was_lost(driver: Driver) -> bool:
    return _runs_on(driver).values_list("state", flat=True).first() == Job.State.UNKNOWN


def _runs_on(driver: Driver) -> QuerySet[Job]:
    """The device's runs in every scope, newest first. Empty for a device without an `identity`."""
    identity = driver.identity()
    return Job.objects.filter(kind=KIND, inputs__deviceIdentity=identity) if identity else Job.objects.none()


def _require_free(driver: Driver, granted: Authorization) -> None:
    runs = _runs_on(driver)
    if runs.filter(due_at__isnull=False).exists():
        raise Unavailable("device_busy", f"{driver.id} takes one run at a time, and has one. Wait for that to end.")
    if runs.filter(state=Job.State.UNKNOWN, ended_at__gt=granted.decided_at).exists():
        message = (
            f"A run on {driver.id} was lost since this was granted, and its deck may be in any state. A person must "
            f"look at it, and then revoke and decide again at {authorizations.describe(granted).url}."
        )
        raise Unavailable("device_state_unknown", message)
