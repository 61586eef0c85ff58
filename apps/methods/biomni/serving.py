"""A deployment is a job whose one stage serves weights. It takes over only once it has loaded the right bytes."""

import time
from typing import Any

from django.db import transaction
from django.utils import timezone
from pydantic import Field

from apps.accounts.users import Caller
from apps.errors import Conflict
from apps.ids import new_id
from apps.ledger import evidence
from apps.methods import authorizations
from apps.methods.arguments import RollBackArguments
from apps.methods.authorizations import AuthorizationEntry
from apps.methods.biomni import health, plans, recipe
from apps.methods.biomni.health import Health
from apps.methods.biomni.outputs import WEIGHTS
from apps.methods.biomni.records import Deployment, Policy, Promotion
from apps.methods.biomni.rollouts import PARAMETERS
from apps.methods.contract.biomni import DeployCheckpoint, GetDeployment
from apps.methods.execution import jobs, running
from apps.methods.execution.jobs import CANCELLED, Conclusion, Queued, StageResult, Unusable
from apps.methods.models import Job, Scope
from apps.methods.protocol import writes
from apps.methods.protocol.call import Call
from apps.projects import access
from apps.projects.models import Role
from apps.runners.models import Execution

PURPOSE = "deployment"
LIVE = ("starting", "serving")
FIRST_PROBE_SECONDS = 2  # a small model takes over at once, and does not wait for the reconciler


class Deploying(Queued):
    deployment_id: str
    rollback_hash: str | None


class DeploymentReport(Deployment):
    healthy: bool = Field(description="Its process lives now, and says that it has loaded `policyHash`.")


def request_authorization(call: Call, checkpoint: Policy) -> AuthorizationEntry:
    lineage = call.show(call.cite(str(checkpoint.lineage_artifact_id)))
    return authorizations.ask(call, PURPOSE, f"Deploy {checkpoint.name}", _terms(call.scope, checkpoint), lineage)


def deploy_checkpoint(call: Call, arguments: DeployCheckpoint) -> Deploying:
    scope, base = call.scope, recipe.base_hash(call.scope)
    checkpoint, now = plans.checkpoint(scope, arguments.checkpoint_hash), current(scope)
    authorizations.spend(call, arguments.authorization_id, PURPOSE, _terms(scope, checkpoint))
    back = {"previous_id": now.id if now else None, "rollback_hash": now.policy_hash if now else base}
    if now and now.policy_hash == checkpoint.id:
        back = _rollback_target(now)
    made = _start(call, checkpoint, authorization_id=arguments.authorization_id, **back)
    return Deploying(job_id=made.job_id, deployment_id=made.id, rollback_hash=made.rollback_hash)


@transaction.atomic
def roll_back(caller: Caller, scope: Scope, given: RollBackArguments) -> Deployment:
    """Serve the previous weights, which were authorised before or are the operator's own. The revision stays."""
    access.require(caller, scope.session.project, Role.EDITOR)
    writes.lock(scope)
    now = current(scope)
    if now is None or now.rollback_hash is None:
        why = "The base weights are deployed" if now else "This scope has served nothing"
        raise Conflict("nothing_to_roll_back", f"{why}, so there is nothing to go back to.")
    if given.deployment_id not in (None, now.id):
        raise Conflict("deployment_replaced", f"The current deployment is {now.id}. Look at it, and decide again.")
    back = _rollback_target(Deployment.find(scope, now.previous_id or ""))
    made = _start(Call(scope), Policy.get(scope, now.rollback_hash), rolled_back_by=caller.user.username, **back)
    scope.append_event("scope.roll_back_asked", caller, deployment=now.id, title=made.policy_hash)
    return made


def get_deployment(call: Call, arguments: GetDeployment) -> DeploymentReport:
    declared, deployment = recipe.of(call.scope), Deployment.get(call.scope, arguments.deployment_id)
    call.show(call.cite(deployment.id))
    if deployment.state in LIVE:
        execution = Execution.objects.filter(owner=deployment.job_id).first()
        probed = health.probe(deployment, execution, declared.serve.ready_seconds)
        deployment = Deployment.get(call.scope, deployment.id)  # it may have been replaced during the probe
        # A deployment that is ready is still starting until it has taken over.
        if deployment.state in LIVE and (deployment.state, probed.state) != ("starting", "serving"):
            deployment = deployment.model_copy(update=probed._asdict())
    return DeploymentReport(**dict(deployment), healthy=deployment.state == "serving")


def current(scope: Scope) -> Deployment | None:
    """The last deployment that took over, whether or not its process still runs."""
    return next(reversed(Deployment.all(scope, "served")), None)


def watch(job: Job, execution: Execution) -> None:
    scope, ready_seconds = job.scope, recipe.of(job.scope).serve.ready_seconds
    if (deployment := _of(job)).state not in LIVE:
        return
    while (probed := health.probe(deployment, execution, ready_seconds)).state == "starting":
        if (timezone.now() - execution.created_at).total_seconds() > FIRST_PROBE_SECONDS:
            return
        time.sleep(0.05)
    if probed.state in (deployment.state, "unknown") or job.cancel_asked:
        return
    with transaction.atomic():
        writes.lock(scope)
        if (deployment := _of(job)).state not in LIVE:
            return
        if probed.state == "serving":
            _take_over(scope, deployment)
        else:
            _stop(job.id)
        _record(scope, deployment, probed)


def conclude(call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
    deployment = _of(job)
    probed = Health(deployment.state, deployment.problem) if deployment.state not in LIVE else _ending(job)
    if probed.state == "stopped":
        raise Unusable(CANCELLED.code, CANCELLED.message)
    if probed.state == "failed" or not deployment.serving_since:
        raise Unusable("deployment_failed", probed.problem or "", "work")
    return Conclusion(probed.state, {"deploymentId": deployment.id, "state": probed.state})


def job_ended(job: Job) -> None:
    if (deployment := _of(job)).state in LIVE:
        probed = _ending(job) if job.state == Job.State.SUCCEEDED else Health("failed", job.summary)
        _record(job.scope, deployment, health.after_exit("cancelled") if job.state == Job.State.CANCELLED else probed)


def _start(call: Call, policy: Policy, **fields: Any) -> Deployment:
    scope, declared, key = call.scope, recipe.of(call.scope), new_id("dep")
    if (last := Deployment.last(scope)) and last.state == "starting":
        raise Conflict("deployment_starting", f"{last.id} is still starting. Wait for it, or have its job cancelled.")
    given: recipe.Inputs = {WEIGHTS: policy.weights_artifact_id, PARAMETERS: evidence.canonical(declared.parameters)}
    stage = recipe.stage(scope, "serve", given, declared.evaluation_seed, serves=True, gpus=declared.serve.gpus)
    job = jobs.submit(
        call, "serving", f"Serving {policy.name}", {"deploymentId": key, "policyHash": policy.id}, [stage]
    )
    made = Deployment(id=key, job_id=job.id, policy_hash=policy.id, environment=recipe.environment(scope), **fields)
    made.save(scope)
    call.keep("deployment", made, key)
    return made


def _take_over(scope: Scope, deployment: Deployment) -> None:
    earlier, deployment.serving_since = current(scope), timezone.now()
    if earlier is None:
        return
    if earlier.state == "serving":
        _record(scope, earlier, Health("replaced", f"{deployment.id} took over."))
        _stop(earlier.job_id)
    if deployment.rolled_back_by and (promotion := Promotion.find(scope, earlier.policy_hash)):
        promotion.withdrawn = True
        promotion.save(scope)


def _record(scope: Scope, deployment: Deployment, probed: Health) -> None:
    deployment = deployment.model_copy(update=probed._asdict())
    deployment.save(scope)
    kept = Call(scope).keep("deployment", deployment, deployment.id)
    scope.append_event(f"scope.deployment_{probed.state}", title=deployment.id, sha256=kept.content_id)


def _stop(job_id: str) -> None:
    Job.objects.filter(pk=job_id).update(cancel_asked=True)
    running.wake(job_id)


def _ending(job: Job) -> Health:
    return health.after_exit((Execution.objects.get(owner=job.id).ending or {}).get("reason", ""))


def _rollback_target(deployment: Deployment | None) -> dict[str, str | None]:
    return {name: getattr(deployment, name, None) for name in ("previous_id", "rollback_hash")}


def _terms(scope: Scope, checkpoint: Policy) -> dict[str, str]:
    environment = evidence.digest(recipe.environment(scope))
    return {"checkpoint": checkpoint.id, "recipe": recipe.digests(scope)["recipe"], "environment": environment}


def _of(job: Job) -> Deployment:
    return Deployment.get(job.scope, job.inputs["deploymentId"])
