"""Compile a protocol for one device and one plan, by a dry run in a sandbox. No device is contacted."""

from django.template.defaultfilters import pluralize
from pydantic import Field, ValidationError

from apps.errors import Invalid, Unavailable
from apps.ledger import evidence
from apps.methods import authorizations
from apps.methods.contract.coscientist import CompileProtocol, ExperimentPlan
from apps.methods.coscientist import drivers, manuals, supplies
from apps.methods.coscientist.drivers.interface import Driver
from apps.methods.coscientist.records import Compiled, Plan, Protocol
from apps.methods.coscientist.rules import limits, vetting
from apps.methods.coscientist.rules.steps import MAX_STEPS, Diagnostic, Labelled, Rehearsal
from apps.methods.execution import jobs
from apps.methods.execution.jobs import Conclusion, Failure, Queued, StageResult, Unusable
from apps.methods.models import Job
from apps.methods.protocol.call import Call

KIND, ARTIFACT, PURPOSE = "compile", "compiled-protocol", "run"
MAX_DIAGNOSTICS = 20


class Compiling(Queued, Labelled):
    code_sha256: str = Field(
        description="The job's result has `diagnostics` or, with none, `compiledArtifactId`, `authorizationId`, "
        "`authorizationUrl`, `steps`, `supplies`, and the `problems` for which a submission would be refused."
    )


def compile_protocol(call: Call, arguments: CompileProtocol) -> Compiling:
    driver, plan = drivers.of(call.scope, arguments.device_id), Plan.get(call.scope, arguments.plan_id)
    if obstacle := driver.obstacle():
        raise Unavailable("device_not_set_up", obstacle)
    read = manuals.require_matching(call, driver, arguments.manual_artifact_ids)
    if diagnostics := vetting.hidden_characters(arguments.code) or driver.vet(arguments.code):
        raise Invalid("protocol_rejected", _one_line(diagnostics[0]), diagnostics=as_json(diagnostics))
    code = call.keep("protocol", arguments.code)
    inputs = driver.label.camel() | {
        "deviceVersion": driver.device.version,
        "planId": plan.id,
        "planSha256": plan.sha256,
        "codeArtifactId": code.id,
        "codeSha256": code.content_id,
        "codeSize": code.size,
        "manuals": read,
    }
    title = f"Compile “{plan.title}” for {driver.id}"
    job = jobs.submit(call, KIND, title, inputs, [driver.rehearse(jobs.entry_of(code))])
    return Compiling(job_id=job.id, code_sha256=code.content_id, **dict(driver.label))


def conclude(call: Call, job: Job, stage: StageResult) -> Conclusion:
    driver, plan = drivers.of(call.scope, job.inputs["deviceId"]), Plan.get(call.scope, job.inputs["planId"])
    rehearsal, planned = _rehearsal(driver, stage), plan.read()
    result = driver.label.camel() | {"diagnostics": as_json(rehearsal.diagnostics), "steps": len(rehearsal.steps)}
    if rehearsal.diagnostics:
        failure = Failure(code="protocol_rejected", message=_one_line(rehearsal.diagnostics[0]), blame="work")
        return Conclusion("", result, failure)
    compiled = Compiled(
        **job.inputs,
        steps_sha256=evidence.digest([step.plain() for step in rehearsal.steps]),
        account=driver.account(rehearsal, planned),
        rehearsal=rehearsal,
    )
    artifact = call.keep(ARTIFACT, compiled)
    asked = authorizations.ask(call, PURPOSE, f"Run “{plan.title}” on {driver.id}", compiled.terms(), artifact)
    named = {"plan_id": plan.id, "code_sha256": compiled.code_sha256, "authorization_id": asked.authorization_id}
    Protocol(id=artifact.id, **named, **dict(driver.label)).save(call.scope)
    found = problems(driver, compiled, planned)
    result |= {
        "compiledArtifactId": artifact.id,
        "authorizationId": asked.authorization_id,
        "authorizationUrl": asked.url,
        "supplies": limits.needs(driver.device, planned, compiled.account),
        "problems": as_json(found),
    }
    summary = f"{len(rehearsal.steps)} step{pluralize(rehearsal.steps)}"
    return Conclusion(f"{summary}, but it cannot be run" if found else summary, result)


def problems(driver: Driver, compiled: Compiled, plan: ExperimentPlan) -> list[Diagnostic]:
    """The problems for which a submission would be refused now."""
    short = limits.shortages(limits.needs(driver.device, plan, compiled.account), supplies.left(driver))
    return limits.problems(driver.device, plan, compiled.rehearsal.steps, compiled.account) + short


def as_json(diagnostics: list[Diagnostic]) -> list[dict[str, object]]:
    return [one.camel() for one in diagnostics[:MAX_DIAGNOSTICS]]


def _rehearsal(driver: Driver, stage: StageResult) -> Rehearsal:
    try:
        rehearsal = driver.read(stage)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))[:200]
        raise Unusable("result_unreadable", f"The steps cannot be read. {where}: {first['msg']}.", "work") from None
    if len(rehearsal.steps) > MAX_STEPS:
        message = f"It has {len(rehearsal.steps):,} steps, and may have {MAX_STEPS:,}. Split it."
        rehearsal.diagnostics.append(Diagnostic(code="too_many_steps", message=message))
    return rehearsal


def _one_line(diagnostic: Diagnostic) -> str:
    return (f"Line {diagnostic.line}: " if diagnostic.line else "") + diagnostic.message[:1000]
