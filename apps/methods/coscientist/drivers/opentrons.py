"""What the simulator and the robot share: a protocol for either is rehearsed by Opentrons' own analysis."""

import os
from pathlib import PurePosixPath
from typing import Literal

from apps.ledger import evidence
from apps.methods.contract.coscientist import ENVIRONMENT, ExperimentPlan, PlannedSample
from apps.methods.coscientist import computing
from apps.methods.coscientist.drivers.interface import Driver
from apps.methods.coscientist.records import Compiled
from apps.methods.coscientist.rules import vetting
from apps.methods.coscientist.rules.commands import Analysis
from apps.methods.coscientist.rules.liquids import Trace
from apps.methods.coscientist.rules.steps import Account, Diagnostic, Measurement, Rehearsal, SampleRecord
from apps.methods.execution.jobs import OUT, Stage, StageResult, Unusable
from apps.projects.storage.snapshot import Entry
from apps.runners import transport
from apps.runners.models import LOCAL

ANALYSIS = "analysis.json"
SHARED_PROCESS = (
    "The steps are what the simulator reported. The code ran in the simulator's own process, so code that is written "
    "to deceive could falsify them: read the code too. They say nothing of the chemistry, or of what is on the deck."
)


class OpentronsDriver(Driver):
    def survey(self) -> str | None:
        """The opentrons version of the scope's interpreter, from its package metadata. Nothing is run."""
        around = self.scope.surroundings
        packages = transport.connect(around["runner"]).packages(str(PurePosixPath(around["python"]).parent.parent))
        return next((one["version"] for one in packages if one["name"].lower() == "opentrons"), None)

    def obstacle(self) -> str:
        if self.surveyed == self.device.version:
            return ""
        version, runner = self.device.version, self.scope.surroundings["runner"]
        install = f"sciencediscovery environment create {ENVIRONMENT} opentrons=={version} --manager pip --version 3.11"
        if runner != LOCAL:
            install += f" --runner {runner}"
        return (
            f"{self.id} needs opentrons {version}, and the scope's interpreter has {self.surveyed or 'none'}. "
            f"An operator installs it with `{install}`, and then makes a new scope."
        )

    def readings(self) -> list[str]:
        return list(Trace([], {}, self.device.supplies).contents(""))

    def vet(self, code: str) -> list[Diagnostic]:
        return vetting.objections(code)

    def rehearse(self, code: Entry) -> Stage:
        options = ["--json-output", f"{OUT}/{ANALYSIS}", "--log-output", os.devnull]
        words = ["-I", "-m", "opentrons.cli", "analyze", *options, "protocol.py"]
        return computing.confined(self.scope, "simulate", words, {"protocol.py": code})

    def read(self, stage: StageResult) -> Rehearsal:
        if ANALYSIS not in stage.outputs:
            raise Unusable("result_missing", "The simulator left no analysis.", "work")
        return Analysis.model_validate_json(evidence.read(stage.outputs[ANALYSIS].sha256)).rehearsal()

    def account(self, rehearsal: Rehearsal, plan: ExperimentPlan) -> Account:
        trace = Trace(rehearsal.steps, rehearsal.deck, self.device.supplies)
        problems = list(trace.problems.values())
        for sample in plan.samples:
            if sample.well not in trace.history:
                fault = f"The protocol puts nothing into {sample.well}" if sample.well else "The plan names no well"
                problems.append(Diagnostic(code="plan_mismatch", message=f"{fault} for the sample {sample.id}."))
        return Account(
            conditions={sample.id: dict(trace.contents(sample.well)) for sample in plan.samples if sample.well},
            supplies={name: round(amount, 6) for name, amount in trace.used.items()},
            problems=problems,
        )

    def completed(
        self, sample: PlannedSample, trace: Trace, compiled: Compiled, origin: Literal["simulated", "commanded"]
    ) -> SampleRecord:
        assert sample.well
        volumes = trace.contents(sample.well)
        return SampleRecord(
            sample_id=sample.id,
            well=sample.well,
            state="complete",
            conditions=sample.parameters | compiled.account.conditions[sample.id],
            history=trace.history[sample.well],
            readings=[Measurement(name=name, value=value, origin=origin) for name, value in volumes.items()],
            errors=[],
        )
