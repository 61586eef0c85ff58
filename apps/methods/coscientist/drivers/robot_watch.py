"""Run one job on a robot, by polling.

Only `play` moves the robot. It is sent at most once, after that intent is stored, and whatever then goes wrong we only
look. Everything before it is safe to repeat: the job's own file name makes the protocol, and so its run, findable.
"""

import contextlib
import itertools
import logging
from datetime import datetime, timedelta

from django.db import Error as DatabaseError
from django.db import transaction
from django.utils import timezone

from apps.ledger import events, evidence
from apps.ledger.leases import Lease, LeaseLost
from apps.methods.contract.coscientist import Robot
from apps.methods.coscientist.drivers.robot_api import NoAnswer, Rejected, RobotApi, RobotRun
from apps.methods.coscientist.records import Compiled
from apps.methods.coscientist.rules.commands import MODEL, departure
from apps.methods.coscientist.rules.steps import Step
from apps.methods.execution.jobs import CANCELLED, Blame, Failure
from apps.methods.models import Job
from apps.methods.protocol.records import Stored
from apps.schemas import Document

START_WITHIN = timedelta(minutes=15)  # later, the deck may not be what the person agreed to
CONFIRM_WITHIN = timedelta(minutes=1)
LOST = "execution_lost"  # the job ends as unknown

logger = logging.getLogger(__name__)


class Fault(Document):
    step: Step
    message: str

    def __str__(self) -> str:
        return f"{self.step}: {self.message}"


class Progress(Stored):
    """A robot run's state, under its job's id. The job's lease guards it, in place of the scope's lock."""

    kind = "robot_progress"
    protocol_id: str | None = None
    analysis_id: str | None = None
    run_id: str | None = None
    played_at: datetime | None = None  # stored just before `play` is sent
    silent_since: datetime | None = None
    silences: int = 0
    status: str | None = None
    started: bool = False  # as the robot has confirmed
    cursor: int = 0
    steps: list[Step] = []
    faults: list[Fault] = []
    failure: Failure | None = None  # until it is over, why the run is being stopped
    over: bool = False


class Watch:
    def __init__(self, job: Job, lease: Lease, robot: Robot) -> None:
        self.job, self.lease, self.robot = job, lease, robot
        self.compiled = Compiled.load(job.inputs["compiledSha256"])
        self.progress = Progress.find(job.scope, job.id) or Progress(id=job.id)

    def poll(self) -> bool:
        """Take one step, and return whether the run is over."""
        if self.progress.over:
            return True
        try:
            with RobotApi(str(self.robot.url)) as api:
                if not self.progress.run_id:
                    self._prepare(api)
                if self.progress.run_id:
                    self._follow(api, self.progress.run_id)
        except (LeaseLost, DatabaseError):
            raise
        except (NoAnswer, Rejected) as error:
            self._unanswered(str(error))
        except Exception:  # the robot may be moving, so no fault of ours may end the job as failed
            logger.exception("The robot's job %s met an error", self.job.id)
            self._unanswered("a fault of the server's")
        else:
            self.progress.silent_since = None
            self._save(self._status_line())
        return self.progress.over

    def _prepare(self, api: RobotApi) -> None:
        progress = self.progress
        try:
            if failure := self._other_robot(api):
                return self._end(failure)
            runs = api.runs()
            if ours := [run for run in runs if progress.protocol_id and run.protocol_id == progress.protocol_id]:
                progress.run_id = ours[-1].id  # the reply that named it was lost
                return None
            if any(not run.has_ended for run in runs):  # an idle one too, which ours would displace
                return self._end(_failure("device_busy", "The robot has another run open. Finish or cancel it there."))
            if failure := self._reason_to_abort() or self._upload(api):
                return self._end(failure)
            assert progress.protocol_id
            assert progress.analysis_id
            analysis = api.analysis(progress.protocol_id, progress.analysis_id)
            if analysis.status == "pending":
                return None
            found = analysis.rehearsal()
            problems = [one.message for one in found.diagnostics]
            if problem := problems[0] if problems else departure(self.compiled.rehearsal.steps, found.steps):
                return self._end(_failure("protocol_departed", f"The robot's own analysis differs. {problem}", "work"))
            progress.run_id = api.create_run(progress.protocol_id).id
        except Rejected as rejected:
            self._end(_failure("device_refused", str(rejected)))
        return None

    def _other_robot(self, api: RobotApi) -> Failure | None:
        health, version = api.health(), self.compiled.device_version
        if health.robot_model != MODEL or self.robot.name not in (health.name, health.robot_serial):
            return _failure("device_mismatch", "What answers at the robot's address is not the declared OT-2.")
        if health.api_version != version:
            return _failure("device_mismatch", f"The robot's software is {health.api_version[:40]!r}, not {version}.")
        return None

    def _upload(self, api: RobotApi) -> Failure | None:
        if not self.progress.protocol_id:
            uploaded = api.upload(self.job.id, evidence.read(self.compiled.code_sha256))
            if uploaded.key != self.job.id:
                return _failure("device_refused", "The robot took the upload for an earlier protocol.")
            self.progress.protocol_id, self.progress.analysis_id = uploaded.id, uploaded.analysis_summaries[-1].id
            self._save(self._status_line())
        return None

    def _follow(self, api: RobotApi, run_id: str) -> None:
        progress = self.progress
        try:
            run = api.run(run_id)
        except Rejected as rejected:
            if rejected.status != 404:
                raise
            return self._end(_failure(LOST, "The robot no longer knows the run. Look at the deck."))
        progress.status, progress.started = run.status, progress.started or run.was_played
        progress.failure = progress.failure or self._reason_to_abort()
        if not (progress.failure or progress.played_at or progress.started or run.has_ended):
            self._play(api, run_id)
        else:
            if progress.failure:  # before the reading, which might fail
                self._stop(api, run)
            self._read(api, run_id)
            if run.has_ended:
                return self._end(self._outcome(run))
            if progress.failure:
                return None
            if problem := departure(self.compiled.rehearsal.steps, progress.steps, whole=False, live=True):
                progress.failure = _failure("protocol_departed", f"We stopped the run. {problem}", "work")
        if progress.failure:
            self._stop(api, run)
        return None

    def _play(self, api: RobotApi, run_id: str) -> None:
        self.progress.played_at = timezone.now()
        self._save(self._status_line())
        try:
            api.act(run_id, "play")
        except Rejected as rejected:
            self.progress.failure = _failure("device_refused", str(rejected))
        else:
            self.progress.started, self.progress.status = True, "running"

    def _stop(self, api: RobotApi, run: RobotRun) -> None:
        if not run.has_ended and run.status not in ("stop-requested", "finishing"):
            with contextlib.suppress(Rejected):  # it has just ended, as the next poll will show
                api.act(run.id, "stop")

    def _read(self, api: RobotApi, run_id: str) -> None:
        progress, ended = self.progress, ("succeeded", "failed")
        commands = list(itertools.takewhile(lambda one: one.status in ended, api.commands(run_id, progress.cursor)))
        if not commands:
            return
        equipment = api.run(run_id)  # after the commands, so that it has all that they name
        for command, step in [(command, equipment.step(command)) for command in commands]:
            if step and command.status == "succeeded":
                progress.steps.append(step)
            elif step:
                message = command.error.diagnostic().message if command.error else "It failed."
                progress.faults.append(Fault(step=step, message=message))
        progress.cursor += len(commands)

    def _reason_to_abort(self) -> Failure | None:
        progress, now = self.progress, timezone.now()
        self.job.refresh_from_db(fields=["cancel_asked"])
        if self.job.cancel_asked:
            return CANCELLED
        if progress.started:
            return None
        if progress.played_at and now > progress.played_at + CONFIRM_WITHIN:
            return _failure("start_lost", "The start never reached the robot. It is not sent twice.")
        if not progress.played_at and now > self.job.created_at + START_WITHIN:
            return _failure("start_overdue", "The run could not be started within 15 minutes of its submission.")
        return None

    def _outcome(self, run: RobotRun) -> Failure | None:
        progress = self.progress
        if run.status == "succeeded":
            problem = departure(self.compiled.rehearsal.steps, progress.steps, live=True)
            return _failure("protocol_departed", problem, "work") if problem else None
        # A robot that restarts keeps the run, but not what it did, and perhaps not even that it was played.
        if (progress.started or progress.played_at) and not run.completed_at:
            return _failure(LOST, "The robot has no record of how the run ended. Look at the deck.")
        if run.errors and not progress.failure:
            return _failure("run_failed", run.errors[0].diagnostic().message, "work")
        return progress.failure or _failure("run_stopped", "The run was stopped at the robot.")

    def _unanswered(self, why: str) -> None:
        progress, now = self.progress, timezone.now()
        if progress.silent_since is None:
            progress.silent_since, progress.silences = now, progress.silences + 1
        if not (progress.played_at or progress.started):
            if failure := self._reason_to_abort():
                unreachable = _failure("device_unreachable", f"The robot did not answer in time: {why}.")
                self._end(failure if failure is CANCELLED else unreachable)
        elif (now - progress.silent_since).total_seconds() > self.robot.lost_after_seconds:
            self._end(_failure(LOST, f"The robot stopped answering ({why}), and may still be running. Look at it."))
        self._save(f"No answer from the robot ({why}). {self._status_line()}")

    def _end(self, failure: Failure | None) -> None:
        self.progress.failure, self.progress.over = failure, True

    def _status_line(self) -> str:
        progress = self.progress
        if not progress.started:
            return "The start is not confirmed yet." if progress.played_at else "It has not been started."
        return f"Robot {progress.status}, {len(progress.steps)} of {len(self.compiled.rehearsal.steps)} steps done."

    @transaction.atomic
    def _save(self, summary: str) -> None:
        job, summary = self.job, summary[:300]
        self.lease.update(summary=summary, state=Job.State.RUNNING if self.progress.started else Job.State.QUEUED)
        self.progress.save(job.scope)
        if summary != job.summary:
            job.summary = summary
            events.announce(job.scope.stream, job.scope_id, "scope.job_running")


def _failure(code: str, message: str, blame: Blame = "machinery") -> Failure:
    return Failure(code=code, message=message, blame=blame)
