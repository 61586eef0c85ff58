"""One stage of a job on its Runner: put its files there, start it as an Execution, and fetch what it left."""

import tempfile
from pathlib import Path

from django.conf import settings
from django.db import transaction

from apps import outages
from apps.accounts.users import Caller
from apps.ledger import events, evidence, leases
from apps.methods.execution import jobs
from apps.methods.execution.jobs import IN, OUT, Stage, StageResult, Unusable
from apps.methods.models import Job
from apps.projects import selection
from apps.projects.storage import sandboxes, snapshot
from apps.projects.storage.snapshot import Manifest
from apps.runners import transport
from apps.runners.daemon import wire
from apps.runners.daemon.filesystem import transfer
from apps.runners.models import Execution, Revision
from apps.runners.running import executions

MAX_OUTPUT_FILES = 200
MAX_OUTPUT_BYTES = 2**33


def execution_id(job: Job, index: int) -> str:
    return f"{job.id}-{index + 1:03}"


def launch(job: Job, index: int, stage: Stage, earlier: list[StageResult], lease: leases.Lease) -> Execution:
    """Send a stage's files, then store its Execution. Nothing can start before that, so a retry is safe."""
    scope, around, name = job.scope, job.scope.surroundings, execution_id(job, index)
    runner = selection.reach(Caller(scope.created_by), scope.session, around["runner"])
    folder = _folder(runner, name)
    put(runner, folder, files_of(stage, earlier))
    sandbox = sandboxes.build(scope.session, runner, shown=around["visible"])
    sandbox["offline"] = stage.offline
    command = wire.Job(
        argv=stage.argv,
        cwd=folder,
        folders=[f"{folder}/{OUT}"],
        env={"PYTHONUNBUFFERED": "1", **around["env"]},
        writes=[],
        sandbox=sandbox if jobs.sandboxed(scope, [stage]) else None,
        time_limit=stage.seconds,
        cpus=0 if stage.serves else scope.config.jobs.cpus,
        gpus=scope.config.jobs.gpus if stage.gpus is None else stage.gpus,
        memory=0 if stage.serves else scope.config.jobs.memory or 0,
        slight=stage.serves,
    )
    revision = Revision.objects.filter(pk=around["revision_id"]).first()
    with transaction.atomic():
        lease.update()
        return executions.create(
            name, command, runner=runner, owner=job.id, stream=scope.stream, subject=scope.id, revision=revision
        )


def files_of(stage: Stage, earlier: list[StageResult]) -> Manifest:
    """A stage's files. Its own override an earlier stage's outputs, so a candidate cannot replace the scorer's."""
    taken = {} if stage.takes is None else earlier[stage.takes].outputs
    return {f"{IN}/{path}": entry for path, entry in taken.items()} | snapshot.load(stage.files)


def put(runner: str, folder: str, files: Manifest) -> None:
    parcel = wire.Parcel(sum(entry.size for entry in files.values()), evidence.chunks(e.sha256 for e in files.values()))
    if files and transport.connect(runner).receive(folder, {path: list(e) for path, e in files.items()}, [], parcel):
        raise OSError("its files did not arrive whole")


def result_of(stage: Stage, execution: Execution) -> StageResult:
    step = execution.steps.first()
    return StageResult(
        name=stage.name,
        execution_id=execution.id,
        exit_code=step.exit_code if step else None,
        seconds=step.seconds if step else 0,
        sandboxed=execution.block["sandbox"] is not None,
        log=step.stdout_id if step else None,
    )


def mark_running(job: Job, lease: leases.Lease) -> None:
    if job.state == Job.State.QUEUED:
        lease.update(state=Job.State.RUNNING)
        events.announce(job.scope.stream, job.scope_id, "scope.job_running")


def fetch(stage: Stage, runner_id: str, folder: str) -> Manifest:
    """Copy a stage's outputs into the evidence store. Links are left out."""
    runner = transport.connect(runner_id)
    try:
        sizes, _ = runner.walk(folder, OUT)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    if len(sizes) > MAX_OUTPUT_FILES or sum(sizes.values()) > MAX_OUTPUT_BYTES:
        raise Unusable("outputs_too_large", f"The stage {stage.name} left more than 200 files, or 8 GiB.", stage.blame)
    files = {path: entry for path, entry in runner.listing(folder, OUT)["files"].items() if path != OUT}
    with outages.named(), tempfile.TemporaryDirectory(dir=settings.HOME) as scratch:
        root = Path(scratch).resolve()
        if transfer.receive(str(root), files, runner.send(folder, files)):
            raise OSError("its outputs changed while they were fetched")
        with evidence.batch() as batch:
            for path in files:
                with (root / path).open("rb") as file:
                    batch.add(file)
    return {
        path.removeprefix(f"{OUT}/"): snapshot.Entry(sha256, 0o644, size) for path, (sha256, _, size) in files.items()
    }


def discard(job: Job, index: int) -> None:
    name = execution_id(job, index)
    transport.connect(job.scope.surroundings["runner"]).discard(name, [name])


def _folder(runner: str, name: str) -> str:
    """A stage's working directory. It is in the Runner's data directory, which no other sandbox shows."""
    return wire.tree_path(transport.machine(runner)["data_dir"], name, "work")
