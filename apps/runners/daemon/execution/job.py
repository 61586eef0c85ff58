"""Run one job, with a log that can be read while it grows."""

from __future__ import annotations

import contextlib
import os
import signal
import time

from ..filesystem import disk_reserve, safe_paths
from ..filesystem.files import remove, short_tmp
from ..filesystem.paths import route
from ..processes import memory
from ..processes.leftovers import Leftovers
from ..processes.process import Command, Parent, Ran, warn_descendants
from ..programs import variables
from ..sandboxing import missing_paths
from ..sandboxing.sandbox import Sandboxed
from ..wire import METRICS_VARIABLE, Job, JobCommand, StepRecord, curves_path
from .curves import Curves
from .job_log import JobLog
from .run import Run

THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
MAX_LEFTOVERS = 100
GRACE_SECONDS = 10  # between SIGTERM and SIGKILL: time to write a checkpoint


class JobRun(Run):
    def __init__(self, job: Job, data_dir: str, folder: str) -> None:
        super().__init__(data_dir, folder, job, alone=False)
        self.job, self.log = job, JobLog(folder, whole=job.get("followed", False))
        self.warned_at: float | None = None
        self.limit: memory.Limit | None = None
        self.curves: Curves | None = None

    def work(self) -> str:
        if self.cancelled():
            return "cancelled"
        job, tmp, started_at, seconds = self.job, f"{self.folder}/tmp", time.time(), 0.0
        os.mkdir(tmp)
        os.sched_setaffinity(0, self.cores)
        if size := job.get("memory"):
            self.limit = memory.limit(size)
        try:
            for path in job.get("folders", []):
                with safe_paths.folder(path, create=True):
                    pass
            parent = Parent()
            for command in [*job.get("before", []), job]:
                ran = self._run(parent, command, tmp)
                seconds += ran.seconds
                self.log.add(ran.stderr)
                if ran.exit_code != 0 or self.warned_at is not None:
                    break
        finally:
            remove(tmp)
            if self.limit:
                self.limit.close()
        self.log.finish()
        disk_reserve.retry_if_full(self.folder, self.log.save)
        self.record(
            StepRecord(
                index=0,
                started_at=started_at,
                seconds=seconds,
                exit_code=ran.exit_code,
                changed=[],
                changed_by=None,
                result_problem="",
                files=["stdout"],
                usage=ran.usage,
            )
        )
        self.log.remove_live()
        return "finished" if self.warned_at is None else "cancelled" if self.cancelled() else "timed_out"

    def _run(self, parent: Parent, asked: JobCommand, tmp: str) -> Ran:
        job, home = self.job, "/tmp" if self.job["sandbox"] else tmp
        inherited = variables(job.get("inherit", []))
        threads = {f"{pool}_NUM_THREADS": str(job["cpus"]) for pool in THREAD_POOLS if job.get("cpus")}
        env = {"HOME": home, **threads, **inherited, **job["env"], **self.gpu_variables()}
        with contextlib.ExitStack() as held:
            held.enter_context(safe_paths.folder(job["cwd"]))
            if job.get("followed") and asked is job:
                folder = curves_path(self.data_dir, os.path.basename(self.folder))
                self.curves = held.enter_context(Curves(folder, self.gpus))
                env[METRICS_VARIABLE] = self.curves.file
            command = Command(asked["argv"], job["cwd"], env)
            if not job["sandbox"]:
                env.setdefault("TMPDIR", held.enter_context(short_tmp()))
                return self._run_monitored(parent, command)
            given = job["sandbox"].copy()
            # The machine's own variables name its certificates and settings.
            given["shown"] = given["shown"] + [
                step for path in inherited.values() if os.path.isabs(path) for step in route(path)
            ]
            sandbox = Sandboxed(given, self.data_dir, [job["cwd"], *asked["writes"]])
            staged = [self.curves.folder] if self.curves else []
            wrapped = held.enter_context(sandbox.around(command, tmp=tmp, staged=staged, status=True))
            ran = self._run_monitored(parent, wrapped)
            remark = sandbox.explain(ran, self.log.content(), job["cwd"], staged)
            remark = remark or missing_paths.discarded(asked["argv"], tmp)
            return ran._replace(stderr=ran.stderr + remark)

    def _run_monitored(self, parent: Parent, command: Command) -> Ran:
        limit, leftovers = self.limit, Leftovers()
        starting = limit.covering if limit else contextlib.nullcontext
        ran = parent.run(command, self._look, self.log.add, starting=starting, leftovers=leftovers)
        if ran.usage and limit and limit.is_exceeded(at_end=True):
            ran.usage["exceeded_memory"] = limit.size
            return ran._replace(exit_code=128 + signal.SIGKILL)
        if ran.usage and leftovers.names:  # not of a job that was killed for its memory, which had no time to wait
            ran.usage["left_running"] = leftovers.names[:MAX_LEFTOVERS]
        return ran

    def _look(self) -> bool:
        """Called several times a second while a command runs. True if it must be stopped."""
        if self.curves:
            self.curves.sample_if_due()
        return self._must_stop()

    def _must_stop(self) -> bool:
        if self.limit and self.limit.is_exceeded():
            return True
        overdue = time.monotonic() - self.began > self.job.get("time_limit", float("inf"))
        if self.warned_at is None and (overdue or self.cancelled()):
            self.warned_at = time.monotonic()
            warn_descendants()
        return self.warned_at is not None and time.monotonic() - self.warned_at > GRACE_SECONDS
