from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from apps.methods.contract.biomni import Control
from apps.methods.protocol.records import Stored
from apps.schemas import Document


class Split(Stored):
    kind = "split"
    tasks: int
    digest: str = Field(description="Of its tasks and labels, however the file spelt them.")
    tasks_artifact_id: str = Field(description="Without labels. Only that of the train split can be read.")
    labels_artifact_id: str = Field(description="For operators.")


class Policy(Stored):
    """A set of weights. Its id is the SHA-256 of their bytes."""

    kind = "policy"
    origin: Literal["base", "reference", "checkpoint"]
    name: str
    weights_artifact_id: str
    parent_hash: str | None = None
    plan_id: str | None = None
    control: Control | None = None
    training_job_id: str | None = None
    lineage_artifact_id: str | None = None

    @property
    def group(self) -> str:
        return self.origin


class TrainingPlan(Stored):
    kind = "plan"
    sha256: str
    seed: int
    parameters: dict[str, Any]
    acceptance_policy_id: str | None
    control: Control | None


class Product(Stored):
    """A record of a job's output, which can be used once the job has succeeded."""

    job_id: str
    job_state: str = "pending"
    receipt_id: str | None = None

    @property
    def group(self) -> str:
        return self.job_id


class TrajectoryManifest(Product):
    kind = "trajectory_manifest"
    plan_id: str
    policy_hash: str
    trajectories: int | None = None
    trajectories_artifact_id: str | None = None


class RewardManifest(Product):
    kind = "reward_manifest"
    trajectory_manifest_id: str
    mean: float | None = None
    standard_deviation: float | None = None
    rewards_artifact_id: str | None = None


class Training(Product):
    kind = "training"
    plan_id: str
    base_policy_hash: str
    weights_hash: str | None = None


class Evaluation(Product):
    kind = "evaluation"
    policy_hash: str
    split_id: str
    is_audit: bool = Field(description="A second measurement, which promotes nothing.")
    attempt: int = Field(description="Which checkpoint this is of those tried on the validation split; else 0.")
    score: float | None = None
    standard_error: float | None = None

    @staticmethod
    def key(split_id: str, policy_hash: str, *, is_audit: bool = False) -> str:
        return f"{split_id}:{policy_hash}{':audit' if is_audit else ''}"


class Seal(Stored):
    """A marker that the test split has been opened."""

    kind = "seal"
    policy_hash: str


class Verdict(Document):
    accepted: bool
    reason: str
    compared_with: str
    score: float
    gain: float
    gain_lower_bound: float
    risk: float = Field(description="That the true gain is below that bound.")


class Promotion(Stored):
    """A checkpoint's promotion. Its id is the checkpoint's hash."""

    kind = "promotion"
    acceptance_policy_id: str
    evaluation_receipt_id: str
    verdict: Verdict
    withdrawn: bool = Field(False, description="By an operator's roll-back.")

    @property
    def group(self) -> str:
        return "withdrawn" if self.withdrawn else "standing"


DeploymentState = Literal["starting", "serving", "replaced", "stopped", "expired", "failed", "unknown"]


class Deployment(Stored):
    kind = "deployment"
    job_id: str
    policy_hash: str
    environment: dict[str, str]
    rollback_hash: str | None = Field(description="The weights that a roll-back would serve.")
    previous_id: str | None = Field(description="The deployment that served those.")
    authorization_id: str | None = None
    rolled_back_by: str | None = Field(None, description="The operator, if this is a roll-back.")
    state: DeploymentState = "starting"
    loaded_hash: str | None = None
    address: str | None = Field(None, description="As its process gave it, on the Runner's machine.")
    problem: str | None = None
    serving_since: datetime | None = None

    @property
    def group(self) -> str:
        return "served" if self.serving_since else ""
