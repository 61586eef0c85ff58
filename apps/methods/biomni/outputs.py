"""Validate what a recipe's commands wrote. No message quotes their output, which may hold held-out tasks."""

from collections.abc import Collection
from typing import Annotated, Any, TypeVar

from pydantic import Field, StrictFloat, StrictStr, ValidationError

from apps.ledger import evidence
from apps.methods.contract.biomni import Reward
from apps.methods.execution.jobs import Blame, StageResult, Unusable
from apps.projects.storage.snapshot import Entry
from apps.schemas import Document

TRAJECTORIES, REWARDS, WEIGHTS = "trajectories.jsonl", "rewards.jsonl", "weights"
MAX_MIB = 64
D = TypeVar("D", bound=Document)


class Move(Document):
    observation: Any
    action: Any
    result: Any


class Trajectory(Document):
    task_id: StrictStr
    policy_hash: StrictStr
    steps: Annotated[list[Move], Field(min_length=1)]
    outcome: Any


class Scored(Document):
    reward: StrictFloat


def file_of(stage: StageResult, name: str, blame: Blame, max_mib: int = MAX_MIB) -> Entry:
    entry = stage.outputs.get(name)
    if entry is None or not 0 < entry.size <= max_mib * 2**20:
        message = f"The stage {stage.name} must leave out/{name}, as one file of 1 byte to {max_mib} MiB."
        raise Unusable("output_missing", message, blame)
    return entry


def tasks_tried(stage: StageResult, policy_hash: str, asked: Collection[str]) -> list[str]:
    """The task of each trajectory, in their order."""
    trajectories = _records(stage, TRAJECTORIES, Trajectory, "work")
    if any(one.policy_hash != policy_hash for one in trajectories):
        raise Unusable("wrong_policy", f"A trajectory of {stage.name} has another policyHash than its weights.", "work")
    tried = [one.task_id for one in trajectories]
    if set(tried) != set(asked):
        message = f"The stage {stage.name} must try each task that it is given at least once, and no other."
        raise Unusable("wrong_tasks", message, "work")
    return tried


def rewards(stage: StageResult, declared: Reward, count: int) -> list[float]:
    found = [one.reward for one in _records(stage, REWARDS, Scored, "machinery")]
    if len(found) != count:
        raise Unusable("rewards_invalid", f"The scorer must give one reward for each of the {count} trajectories.")
    if not all(declared.minimum <= reward <= declared.maximum for reward in found):
        raise Unusable("rewards_invalid", f"A reward lies outside {declared.minimum:g} to {declared.maximum:g}.")
    return found


def _records(stage: StageResult, name: str, kind: type[D], blame: Blame) -> list[D]:
    found = []
    for number, line in enumerate(evidence.read(file_of(stage, name, blame).sha256).splitlines(), 1):
        try:
            if line.strip():
                found.append(kind.model_validate_json(line))
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"])) or "JSON object"
            raise Unusable("output_invalid", f"Line {number} of {name} has no valid {field}.", blame) from None
    return found
