from typing import Literal

from apps.methods.contract.raven import Verdict
from apps.methods.protocol.call import Hold
from apps.methods.protocol.records import Stored
from apps.schemas import Document

MAX_ATTEMPTS = 3


class Judged(Document):
    attempt: int
    verdict: Verdict
    artifact_id: str


class Node(Stored):
    kind = "node"
    task: str
    task_sha256: str
    role: str | None
    depends_on: list[str]
    actor: str | None  # None while no batch assigns it
    epoch: int  # the last batch that had it
    state: Literal["pending", "working", "provisional", "complete", "exhausted"] = "pending"
    attempt: int = 0  # the number begun, over all batches
    instance_id: str | None = None
    job_ids: list[str] = []  # of this attempt
    result_artifact_id: str | None = None
    verdicts: list[Judged] = []

    @property
    def group(self) -> str:
        return self.task_sha256

    @property
    def hold(self) -> Hold:
        """The hold on all that this attempt produces. Only the verdict `complete` releases it."""
        return Hold(f"{self.id}#{self.attempt}", (*filter(None, [self.actor]), "judge", "audit"))


class Batch(Stored):
    kind = "batch"
    number: int
    artifact_id: str
    nodes: list[str]
    instances: dict[str, str] = {}  # of each specialist


class Stint(Stored):
    kind = "stint"
    round: int
    batch: int | None
    stop_reason: str
    artifact_id: str
