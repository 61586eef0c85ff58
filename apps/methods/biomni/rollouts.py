"""A frozen policy acts on training tasks in one job, and the scorer rewards it in another."""

import statistics

from apps.errors import Conflict, Forbidden, NotFound
from apps.ids import new_id
from apps.ledger import evidence
from apps.methods.biomni import outputs, plans, recipe, splits
from apps.methods.biomni.outputs import TRAJECTORIES, WEIGHTS
from apps.methods.biomni.records import Product, RewardManifest, Split, TrainingPlan, TrajectoryManifest
from apps.methods.contract.biomni import ALL_TRAINING_TASKS, TRAIN, CollectTrajectories, ScoreTrajectories
from apps.methods.execution import jobs
from apps.methods.execution.jobs import Conclusion, Queued, StageResult
from apps.methods.models import Job, Scope
from apps.methods.protocol.call import Call

TASKS, LABELS, PARAMETERS = "tasks.jsonl", "labels.jsonl", "parameters.json"


class RollingOut(Queued):
    trajectory_manifest_id: str


class Scoring(Queued):
    reward_manifest_id: str


def collect_trajectories(call: Call, arguments: CollectTrajectories) -> RollingOut:
    scope, key, digests = call.scope, new_id("trj"), recipe.digests(call.scope)
    plans.require_unfinished(scope)
    plan, policy = TrainingPlan.get(scope, arguments.plan_id), plans.trainable(scope, arguments.policy_hash)
    chosen = _training_tasks(scope, arguments.task_ids)
    tasks = call.keep("tasks", splits.as_lines(chosen))
    parameters = evidence.canonical(plan.parameters)
    given: recipe.Inputs = {WEIGHTS: policy.weights_artifact_id, TASKS: tasks.id, PARAMETERS: parameters}
    inputs = {
        "trajectoryManifestId": key,
        "planId": plan.id,
        "policyHash": policy.id,
        "tasksArtifactId": tasks.id,
        "recipeSha256": digests["recipe"],
    }
    title = f"Rollout of {policy.name}"
    job = jobs.submit(call, "rollout", title, inputs, [recipe.stage(scope, "rollout", given, plan.seed)])
    TrajectoryManifest(id=key, job_id=job.id, plan_id=plan.id, policy_hash=policy.id).save(scope)
    return RollingOut(job_id=job.id, trajectory_manifest_id=key)


def conclude_rollout(call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
    manifest = TrajectoryManifest.get(call.scope, job.inputs["trajectoryManifestId"])
    asked = [task["id"] for task in splits.rows_in(call.scope, job.inputs["tasksArtifactId"])]
    manifest.trajectories = len(outputs.tasks_tried(stages[0], manifest.policy_hash, asked))
    entry = stages[0].outputs[TRAJECTORIES]
    manifest.trajectories_artifact_id = call.adopt("trajectories", entry.sha256, entry.size).id
    manifest.save(call.scope)
    result = job.inputs | {
        "trajectories": manifest.trajectories,
        "trajectoriesArtifactId": manifest.trajectories_artifact_id,
        "trajectoriesSha256": entry.sha256,
    }
    call.keep("trajectory-manifest", result, manifest.id)
    return Conclusion(f"{manifest.trajectories:,} trajectories", result)


def score_trajectories(call: Call, arguments: ScoreTrajectories) -> Scoring:
    scope, key, reward = call.scope, new_id("rwd"), recipe.of(call.scope).reward
    if arguments.reward_recipe_id != reward.id:
        raise NotFound("reward_recipe_not_found", f"The scope's reward recipe is {reward.id}.")
    manifest = TrajectoryManifest.get(scope, arguments.trajectory_manifest_id)
    require_made(manifest)
    trajectories, train = call.cite(str(manifest.trajectories_artifact_id)), Split.get(scope, TRAIN)
    given = {TRAJECTORIES: trajectories.id, TASKS: train.tasks_artifact_id, LABELS: train.labels_artifact_id}
    stage = recipe.stage(scope, "score", given, recipe.of(scope).evaluation_seed, blame="machinery", private=True)
    inputs = {
        "rewardManifestId": key,
        "rewardRecipeId": reward.id,
        "trajectoryManifestId": manifest.id,
        "trajectoriesSha256": trajectories.content_id,
        "scorerSha256": recipe.digests(scope)["score"],
    }
    job = jobs.submit(call, "scoring", f"Rewards for {manifest.trajectories:,} trajectories", inputs, [stage])
    RewardManifest(id=key, job_id=job.id, trajectory_manifest_id=manifest.id).save(scope)
    return Scoring(job_id=job.id, reward_manifest_id=key)


def conclude_scoring(call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
    """Store the rewards. Nothing else that the scorer wrote reaches the agents."""
    manifest = RewardManifest.get(call.scope, job.inputs["rewardManifestId"])
    count = TrajectoryManifest.get(call.scope, manifest.trajectory_manifest_id).trajectories
    rewards = outputs.rewards(stages[0], recipe.of(call.scope).reward, count or 0)
    kept = call.keep("rewards", splits.as_lines({"reward": reward} for reward in rewards))
    manifest.mean, manifest.standard_deviation = statistics.fmean(rewards), statistics.pstdev(rewards)
    manifest.rewards_artifact_id = kept.id
    manifest.save(call.scope)
    result = job.inputs | {
        "mean": manifest.mean,
        "standardDeviation": manifest.standard_deviation,
        "rewardsArtifactId": kept.id,
        "rewardsSha256": kept.content_id,
    }
    call.keep("reward-manifest", result, manifest.id)
    return Conclusion(f"mean reward {manifest.mean:.3g}", result)


def require_made(product: Product) -> None:
    if product.job_state != Job.State.SUCCEEDED:
        how = "has not ended yet" if product.receipt_id is None else f"ended as {product.job_state}"
        what = product.kind.replace("_", " ")
        raise Conflict("job_not_succeeded", f"The job of that {what}, {product.job_id}, {how}. See get_job.")


def _training_tasks(scope: Scope, named: list[str]) -> list[splits.Row]:
    """The named training tasks. A held-out id is refused like an unknown one, so that held-out ids do not leak."""
    tasks = {task["id"].casefold(): task for task in splits.rows_in(scope, Split.get(scope, TRAIN).tasks_artifact_id)}
    wanted = {name.strip().casefold(): name for name in named}
    if other := [name for key, name in wanted.items() if key not in tasks and key != ALL_TRAINING_TASKS]:
        message = f"taskIds: {other[0][:100]!r} is not of the train split, and only its tasks may be rolled out."
        raise Forbidden("not_a_training_task", message)
    return [task for key, task in tasks.items() if key in wanted or ALL_TRAINING_TASKS in wanted]
