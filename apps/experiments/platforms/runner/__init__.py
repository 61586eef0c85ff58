"""The `runner` platform: `args` is a program's argv, run as an Execution on the Task's Runner."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path

from django.db.models import Q

from apps.accounts import vault
from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.errors import Invalid, NotFound
from apps.experiments.lifecycle import jobs
from apps.experiments.models import Resource
from apps.experiments.platforms import Handle, Identity, Observation, Order, Place, Platform, Printed, Trial
from apps.runners import transport
from apps.runners.daemon.wire import Job, curves_path, live_log_path, whole_log_path
from apps.runners.models import Execution
from apps.runners.running import executions, logs, placement

LOG_BYTES = 4000
HELP = """\
help              this text
list              this Task's jobs
logs NAME_OR_ID   the end of a job's output
resources         the Runner's CPUs and GPUs, and the jobs on it
run PROGRAM ...   the same as sii_submit_experiment
"""


class RunnerPlatform(Platform):
    guides = Path(__file__).parent / "guides"
    summary = "Runs a program on the Task's machine. It needs no set-up."
    timeout_seconds = 5
    on_runners = True
    unique_names = True
    sandboxed = True
    runs_in_directory = True
    follow_seconds = 0.5

    def plan(self, place: Place, order: Order) -> Identity:
        program = order.args[0]
        is_shell_line = len(order.args) == 1 and " " in program
        if not program or (is_shell_line and not os.access(Path(place.directory, program), os.F_OK)):
            example = json.dumps(["sh", "-c", program[:100] or "..."])
            raise Invalid(
                "invalid_arguments", f'args: send an argv, such as ["python3", "train.py"], or for a shell {example}.'
            )
        task = jobs.reached(place)
        held = placement.needs(place.runner, order.cpus, order.gpus, order.memory)
        return Identity(
            account=place.runner,
            kind=jobs.KIND,
            workspace=place.runner,
            name=order.name or order.id,
            cpus=order.cpus and held["cpus"],
            gpus=order.gpus and held["gpus"],
            memory=order.memory,
            environment=jobs.prefix_for(task, place.runner, order.environment).reference,
        )

    def create(self, resource: Handle) -> Observation:
        return _observe(jobs.start_once(resource, _job))

    def reconcile(self, resource: Handle) -> Observation:
        """Start the job again, which is safe: a Runner starts each id at most once."""
        if resource.unwanted:
            self.cancel(resource)
        return self.create(resource)

    def query(self, resources: Sequence[Handle]) -> Mapping[str, Observation]:
        rows = Execution.objects.filter(pk__in=[resource.id for resource in resources]).defer("block")
        statuses = executions.statuses(resources[0].account, list(rows))
        for execution in rows:
            executions.collect(execution, statuses.get(execution.id))
        return {execution.id: _observe(execution) for execution in rows}

    def cancel(self, resource: Handle) -> None:
        if not transport.is_gone(resource.account):
            transport.connect(resource.account).cancel(resource.id)

    def find(self, place: Place, kind: str, name: str, workspace: str) -> Identity:
        jobs.require_job_on_runner(place, kind, workspace)
        resource = _named(name, Q(project=place.project_id))
        return Identity(account=place.runner, kind=jobs.KIND, workspace=place.runner, name=resource.name)

    def check(self, runner: str) -> str:
        machine = transport.connect(runner).probe()
        return f"It has {machine['cpus']} CPUs and {len(machine['gpus'])} GPUs."

    def trial(self, name: str, script: str, options: Sequence[str]) -> Trial:
        if options:
            raise Invalid("invalid_arguments", "The runner platform takes no options.")
        return Trial(args=["sh", "-c", script])

    def log_tail(self, resource: Handle, size: int) -> str:
        return _tail(resource.id, size)

    def curve_folders(self, resources: Sequence[Handle]) -> list[str]:
        data_dir = transport.machine(resources[0].account)["data_dir"]
        return [curves_path(data_dir, resource.id) for resource in resources]

    def log_files(self, resource: Handle) -> list[str]:
        return [whole_log_path(transport.machine(resource.account)["data_dir"], resource.id)]

    def activity_files(self, resource: Handle) -> list[str]:
        return [live_log_path(transport.machine(resource.account)["data_dir"], resource.id)]

    def as_submission(self, args: Sequence[str]) -> Sequence[str] | None:
        return args[1:] if args[0] == "run" and args[1:] else None

    def command(self, place: Place, args: Sequence[str]) -> Printed:
        own = Q(experiments__task=place.task_id)
        match args:
            case ["help" | "--help" | "-h"]:
                return Printed(exit_code=0, output=HELP)
            case ["list"]:
                rows = Resource.objects.filter(own, account__platform="runner").distinct().values_list("name", "status")
                return Printed(exit_code=0, output="\n".join(map("\t".join, rows[:100])))
            case ["logs", name]:
                return Printed(exit_code=0, output=_tail(_named(name, own).id, LOG_BYTES))
            case ["resources"]:
                live = Execution.objects.filter(runner=place.runner, state__in=Execution.LIVE).count()
                machine = transport.machine(place.runner)
                facts = {
                    "runner": place.runner,
                    "cpus": machine["cpus"],
                    "gpus": len(machine["gpus"]),
                    "memory_bytes": machine["memory_bytes"],
                    "executions": live,
                }
                return Printed(exit_code=0, output=json.dumps(facts))
        raise Invalid("command_not_allowed", f"The runner platform has these commands:\n{HELP}")


def _job(resource: Handle, task: Task, prefix: placement.Prefix) -> Job:
    needs = placement.needs(task.runner, resource.cpus, resource.gpus, resource.memory)
    env, reach = {"SCIENCEDISCOVERY_RUN_ID": resource.run_id}, Resource.objects.only("reach").get(pk=resource.id).reach
    job = jobs.compose(Caller(task.created_by), task, resource.args, prefix, needs, env, reach)
    job["followed"] = True
    job["cwd"] = str(Path(job["cwd"], resource.folder))
    if resource.env:
        job["sealed_env"] = vault.seal(resource.env)
    return job


def _observe(execution: Execution) -> Observation:
    step = None if execution.state in Execution.LIVE else execution.steps.first()
    ending = execution.ending or {}
    answer = json.dumps({"state": execution.state, "ending": execution.ending, "exit_code": step and step.exit_code})
    if execution.state in Execution.LIVE:
        status = "running" if execution.state == Execution.State.RUNNING else "queued"
        return Observation(status=status, answer=answer, native_id=execution.id, detail=execution.waiting_for)
    if step is None and not ending:
        detail = "Its Runner has no record of how it ended. The machine may have restarted, or left the catalog."
        return Observation(status="unknown", answer=answer, native_id=execution.id, detail=detail, lost=True)
    cancelled = ending.get("reason") == "cancelled" or (step is not None and step.exit_code is None)
    remarks = step.remarks if step and not cancelled else ""
    return Observation(
        status="cancelled" if cancelled else "succeeded" if step and step.exit_code == 0 else "failed",
        answer=answer,
        native_id=execution.id,
        exit_code=step.exit_code if step else None,
        detail=f"The Runner could not run it: {ending['message']}" if ending.get("reason") == "error" else remarks,
        started_at=step.started_at if step else None,
        ended_at=step.started_at + timedelta(seconds=step.seconds) if step else None,
    )


def _named(name: str, among: Q) -> Resource:
    rows = Resource.objects.filter(among & (Q(name=name) | Q(experiments=name)), account__platform="runner")
    if resource := rows.exclude(status="rejected").first():
        return resource
    raise NotFound("resource_not_found", f"There is no job named {name!r} here. Send its name, or its experiment's id.")


def _tail(resource_id: str, size: int) -> str:
    execution = Execution.objects.filter(pk=resource_id).defer("block").first()
    return logs.tail(execution, size) if execution else ""
