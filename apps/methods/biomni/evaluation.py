"""A policy acts on a split in one stage, which has no labels, and the scorer judges it in another."""

import math
import re
import statistics
from collections import defaultdict

from apps.errors import Forbidden
from apps.ledger import evidence
from apps.methods.biomni import outputs, plans, recipe, splits
from apps.methods.biomni.outputs import WEIGHTS
from apps.methods.biomni.records import Evaluation, Policy, Promotion, Seal, Split, TrainingPlan
from apps.methods.biomni.rollouts import LABELS, PARAMETERS, TASKS
from apps.methods.contract.biomni import TEST, TRAIN, VALIDATION, EvaluatePolicy
from apps.methods.execution import jobs
from apps.methods.execution.jobs import Conclusion, Queued, StageResult
from apps.methods.models import Job, Scope
from apps.methods.protocol.call import OPERATOR_ONLY, Call


def evaluate_policy(call: Call, arguments: EvaluatePolicy) -> Queued:
    """Queue an evaluation, or return the existing one, so that nobody can repeat it until the noise favours them."""
    scope, declared = call.scope, recipe.of(call.scope)
    plan, policy = TrainingPlan.get(scope, arguments.plan_id), plans.policy_named(scope, arguments.policy_hash)
    named = re.sub("[ _-]", "", arguments.split_id.lower())
    split = Split.get(scope, TEST if named == "sealedtest" else arguments.split_id.strip().lower())
    if split.id == TEST:
        _open_test(call, policy)
    is_audit = call.actor == "audit"
    key = Evaluation.key(split.id, policy.id, is_audit=is_audit)
    earlier = Evaluation.find(scope, key)
    if earlier and (job := jobs.get_job(scope, earlier.job_id)).state in (*Job.LIVE, Job.State.SUCCEEDED):
        return Queued(job_id=job.id, job_state=job.state)
    # The recipe's own parameters and seed, so that no plan can change how a policy is measured.
    tasks, seed, parameters = split.tasks_artifact_id, declared.evaluation_seed, evidence.canonical(declared.parameters)
    given: recipe.Inputs = {WEIGHTS: policy.weights_artifact_id, PARAMETERS: parameters, TASKS: tasks}
    judged: recipe.Inputs = {LABELS: split.labels_artifact_id, TASKS: tasks}
    stages = [
        recipe.stage(scope, "evaluate", given, seed, private=split.id != TRAIN),
        recipe.stage(scope, "score", judged, seed, takes=0, blame="machinery", private=True),
    ]
    digests = recipe.digests(scope)
    inputs = {
        "evaluationId": key,
        "policyHash": policy.id,
        "planId": plan.id,
        "splitId": split.id,
        "splitDigest": split.digest,
        "recipeSha256": digests["recipe"],
        "scorerSha256": digests["score"],
    }
    title = f"{'Audit' if is_audit else 'Evaluation'} of {policy.name} on {split.id}"
    job = jobs.submit(call, "evaluation", title, inputs, stages)
    attempt = _attempt(scope, policy) if split.id == VALIDATION else 0
    Evaluation(
        id=key, job_id=job.id, policy_hash=policy.id, split_id=split.id, is_audit=is_audit, attempt=attempt
    ).save(scope)
    return Queued(job_id=job.id)


def conclude(call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
    scope, evaluation = call.scope, Evaluation.get(call.scope, job.inputs["evaluationId"])
    asked = [task["id"] for task in splits.rows_in(scope, Split.get(scope, evaluation.split_id).tasks_artifact_id)]
    tried, rewards = outputs.tasks_tried(stages[0], evaluation.policy_hash, asked), defaultdict(list)
    for task, reward in zip(tried, outputs.rewards(stages[1], recipe.of(scope).reward, len(tried)), strict=True):
        rewards[task].append(reward)
    scores = {task: statistics.fmean(rewards[task]) for task in asked}
    Call(scope, hold=OPERATOR_ONLY).keep("task-scores", scores, _scores_of(job.id))
    evaluation.score = statistics.fmean(scores.values())
    evaluation.standard_error = statistics.stdev(scores.values()) / math.sqrt(len(asked)) if len(asked) > 1 else None
    evaluation.save(scope)
    result = {"score": evaluation.score, "standardError": evaluation.standard_error, "tasks": len(asked)}
    return Conclusion(f"score {evaluation.score:.3g}", result)


def task_scores(scope: Scope, evaluation: Evaluation) -> dict[str, float]:
    """An evaluation's score for each task. Never shown to agents, since a task's score gives its label away."""
    return dict(Call(scope).cite(_scores_of(evaluation.job_id)).read_json())


def promoted(scope: Scope) -> Promotion | None:
    return next(reversed(Promotion.all(scope, "standing")), None)


def _open_test(call: Call, policy: Policy) -> None:
    if call.actor == "curator":
        raise Forbidden("test_sealed", "Only the evaluator and the audit may open the test split.")
    if (seal := Seal.last(call.scope)) is None:
        if (final := promoted(call.scope)) is None:
            raise Forbidden("test_sealed", "The test split is for the last evaluation, once a checkpoint is promoted.")
        seal = Seal(id=TEST, policy_hash=final.id)
        seal.save(call.scope)
    if policy.origin == "checkpoint" and policy.id != seal.policy_hash:
        message = f"Of the checkpoints, the test split is only for the promoted one, {seal.policy_hash}."
        raise Forbidden("test_sealed", message)


def _attempt(scope: Scope, policy: Policy) -> int:
    if policy.origin != "checkpoint":
        return 0
    tried = {one.policy_hash: one.attempt for one in Evaluation.all(scope) if one.attempt}
    return tried.get(policy.id, len(tried) + 1)


def _scores_of(job_id: str) -> str:
    return f"{job_id}/scores"
