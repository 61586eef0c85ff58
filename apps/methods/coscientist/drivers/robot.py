"""An Opentrons OT-2. It has no sensor for what is in a well, so its only readings are the volumes that it moved."""

from apps.ledger import evidence
from apps.ledger.leases import Lease
from apps.methods.contract.coscientist import ExperimentPlan
from apps.methods.coscientist.drivers.interface import Report
from apps.methods.coscientist.drivers.opentrons import SHARED_PROCESS, OpentronsDriver
from apps.methods.coscientist.drivers.robot_watch import LOST, Progress, Watch
from apps.methods.coscientist.records import Compiled
from apps.methods.coscientist.rules.liquids import Trace
from apps.methods.execution.jobs import StageResult
from apps.methods.models import Job


class RobotDriver(OpentronsDriver):
    mode = "physical"
    caveat = (
        "A run moves the robot and uses up supplies, and cannot be undone. Each use needs a deck that is laid out as "
        "below, with full tip racks and empty wells. The robot runs this code itself, with no sandbox. "
        + SHARED_PROCESS
    )

    def identity(self) -> str:
        assert self.device.robot
        return evidence.digest(self.device.robot.name)

    def attend(self, job: Job, lease: Lease) -> bool:
        assert self.device.robot
        return Watch(job, lease, self.device.robot).poll()

    def report(self, job: Job, stages: list[StageResult], compiled: Compiled, plan: ExperimentPlan) -> Report:
        progress = Progress.get(self.scope, job.id)
        failure, trace = progress.failure, Trace(progress.steps, compiled.rehearsal.deck, self.device.supplies)
        is_lost = failure is not None and failure.code == LOST
        samples = [self.completed(sample, trace, compiled, "commanded") for sample in plan.samples]
        for sample in samples if failure else []:
            sample.errors = [f"{one.step}: {one.message}" for one in progress.faults if one.step.place == sample.well]
            sample.state = "unknown" if is_lost else "incomplete" if sample.history or sample.errors else "untouched"
            sample.readings = sample.readings if sample.state == "incomplete" else []
        facts = {
            "robotRunId": progress.run_id,
            "robotStatus": progress.status,
            "stepsDone": len(progress.steps),
            "failedSteps": [f"{one.step}: {one.message}" for one in progress.faults],
            "disconnects": progress.silences,
        }
        return Report(samples, failure, progress.started or (None if is_lost else False), facts)
