"""One stage of a job as an Experiment on Slurm, whose nodes share the Session's workspace with the Runner."""

import contextlib
import math
import shlex

from apps.accounts import masking
from apps.accounts.users import Caller
from apps.errors import Conflict, Invalid
from apps.experiments.arguments import ByHand
from apps.experiments.lifecycle import by_hand, stop
from apps.experiments.models import Experiment
from apps.experiments.platforms import registry
from apps.experiments.platforms.slurm import sbatch
from apps.experiments.rules.outcome import Status
from apps.ledger import evidence, leases
from apps.methods.execution import stages
from apps.methods.execution.jobs import CANCELLED, OUT, TAIL_CHARACTERS, Stage, StageResult, Unusable
from apps.methods.models import Job, Scope
from apps.projects import selection
from apps.projects.storage import locations
from apps.projects.storage.snapshot import Entry
from apps.runners import transport
from apps.runners.daemon.filesystem import files
from apps.runners.models import LOCAL
from apps.runners.running import logs

PLATFORM = "slurm"
FOLDER = "method-jobs"  # in the Session's workspace
SCRIPT, LOG = ".stage.sh", ".stage.log"
OURS = ("--time", "--chdir", "--output", "--error", "--array")
LOG_BYTES = 2**20


def check_options(options: list[str], field: str) -> None:
    try:
        line = sbatch.read_args([*options, SCRIPT])
    except Invalid as refusal:
        raise Invalid("invalid_configuration", f"{field}: {refusal.message.removeprefix('args: ')}") from None
    if line.words != [SCRIPT] or any(map(line.has, OURS)):
        raise Invalid("invalid_configuration", f"{field}: give only options of sbatch, and none of {', '.join(OURS)}.")


def require_usable(scope: Scope) -> None:
    registry.usable(Caller(scope.created_by), PLATFORM)


def follow(job: Job, stage: Stage, done: list[StageResult], lease: leases.Lease) -> bool:
    """Submit or poll the job's next stage, and return whether it has succeeded. The experiments app watches Slurm."""
    name = stages.execution_id(job, len(done))
    experiment = _experiment(job.scope, name)
    if experiment is None and job.cancel_asked:
        raise Unusable(CANCELLED.code, CANCELLED.message)
    experiment = experiment or _submit(job, name, stage, done)
    if experiment.has_ended:
        _collect(job, name, stage, experiment)
        lease.update(done=job.done)
    elif job.cancel_asked:
        _cancel(job.scope, experiment)
    elif experiment.status == Status.RUNNING:
        stages.mark_running(job, lease)
    return experiment.has_ended


def clear_up(job: Job, planned: list[Stage]) -> None:
    """Remove an ended job's folders. A folder stays while something may still run in it."""
    scope, runner = job.scope, job.scope.surroundings["runner"]
    for name in (stages.execution_id(job, index) for index, stage in enumerate(planned) if stage.sbatch is not None):
        experiment = _experiment(scope, name)
        if experiment and (not experiment.has_ended or experiment.status == Status.ABANDONED):
            _cancel(scope, experiment)
        else:
            (files.remove if runner == LOCAL else transport.connect(runner).erase)(_folder(scope, name))


def _submit(job: Job, name: str, stage: Stage, done: list[StageResult]) -> Experiment:
    """Submit a stage. Its name is the request id, so that it reaches Slurm only once."""
    scope, caller = job.scope, Caller(job.scope.created_by)
    runner, script = selection.reach(caller, scope.session, scope.surroundings["runner"]), _script(scope, stage)
    script_file = {SCRIPT: Entry.store(script, 0o600)}
    stages.put(runner, _folder(scope, name), stages.files_of(stage, done) | script_file)
    ours = [f"--time={math.ceil(stage.seconds / 60)}", f"--chdir={name}", f"--output={LOG}"]
    order = {
        "args": [*(stage.sbatch or []), *ours, f"{name}/{SCRIPT}", *stage.argv],
        "name": f"{stage.name}-{name}",
        "group": scope.name,
    }
    where = {"platform": PLATFORM, "session": scope.session_id, "directory": FOLDER, "runner": runner}
    return by_hand.submit_by_hand(caller, ByHand.parse({"request_id": name, **order, **where}))


def _script(scope: Scope, stage: Stage) -> bytes:
    """The batch script. It omits the operator's variables: they may hold keys, and viewers can read the workspace."""
    ours = {name: value for name, value in scope.surroundings["env"].items() if name not in scope.config.jobs.env}
    exports = [f"export {name}={shlex.quote(value)}" for name, value in ours.items()]
    # The Experiment's page shows the end of its log to the Project's viewers.
    silence = [f"exec >{_log_name(stage)} 2>&1"] if stage.private else []
    return "\n".join(["#!/bin/sh", f"mkdir -p {OUT}", *exports, *silence, 'exec "$@"', ""]).encode()


def _collect(job: Job, name: str, stage: Stage, experiment: Experiment) -> None:
    runner, folder, log = job.scope.surroundings["runner"], _folder(job.scope, name), None
    with contextlib.suppress(FileNotFoundError):
        printed = transport.connect(runner).tail_file(f"{folder}/{_log_name(stage)}", LOG_BYTES)
        log = evidence.store(masking.for_project(job.scope.stream).text(printed).encode())
    ran = {"exit_code": experiment.exit_code, "seconds": max(0, experiment.resource.seconds), "log": log}
    result = StageResult(name=stage.name, execution_id=experiment.id, sandboxed=False, **ran)
    job.done.append(result.plain())
    if experiment.status != Status.SUCCEEDED:
        raise _failure(stage, experiment, "" if stage.private else logs.stored(log)[-TAIL_CHARACTERS:])
    result.outputs = stages.fetch(stage, runner, folder)
    job.done[-1] = result.plain()


def _failure(stage: Stage, experiment: Experiment, tail: str) -> Unusable:
    state, what = experiment.resource.state, f"The stage {stage.name}"
    if experiment.status == Status.CANCELLED:
        return Unusable(CANCELLED.code, CANCELLED.message)
    if experiment.status == Status.ABANDONED:
        return Unusable("execution_lost", f"{what} left no exit record. {experiment.problem}")
    if experiment.status == Status.REJECTED:
        return Unusable("platform_refused", f"Slurm did not take the stage {stage.name}: {experiment.problem}")
    if state == "TIMEOUT":
        return Unusable("timeout", f"{what} ran past its {stage.seconds:g} s.", stage.blame, tail)
    if state == "FAILED":
        return Unusable("nonzero_exit", f"{what} exited with code {experiment.exit_code}.", stage.blame, tail)
    return Unusable("platform_error", f"{what} ended as {state} on Slurm.", "machinery", tail)


def _cancel(scope: Scope, experiment: Experiment) -> None:
    if not experiment.resource.cancel_asked_at:
        with contextlib.suppress(Conflict):  # it has just ended
            stop.cancel(Caller(scope.created_by), experiment)


def _experiment(scope: Scope, name: str) -> Experiment | None:
    ours = {"task__session": scope.session_id, "task__standing": True, "task__created_by": scope.created_by_id}
    return Experiment.objects.filter(run_id=name, **ours).select_related("resource").first()


def _folder(scope: Scope, name: str) -> str:
    here = scope.session.workspace / FOLDER / name
    return locations.mirror(scope.session, scope.surroundings["runner"], here)


def _log_name(stage: Stage) -> str:
    return f"{LOG}.private" if stage.private else LOG
