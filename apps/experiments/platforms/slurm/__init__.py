"""The `slurm` platform: `args` are sbatch's, and Slurm's commands run on the Task's Runner."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from django.conf import settings as django_settings
from django.db.models import Q

from apps.agents.models import Task
from apps.errors import NotFound, Refusal, Unavailable
from apps.experiments.accounting import policy
from apps.experiments.lifecycle import jobs
from apps.experiments.lifecycle.handles import handle_of
from apps.experiments.models import Resource
from apps.experiments.platforms import (
    FINAL,
    Handle,
    Identity,
    Missing,
    Observation,
    Order,
    Place,
    Platform,
    Printed,
    Rejected,
    Trial,
)
from apps.experiments.platforms.slurm import commands, indices, launching, sbatch, sightings, states
from apps.experiments.platforms.slurm.cluster import Cluster, SlurmFailed, SlurmSettings, jobs_option, unreadable
from apps.experiments.platforms.slurm.sightings import PLAIN, Sighting
from apps.ledger import evidence
from apps.projects.storage import locations
from apps.runners import transport
from apps.runners.daemon.wire import Job
from apps.runners.models import Execution
from apps.runners.running import logs, placement

RECORD_BYTES = 8192
SBATCH_WAIT_SECONDS = 7
FIRST_LOOK_SECONDS = 3


class SlurmPlatform(Platform):
    guides = Path(__file__).parent / "guides"
    summary = (
        "Submits with sbatch on the Task's machine, such as a login node. Jobs run as its account, with no sandbox."
    )
    settings_class = SlurmSettings
    settings: SlurmSettings
    timeout_seconds = SBATCH_WAIT_SECONDS + FIRST_LOOK_SECONDS + 1
    batch_size = 2000
    on_runners = True
    unique_names = True
    runs_in_directory = True
    provenance_note = "The machine and the packages are those of the node that submitted it to Slurm."
    follow_seconds = 5  # its files are on a file system that a whole cluster shares

    def lacks(self) -> str:
        if django_settings.SANDBOX == "required" and not self.settings.outside_sandbox:
            return "A sandbox is required here, and Slurm's jobs have none. Staff can allow that in its settings."
        return ""

    def check(self, runner: str) -> str:
        cluster = Cluster(runner, self.settings)
        partitions = cluster.output("sinfo", "--noheader", "--summarize", "--format=%R").split()
        version = cluster.output("sbatch", "--version").strip()
        accounting = cluster.run(*sightings.SACCT, "--jobs=1", seconds=5)["exit_code"] == 0
        return f"{version}, {'with' if accounting else 'without'} accounting. Partitions: {', '.join(partitions[:20])}."

    def plan(self, place: Place, order: Order) -> Identity:
        task = jobs.reached(place)
        submission = launching.Submission(task, order.args, order.original_memo.get("script", ""), order.folder)
        submission.require_exported(order.env)
        if submission.wants_gpus():
            policy.require_room(place.project_id, wants_gpus=True)
        return Identity(
            account=place.runner,
            kind=jobs.KIND,
            workspace=place.runner,
            name=order.name or (submission.line.last("--job-name") or "").strip()[:200] or order.id,
            cpus=order.cpus,
            gpus=order.gpus,
            memory=order.memory,
            environment=jobs.prefix_for(task, place.runner, order.environment).reference,
            elements=submission.elements(),
            memo=submission.memo(order),
        )

    def create(self, resource: Handle) -> Observation:
        seen = self._read_reply(resource)
        if isinstance(seen, str):
            raise SlurmFailed(seen)
        return seen

    def reconcile(self, resource: Handle) -> Observation | None:
        """Read sbatch's reply, which its Execution keeps after a dropped link. Without one, search by name."""
        if resource.unwanted and not Execution.objects.filter(pk=resource.id).exclude(state="new").exists():
            transport.connect(resource.account).cancel(resource.id)
        if not isinstance(seen := self._read_reply(resource), str):
            return seen
        cluster, name = Cluster(resource.account, self.settings), f"--name={resource.memo['name']}"
        ids = sorted(cluster.queue(name) or cluster.history(name, "--starttime=now-7days"), key=int)
        if not ids:
            records = cluster.runner.peek_folders(self._record_folders([resource]), RECORD_BYTES)[0]
            ids = sorted({sightings.read_record(text).get("job", "") for text in records.values()} - {""})
        if not (ids and ids[0].isdigit()):
            return None
        return self._first_observation(resource, ids[0], f"Found by its name: {', '.join(ids)}", twins=ids[1:])

    def query(self, resources: Sequence[Handle]) -> Mapping[str, Observation | Exception]:
        return self._query(resources, {job.id: job.native_id for job in resources})

    def cancel(self, resource: Handle) -> None:
        cluster = Cluster(resource.account, self.settings)
        if listed := cluster.queue(jobs_option([resource.native_id])).get(resource.native_id):
            if not _own(resource, listed):
                renamed = f"The job {resource.native_id} has another name now, so it was left alone."
                raise unreadable(listed) or SlurmFailed(renamed)
            cluster.output("scancel", resource.native_id)

    def find(self, place: Place, kind: str, name: str, workspace: str) -> Identity:
        jobs.reached(place)
        jobs.require_job_on_runner(place, kind, workspace)
        identity = functools.partial(Identity, account=place.runner, kind=kind, workspace=place.runner)
        known = Resource.objects.filter(account__platform="slurm", account__name=place.runner)
        known = known.exclude(status="rejected")
        if ours := known.filter(Q(name=name) | Q(experiments=name), project=place.project_id).first():
            return identity(name=ours.name)
        by = jobs_option([name]) if re.fullmatch("[0-9]{1,9}", name) else f"--name={name}"
        try:
            found = Cluster(place.runner, self.settings).queue(by)
        except (SlurmFailed, OSError) as error:
            raise Unavailable("platform_unavailable", str(error)) from error
        if len(found) != 1:
            there = f"has {len(found)} jobs, {', '.join(list(found)[:10])}," if found else "has no job in the queue"
            raise NotFound("resource_not_found", f"That machine's account {there} called {name!r}. Send a job's id.")
        [(job_id, seen)] = found.items()
        if failure := unreadable(seen):
            raise Unavailable("platform_unavailable", str(failure))
        for ours in known.filter(native_id=job_id, args__isnull=False):
            if _own(handle_of(ours), seen):
                return identity(name=ours.name)
        return identity(name=f"{seen[0].name[:180]}#{job_id}", native_id=job_id, memo={"name": seen[0].name})

    def script_of(self, resource: Identity) -> str:
        return evidence.read(resource.memo["script"]).decode()

    def log_tail(self, resource: Handle, size: int) -> str:
        """The end of the log. For an array, that of an element which failed, or else of one which has begun."""
        groups = sorted(resource.elements, key=lambda group: (group.status != "failed", group.status == "queued"))
        index = indices.read(groups[0].indices)[0] if groups else PLAIN
        runner, task = transport.connect(resource.account), jobs.task_at(resource.place)
        peek = runner.peek(f"{self._record_folders([resource])[0]}/{sightings.record_name(index)}", RECORD_BYTES)
        record = sightings.read_record(peek["text"]) if peek["found"] == "text" else {}
        paths, tails = dict.fromkeys(filter(None, map(record.get, ("output", "errors")))), []
        for path in paths:
            with contextlib.suppress(OSError, Refusal):  # such as /dev/null
                if tail := runner.tail_file(launching.path_on_runner(task, path), size // len(paths) - 40):
                    tails.append(logs.readable(tail.encode()))
        return (f"[Element {index}]\n" if groups and tails else "") + "[Its error output]\n".join(tails)

    def curve_folders(self, resources: Sequence[Handle]) -> list[str]:
        return [f"{folder}/curves" for folder in self._folders(resources)]

    def log_files(self, resource: Handle) -> list[str]:
        """Of an array, those of each element that has begun, in the order of their indices."""
        texts = transport.connect(resource.account).peek_folders(self._record_folders([resource]), RECORD_BYTES)[0]
        records = [sightings.read_record(texts[name]) for name in sorted(texts, key=lambda name: (len(name), name))]
        named = dict.fromkeys(record.get(stream) for record in records for stream in ("output", "errors"))
        task, paths = jobs.task_at(resource.place), []
        for path in filter(None, named):
            with contextlib.suppress(OSError, Refusal):  # such as /dev/null
                paths.append(launching.path_on_runner(task, path))
        return paths

    def as_submission(self, args: Sequence[str]) -> Sequence[str] | None:
        return args[1:] if args[0] == "sbatch" and args[1:] and not commands.is_help(args) else None

    def command(self, place: Place, args: Sequence[str]) -> Printed:
        jobs.reached(place)
        return commands.run(self, Cluster(place.runner, self.settings), place, args)

    def trial(self, name: str, script: str, options: Sequence[str]) -> Trial:
        return Trial(args=["--time=5", *options, "--wrap", script])

    def _read_reply(self, resource: Handle) -> Observation | str:
        """Run sbatch once, and read its reply. A string says why the outcome is unknown."""
        execution = jobs.start_once(resource, self._job, SBATCH_WAIT_SECONDS)
        step, ending = execution.steps.first(), execution.ending or {}
        if execution.state in Execution.LIVE:
            return "sbatch has not answered yet."
        if step is None:
            if ending.get("reason") == "cancelled":
                return Observation(status="cancelled", answer="It was cancelled before sbatch ran.")
            return f"sbatch left no reply. {ending.get('message', '')}"
        reply = logs.stored(step.stdout_id).strip()
        if job_id := sbatch.job_id(reply):
            return self._first_observation(resource, job_id, f"sbatch: {reply}")
        if ending.get("reason") == "finished" and sbatch.is_refusal(step.exit_code, reply):
            raise Rejected(reply[-1500:])
        return f"{reply[-500:] or 'sbatch printed no job id'}. The job may exist all the same."

    def _job(self, resource: Handle, task: Task, prefix: placement.Prefix) -> Job:
        submission = launching.Submission(task, resource.args, resource.memo["script"], resource.folder)
        return submission.job(resource, Cluster(task.runner, self.settings), prefix)

    def _first_observation(self, resource: Handle, job_id: str, answer: str, twins: Sequence[str] = ()) -> Observation:
        """The first observation of a job that Slurm has accepted. It counts as queued if the query fails."""
        with contextlib.suppress(SlurmFailed, OSError, Refusal):
            seen = self._query([resource], {resource.id: job_id}, FIRST_LOOK_SECONDS)[resource.id]
            if isinstance(seen, Observation) and not twins:
                return seen
        memo = {"twins": ", ".join(twins)} if twins else {}
        detail = states.duplicates(job_id, memo)
        return Observation(
            status="queued", answer=answer, native_id=job_id, detail=detail, elements=resource.elements, memo=memo
        )

    def _query(
        self, resources: Sequence[Handle], ids: Mapping[str, str], seconds: float | None = None
    ) -> dict[str, Observation | Exception]:
        """Ask squeue; for what it lacks, sacct; and for what that lacks, the jobs' own records."""
        cluster = Cluster(resources[0].account, self.settings)
        queue = cluster.queue(jobs_option(set(ids.values())), **({"seconds": seconds} if seconds else {}))
        rows = {job.id: states.split_remainder(job, _own(job, queue.get(ids[job.id], []))) for job in resources}
        seen = {id: named for id, (named, _) in rows.items()}
        sacct_error: Exception | None = None
        history: dict[str, list[Sighting]] = {}
        if gone := [job for job in resources if states.unaccounted(job, seen[job.id])]:
            try:
                history = cluster.history(jobs_option({ids[job.id] for job in gone}))
            except (SlurmFailed, OSError) as error:
                sacct_error = error
            for job in gone:
                _add_endings(job, seen[job.id], states.split_remainder(job, _own(job, history.get(ids[job.id], [])))[0])
        if gone := [job for job in gone if states.unaccounted(job, seen[job.id])]:
            folders = cluster.runner.peek_folders(self._record_folders(gone), RECORD_BYTES)
            for job, records in zip(gone, folders, strict=True):
                texts = {i: records.get(sightings.record_name(i), "") for i in states.unaccounted(job, seen[job.id])}
                _add_endings(job, seen[job.id], [sightings.from_record(*record) for record in texts.items()])
                seen[job.id] += states.not_requeued(job, states.unaccounted(job, seen[job.id]))
                if left := sorted(states.unaccounted(job, seen[job.id])):
                    seen[job.id] += [dataclasses.replace(row, indices=left) for row in rows[job.id][1][:1]]
        answers: dict[str, Observation | Exception] = {}
        for job in resources:
            answer = states.observe(job, ids[job.id], seen[job.id], cluster.clock_offset)
            failure = sacct_error or unreadable(history.get(ids[job.id], [])) if isinstance(answer, Missing) else None
            answers[job.id] = unreadable(queue.get(ids[job.id], [])) or failure or answer
        return answers

    def _record_folders(self, resources: Sequence[Handle]) -> list[str]:
        return [f"{folder}/exits" for folder in self._folders(resources)]

    def _folders(self, resources: Sequence[Handle]) -> list[str]:
        directories = {}
        for place in {job.place.task_id: job.place for job in resources}.values():
            directories[place.task_id] = locations.mirror(jobs.task_at(place).session, place.runner, place.directory)
        return [launching.folder_of(directories[job.place.task_id], job.id) for job in resources]


def _own(job: Handle, found: Sequence[Sighting]) -> list[Sighting]:
    """The sightings that are of this job. Slurm reuses ids, so the name must match, or the script if it was renamed."""
    return [seen for seen in found if seen.name == job.memo["name"] or f"/{job.id}/job.sh" in seen.command]


def _add_endings(job: Handle, known: list[Sighting], others: Sequence[Sighting | None]) -> None:
    """Add only the final states among `others`: a job that has left the queue is not running, whatever they say."""
    wanted = states.unaccounted(job, known)
    known += [
        seen
        for seen in others
        if seen and states.status_of(seen) in FINAL and (PLAIN in wanted or wanted.intersection(seen.indices))
    ]
