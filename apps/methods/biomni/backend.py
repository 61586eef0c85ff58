from typing import Any

from pydantic import Field

from apps.methods.backend import Backend
from apps.methods.biomni import evaluation, pictures, recipe, records, rollouts, serving, training
from apps.methods.biomni.recipe import RecipeEntry
from apps.methods.contract.biomni import Config
from apps.methods.execution.jobs import Conclusion, StageResult
from apps.methods.models import Authorization, Job, Scope
from apps.methods.protocol.call import Call
from apps.runners.models import Execution
from apps.schemas import Document

LISTED = 20
CONCLUSIONS = {
    "rollout": rollouts.conclude_rollout,
    "scoring": rollouts.conclude_scoring,
    "training": training.conclude,
    "evaluation": evaluation.conclude,
    "serving": serving.conclude,
}
PRODUCTS: dict[str, type[records.Product]] = {
    "rollout": records.TrajectoryManifest,
    "scoring": records.RewardManifest,
    "training": records.Training,
    "evaluation": records.Evaluation,
}


class Capabilities(Document):
    recipe: RecipeEntry | None


class State(Document):
    base_policy_hash: str | None
    promoted_hash: str | None
    current_deployment_id: str | None = Field(description="The last that took over. get_deployment has its health.")
    test_opened: bool
    splits: list[records.Split]
    plans: list[records.TrainingPlan] = Field(description="The newest 20, as in each list that follows.")
    policies: list[records.Policy]
    trajectory_manifests: list[records.TrajectoryManifest]
    reward_manifests: list[records.RewardManifest]
    trainings: list[records.Training]
    evaluations: list[records.Evaluation]
    promotions: list[records.Promotion]
    deployments: list[records.Deployment]


class Biomni(Backend):
    template = "methods/biomni.html"
    dossier_template = "methods/biomni_deployment.html"
    draws_charts = True
    departures = (
        "The algorithm and the reward are the recipe's, and that it is verified is the operator's word.",
        "Rollouts and evaluations load the weights by their hash in jobs of their own, and do not call the deployment.",
    )

    def prepare(self, call: Call) -> None:
        if declared := call.scope.config_as(Config).recipe:
            recipe.freeze(call, declared)

    def obstacle(self, scope: Scope) -> tuple[str, str] | None:
        return recipe.obstacle(scope)

    def capabilities(self, call: Call) -> Capabilities:
        return Capabilities(recipe=None if self.obstacle(call.scope) else recipe.describe(call))

    def state(self, call: Call) -> State:
        scope = call.scope
        promoted, deployed = evaluation.promoted(scope), serving.current(scope)
        return State(
            base_policy_hash=None if self.obstacle(scope) else recipe.base_hash(scope),
            promoted_hash=promoted.id if promoted else None,
            current_deployment_id=deployed.id if deployed else None,
            test_opened=records.Seal.last(scope) is not None,
            splits=records.Split.all(scope),
            plans=records.TrainingPlan.newest(scope, LISTED),
            policies=records.Policy.newest(scope, LISTED),
            trajectory_manifests=records.TrajectoryManifest.newest(scope, LISTED),
            reward_manifests=records.RewardManifest.newest(scope, LISTED),
            trainings=records.Training.newest(scope, LISTED),
            evaluations=records.Evaluation.newest(scope, LISTED),
            promotions=records.Promotion.newest(scope, LISTED),
            deployments=records.Deployment.newest(scope, LISTED),
        )

    def watch(self, job: Job, execution: Execution) -> None:
        serving.watch(job, execution)

    def conclude(self, call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
        return CONCLUSIONS[job.kind](call, job, stages)

    def job_ended(self, call: Call, job: Job, conclusion: Conclusion | None) -> None:
        if job.kind == "serving":
            serving.job_ended(job)
            return
        for product in PRODUCTS[job.kind].all(call.scope, job.id):
            product.job_state, product.receipt_id = job.state, job.receipt_id
            product.save(call.scope)

    def page(self, scope: Scope) -> dict[str, Any]:
        return {} if self.obstacle(scope) else pictures.overview(scope)

    def dossier(self, authorization: Authorization) -> dict[str, Any]:
        return pictures.dossier(authorization)
