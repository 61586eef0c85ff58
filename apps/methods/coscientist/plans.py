"""A plan belongs to no device, so that one can be simulated first and then run."""

from apps.ids import new_id
from apps.methods.contract import checking
from apps.methods.contract.coscientist import Config, Objective, RegisterExperimentPlan
from apps.methods.coscientist.records import Plan
from apps.methods.protocol.call import Call
from apps.schemas import Document


class RegisteredPlan(Document):
    plan_id: str
    artifact_id: str
    sha256: str


def register_experiment_plan(call: Call, arguments: RegisterExperimentPlan) -> RegisteredPlan:
    given, key = arguments.plan, new_id("plan")
    record = {
        "plan": given.as_sent(),
        "objective": objective_named(call, given.objective_id).camel(),
        "evidence": call.cite_all(arguments.evidence_ids),
    }
    artifact = call.keep("plan", record, key)
    stored = {"artifact_id": artifact.id, "sha256": artifact.content_id}
    plan = Plan(id=key, title=given.title, objective_id=given.objective_id, runs_allowed=given.budget.runs, **stored)
    plan.save(call.scope)
    return RegisteredPlan(plan_id=key, **stored)


def objective_named(call: Call, name: str) -> Objective:
    return checking.declared(call.scope.config_as(Config).objectives, name, "objective")
