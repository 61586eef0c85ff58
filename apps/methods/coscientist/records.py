import json

from pydantic import Field

from apps.ledger import evidence
from apps.methods.contract.coscientist import ExperimentPlan
from apps.methods.coscientist.rules.objective import Estimate
from apps.methods.coscientist.rules.steps import Account, Labelled, Rehearsal
from apps.methods.protocol.call import Cited
from apps.methods.protocol.records import Stored


class Plan(Stored):
    kind = "plan"
    title: str
    objective_id: str
    artifact_id: str
    sha256: str
    runs_allowed: int
    runs_used: int = 0

    def read(self) -> ExperimentPlan:
        return ExperimentPlan.model_validate(json.loads(evidence.read(self.sha256))["plan"])


class Compiled(Labelled):
    """A compiled protocol: the artifact that a person authorises, and that a run must match."""

    device_version: str
    plan_id: str
    plan_sha256: str
    code_artifact_id: str
    code_sha256: str
    code_size: int
    steps_sha256: str
    manuals: list[Cited]
    account: Account
    rehearsal: Rehearsal

    @classmethod
    def load(cls, sha256: str) -> "Compiled":
        return cls.model_validate_json(evidence.read(sha256))

    def terms(self) -> dict[str, str]:
        """The terms of the protocol's authorisation."""
        named = {"device_id", "mode", "plan_id", "plan_sha256", "code_sha256", "steps_sha256"}
        return self.model_dump(include=named, by_alias=True)


class Protocol(Stored, Labelled):
    """A compiled protocol's entry in get_state. Its id is the compiled artifact's."""

    kind = "protocol"
    plan_id: str
    code_sha256: str
    authorization_id: str


class Stock(Stored):
    """The supplies that a device has used. Its id is the device's."""

    kind = "stock"
    used: dict[str, float] = {}


class Run(Stored, Labelled):
    """One run of a protocol on a device. Its id is its job's."""

    kind = "run"
    number: int
    title: str
    plan_id: str
    objective_id: str
    supplies: dict[str, float]
    state: str = Field("live", description="Its job's, once that has ended.")
    started: bool | None = Field(None, description="Null until it is known.")
    receipt_id: str | None = None
    best: Estimate | None = None
    observation_id: str | None = Field(None, description="The newest.")


class Observation(Stored):
    kind = "observation"
    job_id: str
    artifact_id: str
