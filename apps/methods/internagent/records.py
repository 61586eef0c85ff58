from datetime import datetime
from typing import Literal

from apps.methods.contract.internagent import Operator
from apps.methods.protocol.records import Stored
from apps.schemas import Document


class Edge(Document):
    earlier: str
    later: str
    type: str
    source: str
    graph_version: int  # in which it first appeared


class Flow(Stored):
    """The current FlowGraph. Its earlier versions are artifacts."""

    kind = "flow"
    version: int
    artifact_id: str
    nodes: list[str]
    edges: list[Edge]


class Node(Stored):
    kind = "node"
    type: str
    task: str
    depends_on: list[str]
    actor: str | None  # None until a plan assigns it
    reserved_for: str | None = None  # an instance
    epoch: int = 1  # goes up whenever an earlier lease must no longer count
    state: Literal["pending", "leased", "accepted", "failed"] = "pending"
    lease_id: str | None = None
    lease_until: datetime | None = None
    instance_id: str | None = None
    summary: str | None = None
    result_artifact_id: str | None = None


class Idea(Stored):
    kind = "idea"
    title: str
    task_manifest_id: str | None
    artifact_id: str


class Objective(Stored):
    kind = "objective"
    version: int
    text: str
    artifact_id: str
    prompt_version: int
    prompt_artifact_id: str | None


class Baseline(Stored):
    """A task's baseline. Its id is the task's."""

    kind = "baseline"
    source_artifact_id: str
    job_id: str | None = None
    score: float | None = None


class Branch(Stored):
    kind = "branch"
    actor: str
    task_manifest_id: str
    best_candidate_id: str | None = None
    best_score: float | None = None

    @property
    def group(self) -> str:
        return self.task_manifest_id


class _InSearch(Stored):
    """A position in the search. A candidate inherits it from its context."""

    actor: str
    idea_id: str
    branch_id: str
    task_manifest_id: str
    operator: Operator
    parent_id: str | None  # None for the baseline
    reference_ids: list[str]


class Context(_InSearch):
    kind = "context"
    lease_until: datetime
    candidate_id: str | None = None


class Verification(Document):
    job_id: str
    repeat_plan_id: str
    mean: float
    standard_deviation: float | None


class Candidate(_InSearch):
    kind = "candidate"
    source_artifact_id: str
    job_id: str
    # unscored: our machinery failed, which says nothing about the candidate
    state: Literal["submitted", "scored", "failed", "unscored"] = "submitted"
    score: float | None = None
    visits: int = 0
    total_reward: float = 0
    verification: Verification | None = None  # the newest that gave scores
    failed_verifications: int = 0

    @property
    def group(self) -> str:
        return self.branch_id
