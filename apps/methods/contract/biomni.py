"""Biomni-R0: its operations, and what its operator declares."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, StringConstraints, model_validator

from apps.methods.contract import common
from apps.methods.contract.config import Argv, File, Key, Program, ScopeConfig, Seconds
from apps.methods.contract.terms import Ids, Method, Operation, Read, Shape, Short, Write
from apps.schemas import Arguments, Line, Text

TRAIN, VALIDATION, TEST = "train", "validation", "test"
ALL_TRAINING_TASKS = f"split:{TRAIN}"
Prose = Annotated[Text, StringConstraints(min_length=1, max_length=4000)]
Seed = Annotated[StrictInt, Field(ge=0, lt=2**53)]
Number = StrictInt | StrictFloat
Parameters = Annotated[dict[Key, StrictBool | Number | Line], Field(max_length=100)]
Bound = Annotated[float, Field(ge=-1e12, le=1e12)]
Control = Literal["shuffled-rewards"]


def _supported_platform(platform: Any) -> Any:
    if (name := str(platform).strip().lower()) not in ("runner", "slurm"):
        raise ValueError("must be runner or slurm, since no other platform can carry a stage's files there and back")
    return name


class Step(Program):
    """A program that may run on a cluster."""

    platform: Annotated[Literal["runner", "slurm"], BeforeValidator(_supported_platform)] = "runner"
    platform_options: Argv | None = None

    @model_validator(mode="after")
    def _options_have_a_platform(self) -> Self:
        if self.platform_options and self.platform == "runner":
            raise ValueError('platform_options are those of sbatch, and need platform = "slurm"')
        return self


class Server(Program):
    timeout_seconds: Seconds = 3600
    ready_seconds: Seconds = 300
    gpus: int = Field(0, ge=0, le=1000)


class Reward(Arguments):
    id: Key
    definition: Prose
    minimum: Bound = 0
    maximum: Bound = 1

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.minimum >= self.maximum:
            raise ValueError("minimum must be less than maximum")
        return self


class Splits(Arguments):
    train: File
    validation: File
    test: File


class Recipe(Arguments):
    id: Key
    verified: StrictBool = False
    source: Prose
    open_points: list[Prose] = Field(max_length=50)
    environment_version: Line
    task_version: Line
    base_weights: File
    reference_weights: dict[Key, File] = Field({}, max_length=10)
    splits: Splits
    reward: Reward
    parameters: Parameters = {}
    tunable: dict[Key, tuple[Number, Number]] = Field({}, max_length=100)
    evaluation_seed: Seed = 0
    rollout: Step
    score: Program
    train: Step
    evaluate: Step | None = None
    serve: Server

    @model_validator(mode="after")
    def _tunes_its_own_numbers(self) -> Self:
        for name, (least, most) in self.tunable.items():
            value = self.parameters.get(name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
                raise ValueError(f"tunable.{name} needs a number in parameters that lies in its range")
        return self

    @property
    def programs(self) -> dict[str, Program]:
        own = {name: getattr(self, name) for name in ("rollout", "score", "train", "serve")}
        return own | {"evaluate": self.evaluate or self.rollout}


class AcceptancePolicy(Arguments):
    min_gain: Bound = Field(0, ge=0)
    min_score: Bound | None = None
    confidence: float = Field(0.95, ge=0.5, lt=1)


class Config(ScopeConfig):
    recipe: Recipe | None = None
    acceptance_policies: dict[Key, AcceptancePolicy] = Field({}, max_length=20)

    def private_paths(self) -> list[str]:
        if self.recipe is None:
            return []
        shown = {path for name, program in self.recipe.programs.items() if name != "score" for path in program.files}
        return sorted({*self.recipe.splits.plain().values(), *self.recipe.score.files} - shown)


class NewPlan(Shape):
    instead = {"hyperparameters": "parameters", "params": "parameters", "seeds": "seed, and a plan for each"}

    seed: Seed = 0
    parameters: Parameters = Field({}, description="Only those that the recipe calls tunable, within their ranges.")
    acceptance_policy_id: Short | None = Field(None, description="Needed where the scope declares several.")
    control: Control | None = Field(None, description="Its training gets the rewards in a random order.")


class ReadTrainingRecipe(Read):
    """The recipe with its source, open points, base weights, splits, reward and digests."""


class CreateTrainingPlan(Write):
    """Freeze a seed, parameters and an acceptance policy."""

    recipe_id: Short
    plan: NewPlan


class EvaluatePolicy(Write):
    """Queue a job that gives a policy's mean reward on a split. Using the test split ends all training."""

    policy_hash: Short
    split_id: Short = Field(description="train, validation, or test, which is also called sealed-test.")
    plan_id: Short


class CollectTrajectories(Write):
    """Queue a job in which one frozen policy acts on training tasks."""

    policy_hash: Short
    task_ids: Ids = Field(description=f"Of the train split. `{ALL_TRAINING_TASKS}` stands for all of it.")
    plan_id: Short


class ScoreTrajectories(Write):
    """Queue a job in which the recipe's scorer gives each trajectory its reward."""

    trajectory_manifest_id: Short
    reward_recipe_id: Short


class SubmitTraining(Write):
    """Queue a job that trains a policy on its own scored trajectories."""

    base_policy_hash: Short
    recipe_id: Short
    trajectory_manifest_id: Short
    reward_manifest_id: Short


class RegisterCheckpoint(Write):
    """Accept a finished training job's weights with their lineage, and ask a person for leave to deploy them."""

    training_job_receipt_id: Short = Field(description="The `receiptId` that get_job gives once the job has ended.")


class DeployCheckpoint(Write):
    """Start serving a checkpoint. The earlier deployment is stopped once this one has loaded the right bytes."""

    checkpoint_hash: Short
    authorization_id: Short


class GetDeployment(Read):
    """Whether its process lives now, the hash that it has loaded, and the weights to roll back to."""

    deployment_id: Short


class PromoteCheckpoint(Write):
    """Promote a checkpoint whose gain over the policy in force is established on the validation split."""

    checkpoint_hash: Short
    evaluation_receipt_id: Short = Field(description="Of its evaluation on the validation split.")
    policy_id: Short = Field(description="The acceptance policy that its plan named.")


_WORKERS = ("curator", "rollout", "reward", "trainer", "deployer", "evaluator", "audit")
METHOD = Method(
    id="biomni-r0",
    title="Biomni-R0",
    prefix="SCIENCEEVOLVE_BIOMNI_R0",
    actors=("main", "preflight", *_WORKERS),
    config=Config,
    backend="biomni.backend.Biomni",
    operations=(
        *common.EVERYWHERE,
        common.export_evidence(*_WORKERS),
        Operation(ReadTrainingRecipe, "biomni.recipe", ("main", "preflight", "curator", "reward", "trainer", "audit")),
        Operation(CreateTrainingPlan, "biomni.plans", ("curator",)),
        Operation(EvaluatePolicy, "biomni.evaluation", ("curator", "evaluator", "audit")),
        Operation(CollectTrajectories, "biomni.rollouts", ("rollout",)),
        Operation(ScoreTrajectories, "biomni.rollouts", ("reward",)),
        Operation(SubmitTraining, "biomni.training", ("trainer",)),
        Operation(RegisterCheckpoint, "biomni.training", ("trainer",)),
        Operation(DeployCheckpoint, "biomni.serving", ("deployer",)),
        Operation(GetDeployment, "biomni.serving", ("rollout", "deployer", "evaluator", "audit")),
        Operation(PromoteCheckpoint, "biomni.promotion", ("evaluator",)),
    ),
)
