"""Try a platform out for real, the way an agent would use it, and stop whatever that created."""

import contextlib
import functools
import json
import secrets
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from apps.accounts.users import Caller
from apps.agents.arguments import FinishArguments, StartArguments
from apps.agents.lifecycle import control, create, finish
from apps.agents.models import Task
from apps.agents.waking import results
from apps.errors import Conflict, Refusal
from apps.experiments import commands
from apps.experiments.arguments import CommandArguments, RegisterArguments, SubmitArguments
from apps.experiments.lifecycle import stop, submit, watch
from apps.experiments.models import Experiment
from apps.experiments.platforms import registry
from apps.experiments.rules.outcome import ENDED, LIVE, Status
from apps.experiments.schemas import CommandOutput, CommandRecord
from apps.experiments.setup import consult, setups
from apps.runners import access
from apps.runners.running import supervisor
from apps.schemas import Document

CODES = {0: Status.SUCCEEDED, 7: Status.FAILED}
MAX_PAUSE_SECONDS = 15
CLEAN_UP_SECONDS = 60

Steps = list[tuple[str, Callable[[], str]]]


class AcceptanceCheck(Document):
    does: str
    passed: bool | None = None  # None: it was not tried
    detail: str = ""


class AcceptanceReport(Document):
    platform: str
    name: str
    ran: bool
    passed: bool | None
    checks: list[AcceptanceCheck]
    task_id: str | None = None
    left_running: list[str] = []


class Failed(Exception):
    pass


@dataclass
class Acceptance:
    caller: Caller
    platform: str
    options: Sequence[str]
    where: StartArguments
    seconds: float  # for each step

    def __post_init__(self) -> None:
        access.require_human_staff(self.caller, setups.MANAGE_PLATFORMS)
        self.name = f"accept-{secrets.token_hex(8)}"
        self._plugin = registry.usable(self.caller, self.platform)
        self._trial = self._plugin.trial(self.name, "sleep 240", self.options)
        self._made: dict[str, Experiment] = {}

    def plan(self) -> AcceptanceReport:
        checks = [AcceptanceCheck(does=does) for does, _ in self._steps()]
        return AcceptanceReport(platform=self.platform, name=self.name, ran=False, passed=None, checks=checks)

    def run(self, tell: Callable[[str], None] = lambda _: None) -> AcceptanceReport:
        """Run the steps until one fails, and then clean up."""
        report, self.task = self.plan(), create.start_task(self.caller, self.where)
        try:
            for check, (does, step) in zip(report.checks, self._steps(), strict=True):
                tell(does)
                try:
                    check.detail, check.passed = step(), True
                except (Failed, Refusal) as failure:
                    check.detail, check.passed = str(failure), False
                    break
        finally:
            report.left_running = self._clean_up()
        report.ran, report.task_id = True, self.task.id
        report.passed = all(check.passed for check in report.checks)
        return report

    def _steps(self) -> Steps:
        way = "a program on it that writes a completion file with" if self._trial.execute else "a job that exits with"
        start: Steps = [(f"Submit `{shlex.join(self._trial.args)}`, and wait until it runs", self._start)]
        exits: Steps = [
            (f"Run {way} {code}, and see it as {CODES[code]}", functools.partial(self._exit, code)) for code in CODES
        ]
        return [
            ("Check the connection", self._check),
            *([*start, *exits] if self._trial.execute else [*exits, *start]),  # a cluster may have room for one job
            ("See that the Task cannot finish before it has received the results", self._gate),
            ("Stop what is running, and wait until the platform confirms it", self._stop),
            ("Receive the results, and finish the Task", self._finish),
        ]

    def _check(self) -> str:
        works, said = setups.check(self.caller, self.platform, self.task.runner if self._plugin.on_runners else None)
        if not works:
            raise Failed(said)
        return said

    def _start(self) -> str:
        lasting = self._submit(self.name, self._trial.args, required=False)
        self._until(lasting, lambda row: row.resource.status in (Status.RUNNING, *ENDED))
        self._expect(lasting, Status.RESOURCE_READY if self._trial.execute else Status.RUNNING)
        if self._trial.connect:
            self._command(self._trial.connect)
        return f"It is {lasting.status}."

    def _exit(self, code: int) -> str:
        run_id = f"{self.name}-exit{code}"
        if self._trial.execute:
            resource, file = self._made[self.name].resource, f"{self.task.directory}/{run_id}.json"
            which = {name: getattr(resource, name) for name in ("kind", "name", "workspace")}
            wanted = RegisterArguments(request_id=run_id, completion_file=file, platform=self.platform, **which)
            run = self._made[run_id] = submit.register(self.caller, self.task, wanted)
            content = json.dumps({"run_id": run_id, "exit_code": code})
            self._command(self._trial.execute(f"echo {shlex.quote(content)} > {shlex.quote(file)}"))
        else:
            run = self._submit(run_id, self._plugin.trial(run_id, f"exit {code}", self.options).args, required=True)
        self._until(run, lambda row: row.has_ended)
        self._expect(run, CODES[code])
        if run.exit_code != code:
            raise Failed(f"Its exit code is {run.exit_code}.")
        return f"It {run.status}, with the exit code {code}."

    def _gate(self) -> str:
        try:
            finish.finish(self.caller, self.task, FinishArguments(summary="Too early."))
        except Conflict as refusal:
            if refusal.code == "results_outstanding":
                return f"It was refused, with {refusal.details['count']} results outstanding."
            raise
        raise Failed("It could finish.")

    def _stop(self) -> str:
        stop.cancel(self.caller, lasting := self._made[self.name])
        self._until(lasting, _is_over)
        if lasting.resource.status != Status.CANCELLED:
            raise Failed(f"It is {lasting.resource.status}.")
        return f"The platform says {lasting.resource.state or lasting.resource.status}."

    def _finish(self) -> str:
        read = [results.read(row, results.for_reader(self.caller)) for row in self.task.awaited.filter(required=True)]
        markers = [result.receipt_marker for result in read if result.receipt_marker]
        done = FinishArguments(summary=f"The {self.platform} platform passed its acceptance.", markers=markers)
        return f"The Task is {finish.finish(self.caller, self.task, done).state}."

    def _submit(self, name: str, args: Sequence[str], *, required: bool) -> Experiment:
        wanted = SubmitArguments(
            args=list(args), name=name, request_id=name, platform=self.platform, required_for_task=required
        )
        self._made[name] = submit.submit(self.caller, self.task, wanted)
        return self._made[name]

    def _command(self, args: Sequence[str]) -> None:
        done = consult.command(self.caller, self.task, CommandArguments(args=list(args), platform=self.platform))
        assert isinstance(done, CommandOutput)
        code, output = done.exit_code, done.output
        if done.command_id:
            command, deadline = commands.get_command(self.caller, done.command_id), time.monotonic() + self.seconds
            while (record := CommandRecord.of(command, 1000)).status in LIVE and time.monotonic() < deadline:
                commands.wait_briefly(command, 5)
            code, output = record.exit_code, record.output or ""
        if code != 0:
            raise Failed(f"`{shlex.join(args)}` gave {'no exit code' if code is None else code}: {output[-1000:]}")

    def _until(self, experiment: Experiment, reached: Callable[[Experiment], bool], seconds: float = 0) -> None:
        """Poll until `reached`. This process does the polling, so no server is needed."""
        began = time.monotonic()
        while not reached(experiment):
            if (waited := time.monotonic() - began) > (seconds or self.seconds):
                why = experiment.resource.query_error or experiment.problem
                raise Failed(f"After {waited:.0f} s it is still {experiment.resource.status}. {why}".strip())
            time.sleep(min(0.3 + waited / 4, MAX_PAUSE_SECONDS))
            supervisor.watch_all_once()
            watch.wake(experiment.resource_id)
            watch.poll(experiment.resource.account_id)
            experiment.refresh_from_db()
            experiment.resource.refresh_from_db()

    def _expect(self, experiment: Experiment, status: Status) -> None:
        if experiment.status != status:
            raise Failed(f"It is {experiment.status}, and not {status}. {experiment.problem}".strip())

    def _clean_up(self) -> list[str]:
        """Cancel what is still running. Returns the names of resources that were not seen to stop."""
        left = set()
        for experiment in Experiment.objects.filter(task=self.task).exclude(resource__status__in=ENDED):
            with contextlib.suppress(Conflict):
                stop.cancel(self.caller, experiment)
            try:
                self._until(experiment, _is_over, CLEAN_UP_SECONDS)
            except Failed:
                left.add(experiment.resource.name)
        if not Task.objects.get(pk=self.task.pk).has_ended:
            control.cancel(self.caller, self.task)
        return sorted(left)


def _is_over(experiment: Experiment) -> bool:
    return experiment.resource.status in ENDED
