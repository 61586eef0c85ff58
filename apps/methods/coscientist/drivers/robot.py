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
        if failure:
            for sample in samples:
                sample.errors = [str(fault) for fault in progress.faults if fault.step.place == sample.well]
                touched = sample.history or sample.errors
                sample.state = "unknown" if is_lost else "incomplete" if touched else "untouched"
                sample.readings = sample.readings if sample.state == "incomplete" else []
        facts = {
            "robotRunId": progress.run_id,
            "robotStatus": progress.status,
            "stepsDone": len(progress.steps),
            "failedSteps": [str(fault) for fault in progress.faults],
            "disconnects": progress.silences,
        }
        return Report(samples, failure, progress.started or (None if is_lost else False), facts)
