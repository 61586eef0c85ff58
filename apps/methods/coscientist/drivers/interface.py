"""What a kind of device must do. Authorisations, ranges and supplies are checked above it, alike for all."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from apps.ledger.leases import Lease
from apps.methods.contract.coscientist import Device, ExperimentPlan
from apps.methods.coscientist.records import Compiled
from apps.methods.coscientist.rules.steps import Account, DeviceMode, Diagnostic, Labelled, Rehearsal, SampleRecord
from apps.methods.execution.jobs import Failure, Stage, StageResult
from apps.methods.models import Job, Scope
from apps.projects.storage.snapshot import Entry


@dataclass(frozen=True)
class Report:
    samples: list[SampleRecord]
    failure: Failure | None = None
    started: bool | None = True
    facts: dict[str, Any] = field(default_factory=dict)  # the driver's own, for the receipt


@dataclass
class Driver:
    mode: ClassVar[DeviceMode]
    caveat: ClassVar[str]  # for the person who decides: what the steps prove, and what a run does

    scope: Scope
    id: str
    device: Device

    def survey(self) -> Any:
        """Once, for a new scope. It may refuse the declaration. What it gives is `surveyed` from then on."""

    def obstacle(self) -> str:
        """Why it is not set up, or nothing."""
        return ""

    def identity(self) -> str:
        """Devices that have the same one take one run at a time, in whichever scopes. Agents can read it."""
        return ""

    def readings(self) -> list[str]:
        """The names of those that a sample gets."""
        return self.device.readings

    def vet(self, code: str) -> list[Diagnostic]:
        """In a server process, so the code is only read."""
        return []

    def rehearse(self, code: Entry) -> Stage:
        """From computing.confined."""
        raise NotImplementedError

    def read(self, stage: StageResult) -> Rehearsal:
        """What that stage left. Raises pydantic's ValidationError."""
        raise NotImplementedError

    def account(self, rehearsal: Rehearsal, plan: ExperimentPlan) -> Account:
        raise NotImplementedError

    def stages(self, compiled: Compiled) -> list[Stage]:
        """With which a run begins."""
        return []

    def attend(self, job: Job, lease: Lease) -> bool:
        """Move a run on, outside any transaction, and say whether it is over. The process may die at any point."""
        return True

    def report(self, job: Job, stages: list[StageResult], compiled: Compiled, plan: ExperimentPlan) -> Report:
        """Of a run that is over. In a transaction."""
        raise NotImplementedError

    @property
    def surveyed(self) -> Any:
        return self.scope.surroundings["devices"][self.id]

    @property
    def label(self) -> Labelled:
        physical = self.mode == "physical"
        return Labelled(device_id=self.id, mode=self.mode, physical=physical, synthetic=self.device.synthetic)
