"""Opentrons' own simulator. It knows volumes, and measures nothing."""

from apps.methods.contract.coscientist import ExperimentPlan
from apps.methods.coscientist.drivers.interface import Report
from apps.methods.coscientist.drivers.opentrons import SHARED_PROCESS, OpentronsDriver
from apps.methods.coscientist.records import Compiled
from apps.methods.coscientist.rules.commands import departure
from apps.methods.coscientist.rules.liquids import Trace
from apps.methods.execution.jobs import Stage, StageResult, Unusable
from apps.methods.models import Job
from apps.projects.storage.snapshot import Entry


class SimulatorDriver(OpentronsDriver):
    mode = "simulation"
    caveat = f"Nothing moves: a run simulates the code again, and gives simulated volumes. {SHARED_PROCESS}"

    def stages(self, compiled: Compiled) -> list[Stage]:
        return [self.rehearse(Entry(compiled.code_sha256, 0o644, compiled.code_size))]

    def report(self, job: Job, stages: list[StageResult], compiled: Compiled, plan: ExperimentPlan) -> Report:
        ran = self.read(stages[0])
        if problem := ran.diagnostics[0].message if ran.diagnostics else departure(compiled.rehearsal.steps, ran.steps):
            raise Unusable("protocol_departed", f"It did not do what it did when it was compiled. {problem}", "work")
        trace = Trace(ran.steps, ran.deck, self.device.supplies)
        return Report([self.completed(sample, trace, compiled, "simulated") for sample in plan.samples])
