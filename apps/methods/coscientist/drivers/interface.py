"""The interface of a device driver. Authorisations, ranges and supplies are checked outside it, for all drivers."""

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
        """Check a new scope's declaration, and maybe refuse it. The result is stored, and is `surveyed` afterwards."""

    def obstacle(self) -> str:
        """Why the device is not set up, or ""."""
        return ""

    def identity(self) -> str:
        """A key, visible to agents. Devices that share a non-empty one take one run at a time, across scopes."""
        return ""

    def readings(self) -> list[str]:
        """The names of the readings that a sample gets."""
        return self.device.readings

    def vet(self, code: str) -> list[Diagnostic]:
        """Check the code statically. This runs in a server process, so it must not execute the code."""
        return []

    def rehearse(self, code: Entry) -> Stage:
        """The stage for a dry run of the code. Build it with computing.confined."""
        raise NotImplementedError

    def read(self, stage: StageResult) -> Rehearsal:
        """Parse the dry run's output. Raises pydantic's ValidationError."""
        raise NotImplementedError

    def account(self, rehearsal: Rehearsal, plan: ExperimentPlan) -> Account:
        raise NotImplementedError

    def stages(self, compiled: Compiled) -> list[Stage]:
        """The stages that a run begins with."""
        return []

    def attend(self, job: Job, lease: Lease) -> bool:
        """Move a run on, outside any transaction, and say whether it is over. The process may die at any point."""
        return True

    def report(self, job: Job, stages: list[StageResult], compiled: Compiled, plan: ExperimentPlan) -> Report:
        """The outcome of a run that is over. Called in a transaction."""
        raise NotImplementedError

    @property
    def surveyed(self) -> Any:
        return self.scope.surroundings["devices"][self.id]

    @property
    def label(self) -> Labelled:
        physical = self.mode == "physical"
        return Labelled(device_id=self.id, mode=self.mode, physical=physical, synthetic=self.device.synthetic)
