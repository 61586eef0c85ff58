"""The operator's recipe: checked when the scope is made, shown to the agents, and turned into stages."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from apps.errors import Invalid, NotFound, Unavailable
from apps.ledger import evidence
from apps.methods.biomni import splits
from apps.methods.biomni.records import Policy, Split
from apps.methods.contract.biomni import TRAIN, Config, ReadTrainingRecipe, Recipe, Step
from apps.methods.execution import cluster, jobs
from apps.methods.execution.jobs import IN, Stage
from apps.methods.models import Scope
from apps.methods.protocol.call import Call
from apps.projects.storage.snapshot import Entry
from apps.runners import transport
from apps.runners.running import placement
from apps.schemas import Document

LISTED_TASKS = 100
Inputs = Mapping[str, str | bytes]  # by file name: an artifact's id, or the bytes themselves


class RewardRecipe(Document):
    reward_recipe_id: str
    definition: str
    minimum: float
    maximum: float


class RecipeEntry(Document):
    recipe_id: str
    source: str
    open_points: list[str]
    environment_version: str
    task_version: str
    base_policy_hash: str
    reference_policy_hashes: dict[str, str] = Field(description="Weights from elsewhere, only to compare against.")
    splits: list[Split]
    training_task_ids: list[str] = Field(description="The first 100.")
    reward: RewardRecipe
    parameters: dict[str, Any]
    tunable: dict[str, tuple[float, float]]
    acceptance_policies: dict[str, dict[str, float | None]]
    platforms: dict[str, str]
    digests: dict[str, str] = Field(description="Of the whole recipe, and of each command with its files.")


def read_training_recipe(call: Call, arguments: ReadTrainingRecipe) -> RecipeEntry:
    call.show(call.cite("configuration"))
    return describe(call)


def describe(call: Call) -> RecipeEntry:
    scope, recipe = call.scope, of(call.scope)
    tasks = splits.rows_in(scope, call.show(call.cite(Split.get(scope, TRAIN).tasks_artifact_id)).id)
    same = {"source", "open_points", "environment_version", "task_version", "parameters", "tunable"}
    return RecipeEntry(
        **recipe.model_dump(include=same),
        recipe_id=recipe.id,
        base_policy_hash=base_hash(scope),
        reference_policy_hashes={name: scope.manifest[path].sha256 for name, path in recipe.reference_weights.items()},
        splits=Split.all(scope),
        training_task_ids=[task["id"] for task in tasks[:LISTED_TASKS]],
        reward=RewardRecipe(reward_recipe_id=recipe.reward.id, **recipe.reward.model_dump(exclude={"id"})),
        acceptance_policies={name: one.camel() for name, one in scope.config_as(Config).acceptance_policies.items()},
        platforms={name: getattr(program, "platform", "runner") for name, program in recipe.programs.items()},
        digests=digests(scope),
    )


def obstacle(scope: Scope) -> tuple[str, str] | None:
    recipe = scope.config_as(Config).recipe
    if recipe is None:
        return "recipe_missing", "The scope declares no training recipe, and we never fill in an algorithm or a reward."
    if not recipe.verified:
        message = "The recipe is not verified. An operator says so with `verified = true`, in a new scope."
        return "recipe_unverified", message
    return None


def of(scope: Scope, named: str | None = None) -> Recipe:
    if found := obstacle(scope):
        raise Unavailable(*found)
    recipe = scope.config_as(Config).recipe
    assert recipe
    if named not in (None, recipe.id):
        raise NotFound("recipe_not_found", f"The scope's recipe is {recipe.id}.")
    return recipe


def freeze(call: Call, recipe: Recipe) -> None:
    scope = call.scope
    splits.freeze(call, recipe.splits)
    _require_labels_hidden(scope, recipe)
    placement.needs(scope.surroundings["runner"], 0, recipe.serve.gpus)
    for name, program in recipe.programs.items():
        if isinstance(program, Step) and program.platform_options:
            cluster.check_options(program.platform_options, f"recipe.{name}.platform_options")
        if taken := scope.files_at(*program.files).keys() & scope.files_at(IN, jobs.OUT).keys():
            raise Invalid("invalid_file", f"recipe.{name}.files has {min(taken)}, but a stage's in and out are ours.")
    for index, (name, path) in enumerate([("base", recipe.base_weights), *recipe.reference_weights.items()]):
        if (entry := scope.manifest.get(path)) is None:
            raise Invalid("invalid_file", f"Weights are one file, and {path} is a folder. Pack it with tar.")
        if same := Policy.find(scope, entry.sha256):
            raise Invalid("invalid_file", f"The weights {name} have the same bytes as {same.name}.")
        kept = call.adopt("weights", entry.sha256, entry.size, entry.sha256)
        origin: Any = "reference" if index else "base"
        Policy(id=entry.sha256, origin=origin, name=name, weights_artifact_id=kept.id).save(scope)


def base_hash(scope: Scope) -> str:
    return scope.manifest[of(scope).base_weights].sha256


def digests(scope: Scope) -> dict[str, str]:
    recipe = of(scope)
    programs = {name: scope.digest_of(program) for name, program in recipe.programs.items()}
    data = [base_hash(scope), *(split.digest for split in Split.all(scope))]
    return {"recipe": evidence.digest([recipe.plain(), programs, data]), **programs}


def environment(scope: Scope) -> dict[str, str]:
    """What identifies the environment in which weights are served."""
    around = scope.surroundings
    return {
        "version": of(scope).environment_version,
        "runner": transport.name_of(around["runner"]),
        "python": around["python_sha256"],
        "serve": digests(scope)["serve"],
        **({"revision": around["revision_id"]} if around["revision_id"] else {}),
    }


def stage(scope: Scope, name: str, inputs: Inputs, seed: int, **more: Any) -> Stage:
    """The stage that runs one of the recipe's commands. It finds `inputs` in {in}, and no other data of ours."""
    program = of(scope).programs[name]
    if isinstance(program, Step) and program.platform == cluster.PLATFORM:
        cluster.require_usable(scope)
        more["sbatch"] = program.platform_options or []
    files = {
        f"{IN}/{path}": Entry.store(content)
        if isinstance(content, bytes)
        else jobs.entry_of(scope.artifacts.get(pk=content))
        for path, content in inputs.items()
    }
    return Stage.of(scope, name, program, files, {"seed": str(seed)}, **more)


def _require_labels_hidden(scope: Scope, recipe: Recipe) -> None:
    """Refuse a recipe that gives a command a split's labels. Hashes are compared, so a renamed copy is found too."""
    labelled = {scope.manifest[path].sha256: name for name, path in recipe.splits.plain().items()}
    given = {f"{name}.files": program.files for name, program in recipe.programs.items()}
    given |= {"base_weights": [recipe.base_weights], "reference_weights": [*recipe.reference_weights.values()]}
    for field, paths in given.items():
        for path, entry in scope.files_at(*paths).items():
            if split := labelled.get(entry.sha256):
                message = f"recipe.{field} has {path}, which holds the labels of the {split} split. Name less."
                raise Invalid("labels_exposed", message)
