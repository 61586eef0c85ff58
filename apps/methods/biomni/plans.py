"""A plan fixes, before any training, all that the agents may choose."""

from apps.errors import Conflict, Forbidden
from apps.ids import new_id
from apps.methods.biomni import recipe
from apps.methods.biomni.records import Policy, Seal, TrainingPlan
from apps.methods.contract.biomni import Config, CreateTrainingPlan, NewPlan, Recipe
from apps.methods.contract.checking import invalid
from apps.methods.models import Scope
from apps.methods.protocol.call import Call
from apps.schemas import Document


class Planned(Document):
    plan_id: str
    plan: TrainingPlan


def create_training_plan(call: Call, arguments: CreateTrainingPlan) -> Planned:
    declared, asked, key = recipe.of(call.scope, arguments.recipe_id), arguments.plan, new_id("plan")
    require_unfinished(call.scope)
    _check_parameters(declared, asked)
    fixed = {
        "seed": asked.seed,
        "parameters": declared.parameters | asked.parameters,
        "acceptancePolicyId": _acceptance_policy(call, asked.acceptance_policy_id),
        "control": asked.control,
    }
    recorded = {"recipeSha256": recipe.digests(call.scope)["recipe"], **fixed, "asSent": asked.as_sent()}
    plan = TrainingPlan.model_validate({"id": key, "sha256": call.keep("plan", recorded, key).content_id, **fixed})
    plan.save(call.scope)
    return Planned(plan_id=key, plan=plan)


def require_unfinished(scope: Scope) -> None:
    if Seal.last(scope):
        raise Conflict("test_opened", "The test split has been opened, so nothing more is trained or promoted here.")


def policy_named(scope: Scope, policy_hash: str) -> Policy:
    return Policy.get(scope, policy_hash.strip().lower())


def trainable(scope: Scope, policy_hash: str) -> Policy:
    policy = policy_named(scope, policy_hash)
    if policy.origin == "reference":
        raise Forbidden("reference_only", f"The weights {policy.name} came from elsewhere, and can only be evaluated.")
    return policy


def checkpoint(scope: Scope, policy_hash: str) -> Policy:
    policy = policy_named(scope, policy_hash)
    if policy.origin != "checkpoint":
        raise Forbidden("not_a_checkpoint", f"The weights {policy.name} were not trained in this scope.")
    return policy


def _check_parameters(declared: Recipe, asked: NewPlan) -> None:
    if misplaced := declared.parameters.keys() & (asked.model_extra or {}).keys():
        raise invalid(f"plan.{min(misplaced)}", "would have no effect; put it in plan.parameters")
    for name, value in asked.parameters.items():
        field, default = f"plan.parameters.{name}", declared.parameters.get(name)
        if name not in declared.tunable:
            if (value, type(value)) != (default, type(default)):
                raise invalid(field, f"cannot be set. These are tunable: {', '.join(declared.tunable) or 'none'}")
            continue
        least, most = declared.tunable[name]
        whole = isinstance(default, int) and isinstance(least, int) and isinstance(most, int)
        if isinstance(value, bool | str) or (whole and isinstance(value, float)) or not least <= value <= most:
            raise invalid(field, f"must be a {'whole number' if whole else 'number'} from {least} to {most}")


def _acceptance_policy(call: Call, named: str | None) -> str | None:
    declared = call.scope.config_as(Config).acceptance_policies
    if named is None and len(declared) < 2:
        return next(iter(declared), None)
    if named not in declared:
        raise invalid(
            "plan.acceptancePolicyId", f"must be one that the scope declares: {', '.join(declared) or 'none'}"
        )
    return named
