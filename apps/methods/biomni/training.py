"""A training job, and the checkpoint that only such a job can give."""

import math
import random
from typing import Any

from pydantic import Field, StrictFloat, ValidationError

from apps.errors import Conflict
from apps.ledger import evidence
from apps.methods.authorizations import AuthorizationEntry
from apps.methods.biomni import outputs, plans, recipe, serving, splits
from apps.methods.biomni.outputs import REWARDS, TRAJECTORIES, WEIGHTS
from apps.methods.biomni.records import Policy, RewardManifest, Training, TrainingPlan, TrajectoryManifest
from apps.methods.biomni.rollouts import PARAMETERS, require_made
from apps.methods.contract.biomni import RegisterCheckpoint, SubmitTraining
from apps.methods.contract.checking import invalid
from apps.methods.execution import jobs
from apps.methods.execution.jobs import Conclusion, Queued, StageResult, Unusable
from apps.methods.models import Job
from apps.methods.protocol.call import Call
from apps.schemas import Document, Line

MAX_POINTS = 200
MAX_WEIGHTS_MIB = 900  # a stage's files may have 1 GiB in all


class Report(Document):
    curves: dict[Line, list[StrictFloat]] = Field({}, max_length=4)


class Registered(Document):
    checkpoint_hash: str
    checkpoint: Policy
    authorization_id: str
    authorization: AuthorizationEntry = Field(description="To deploy it. A person decides at its `url`.")


def submit_training(call: Call, arguments: SubmitTraining) -> Queued:
    scope = call.scope
    recipe.of(scope, arguments.recipe_id)
    plans.require_unfinished(scope)
    base = plans.trainable(scope, arguments.base_policy_hash)
    rollout = TrajectoryManifest.get(scope, arguments.trajectory_manifest_id)
    scoring = RewardManifest.get(scope, arguments.reward_manifest_id)
    _check_data(base, rollout, scoring)
    plan, digests = TrainingPlan.get(scope, rollout.plan_id), recipe.digests(scope)
    trajectories = call.cite(str(rollout.trajectories_artifact_id))
    rewards = call.cite(str(scoring.rewards_artifact_id))
    if plan.control:
        rows = splits.rows_in(scope, rewards.id)
        random.Random(plan.seed).shuffle(rows)
        rewards = call.keep("shuffled-rewards", splits.as_lines(rows))
    given: recipe.Inputs = {
        WEIGHTS: base.weights_artifact_id,
        TRAJECTORIES: trajectories.id,
        REWARDS: rewards.id,
        PARAMETERS: evidence.canonical(plan.parameters),
    }
    inputs = {
        "basePolicyHash": base.id,
        "planId": plan.id,
        "planSha256": plan.sha256,
        "control": plan.control,
        "recipeId": arguments.recipe_id,
        "recipeSha256": digests["recipe"],
        "trajectoryManifestId": rollout.id,
        "trajectoriesSha256": trajectories.content_id,
        "rewardManifestId": scoring.id,
        "rewardsSha256": rewards.content_id,
        "scorerSha256": digests["score"],
    }
    title = f"{'Control training' if plan.control else 'Training'} from {base.name}"
    job = jobs.submit(call, "training", title, inputs, [recipe.stage(scope, "train", given, plan.seed)])
    Training(id=job.id, job_id=job.id, plan_id=plan.id, base_policy_hash=base.id).save(scope)
    return Queued(job_id=job.id)


def conclude(call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
    weights, training = outputs.file_of(stages[0], WEIGHTS, "work", MAX_WEIGHTS_MIB), Training.get(call.scope, job.id)
    training.weights_hash = weights.sha256
    training.save(call.scope)
    result = {"weightsHash": weights.sha256, "weightsBytes": weights.size, **_curves(stages[0])}
    return Conclusion(f"weights {weights.sha256[:8]}", result)


def register_checkpoint(call: Call, arguments: RegisterCheckpoint) -> Registered:
    scope = call.scope
    recipe.of(scope)
    job = jobs.get_job(scope, arguments.training_job_receipt_id)
    if (training := Training.find(scope, job.id)) is None:
        raise invalid("trainingJobReceiptId", f"must be of a training job, and this job is of the kind {job.kind}")
    require_made(training)
    policy = Policy.find(scope, str(training.weights_hash))
    if policy and (policy.origin != "checkpoint" or policy.id == training.base_policy_hash):
        raise Conflict("weights_not_trained", f"The job left the very bytes of {policy.name}, so it trained nothing.")
    policy = policy or _register(call, job)
    asked = serving.request_authorization(call, policy)
    return Registered(
        checkpoint_hash=policy.id, checkpoint=policy, authorization_id=asked.authorization_id, authorization=asked
    )


def _register(call: Call, job: Job) -> Policy:
    plans.require_unfinished(call.scope)
    receipt, result = call.cite(job.id), jobs.receipt_of(job)["result"]
    key, control = result["weightsHash"], job.inputs["control"]
    weights = call.adopt("weights", key, result["weightsBytes"])
    named = {"checkpointHash": key, "trainingReceiptId": receipt.id, "trainingReceiptSha256": receipt.content_id}
    policy = Policy(
        id=key,
        origin="checkpoint",
        name=f"{'control' if control else 'checkpoint'} {key[:8]}",
        weights_artifact_id=weights.id,
        parent_hash=job.inputs["basePolicyHash"],
        plan_id=job.inputs["planId"],
        control=control,
        training_job_id=job.id,
        lineage_artifact_id=call.keep("lineage", named | job.inputs, key).id,
    )
    policy.save(call.scope)
    return policy


def _check_data(base: Policy, rollout: TrajectoryManifest, scoring: RewardManifest) -> None:
    if rollout.policy_hash != base.id:
        raise invalid("basePolicyHash", f"must be the policy that made those trajectories, {rollout.policy_hash}")
    if scoring.trajectory_manifest_id != rollout.id:
        raise invalid("rewardManifestId", f"is of other trajectories, {scoring.trajectory_manifest_id}")
    require_made(scoring)
    if not scoring.standard_deviation:
        raise Conflict("rewards_constant", "Every trajectory has the same reward, so there is nothing to learn from.")


def _curves(stage: StageResult) -> dict[str, Any]:
    """The training curves. Invalid ones only give a warning, so that one NaN does not discard days of training."""
    try:
        curves = Report.model_validate(stage.result()).curves if "result.json" in stage.outputs else {}
    except (Unusable, ValidationError):
        return {"curves": {}, "warning": "result.json was ignored: `curves` must name up to 4 lists of finite numbers."}
    return {"curves": {name: _downsampled(values) for name, values in curves.items() if values}}


def _downsampled(values: list[float]) -> dict[str, list[float]]:
    steps = sorted({*range(0, len(values), math.ceil(len(values) / MAX_POINTS)), len(values) - 1})
    return {"steps": [step + 1 for step in steps], "values": [values[step] for step in steps]}
