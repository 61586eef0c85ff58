"""Promote a checkpoint only when its gain is established, by the policy that its plan named."""

import statistics

from apps.errors import Conflict, Unavailable
from apps.methods.biomni import evaluation, plans, recipe
from apps.methods.biomni.records import Evaluation, Promotion, TrainingPlan, Verdict
from apps.methods.biomni.rollouts import require_made
from apps.methods.contract.biomni import VALIDATION, AcceptancePolicy, Config, PromoteCheckpoint
from apps.methods.contract.checking import invalid
from apps.methods.execution import jobs
from apps.methods.models import Scope
from apps.methods.protocol.call import Call
from apps.methods.rules import gains
from apps.schemas import Document


class Promoted(Document):
    checkpoint_hash: str
    verdict: Verdict


def promote_checkpoint(call: Call, arguments: PromoteCheckpoint) -> Promoted:
    scope, declared = call.scope, call.scope.config_as(Config).acceptance_policies
    recipe.of(scope)
    plans.require_unfinished(scope)
    checkpoint = plans.checkpoint(scope, arguments.checkpoint_hash)
    if (named := TrainingPlan.get(scope, str(checkpoint.plan_id)).acceptance_policy_id) is None:
        raise Unavailable("not_configured", "The scope declares no acceptance policy, so nothing can be promoted.")
    if arguments.policy_id != named:
        raise invalid("policyId", f"must be the one that the checkpoint's plan named, {named}")
    if earlier := Promotion.find(scope, checkpoint.id):
        raise Conflict("already_promoted", f"It has been promoted{', and rolled back' if earlier.withdrawn else ''}.")
    measured = _measured(scope, checkpoint.id, arguments.evaluation_receipt_id)
    verdict = _judge(scope, measured, _incumbent(scope), declared[named])
    if not verdict.accepted:
        raise Conflict("not_accepted", verdict.reason, verdict=verdict.camel())
    receipt = call.show(call.cite(measured.job_id))
    promotion = Promotion(
        id=checkpoint.id, acceptance_policy_id=named, evaluation_receipt_id=receipt.id, verdict=verdict
    )
    promotion.save(scope)
    call.keep("promotion", promotion)
    return Promoted(checkpoint_hash=checkpoint.id, verdict=verdict)


def _measured(scope: Scope, checkpoint_hash: str, receipt_id: str) -> Evaluation:
    job, found = jobs.get_job(scope, receipt_id), Evaluation.find(scope, Evaluation.key(VALIDATION, checkpoint_hash))
    if found is None or found.job_id != job.id:
        problem = "must be of this checkpoint's newest evaluation on the validation split, and not of an audit"
        raise invalid("evaluationReceiptId", problem)
    require_made(found)
    return found


def _incumbent(scope: Scope) -> Evaluation:
    in_force = promotion.id if (promotion := evaluation.promoted(scope)) else recipe.base_hash(scope)
    found = Evaluation.find(scope, Evaluation.key(VALIDATION, in_force))
    if found is None or found.score is None:
        message = f"The policy in force, {in_force}, has no score on the validation split yet. Evaluate it first."
        raise Conflict("baseline_missing", message)
    return found


def _judge(scope: Scope, measured: Evaluation, incumbent: Evaluation, policy: AcceptancePolicy) -> Verdict:
    new, old = (evaluation.task_scores(scope, one) for one in (measured, incumbent))
    differences, reward = [new[task] - old[task] for task in new], recipe.of(scope).reward
    risk = gains.risk_of_attempt(policy.confidence, measured.attempt)
    # Rounded, since more digits would say more about single tasks than anyone needs.
    bound = round(gains.lower_bound(differences, reward.maximum - reward.minimum, risk), 4)
    score, gain = statistics.fmean(new.values()), statistics.fmean(differences)
    accepted = bound > policy.min_gain
    reason = f"It gains {gain:.3g}, with a lower bound of {bound:.3g}, which must be above {policy.min_gain:g}."
    if policy.min_score is not None and score < policy.min_score:
        accepted, reason = False, f"Its score is {score:.3g}, and must be at least {policy.min_score:g}."
    figures = {"score": score, "gain": gain, "gain_lower_bound": bound, "risk": risk}
    return Verdict(accepted=accepted, reason=reason, compared_with=incumbent.policy_hash, **figures)
