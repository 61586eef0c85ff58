"""The working copies that may go. Each kind is named here, so a folder of any other kind is left alone."""

import enum
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from apps.agents.lifecycle import state
from apps.agents.models import Task, Turn
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.storage import drift, folder
from apps.errors import Refusal
from apps.experiments.logs import retention
from apps.experiments.models import Artifacts, Feed, Resource
from apps.experiments.rules.outcome import LIVE
from apps.ledger import evidence
from apps.methods.models import Job
from apps.projects.models import Session
from apps.runners import transport
from apps.runners.daemon.filesystem import files, safe_paths
from apps.runners.models import LOCAL, Execution, Host
from apps.schemas import Document, storable

AUTOPILOT_FOLDER = re.compile(r"autopilot_[0-9a-f]{20}")
# What the server writes into each, and does not store.
MADE_FOR_AUTOPILOT = ("GUIDE.md",)
MADE_FOR_A_RUN = ("campaign.json", "state.json", "summary.json", "run/coordinator-error.json")


class Kind(enum.StrEnum):
    EVIDENCE = "evidence"
    RUN = "run"
    AUTOPILOT = "autopilot"
    STAGE = "stage"
    EXECUTION = "execution"
    LOG = "log"
    ARTIFACTS = "artifacts"


class Kept(Document):
    name: str
    reason: str


@dataclass(frozen=True)
class Leftover:
    kind: Kind
    name: str
    size: int
    removal: Callable[[], bool | None]  # False where it has come into use since it was found

    def remove(self) -> Kept | None:
        try:
            return Kept(name=self.name, reason="It is in use again.") if self.removal() is False else None
        except (OSError, Refusal) as error:
            return Kept(name=self.name, reason=storable(f"It could not be removed: {error}"))


def find(cutoff: datetime, cited: set[str]) -> Iterator[Leftover | Kept]:
    yield from _runs(cutoff, cited)
    yield from _autopilot_folders(cutoff, cited)
    for runner in (LOCAL, *Host.objects.values_list("id", flat=True)):
        try:
            yield from _on_runner(runner, cutoff)
        except (OSError, Refusal) as error:
            yield Kept(name=transport.name_of(runner), reason=storable(str(error)))


def _runs(cutoff: datetime, cited: set[str]) -> Iterator[Leftover | Kept]:
    names = [path.name for path in Path(settings.HOME, "runs").glob("run_*")]
    for run in Campaign.objects.in_bulk(names).values():
        if run.needs_no_folder and run.ended_at and run.ended_at < cutoff:
            reason = drift.find(run.path, run.plan, run.plan_sha256) or _why_not_a_copy(run.path, cited, MADE_FOR_A_RUN)
            yield _leftover_or_kept(reason, Kind.RUN, run.path, partial(_remove_run, run))


def _remove_run(run: Campaign) -> None:
    with folder.writing(run):
        aside = run.path.rename(run.path.with_name(f".{run.id}"))  # half a folder would count as drift
    files.remove(str(aside))


def _autopilot_folders(cutoff: datetime, cited: set[str]) -> Iterator[Leftover | Kept]:
    for path in sorted(Path(settings.HOME, "workspaces").glob("*/autopilot_*")):
        if (
            AUTOPILOT_FOLDER.fullmatch(path.name)
            and path.lstat().st_mtime < cutoff.timestamp()
            and _is_idle(path, cutoff)
        ):
            reason = _why_not_a_copy(path, cited, MADE_FOR_AUTOPILOT)
            yield _leftover_or_kept(
                reason, Kind.AUTOPILOT, path, partial(_remove_autopilot_folder, path, cutoff, cited)
            )


def _is_idle(path: Path, cutoff: datetime) -> bool:
    tasks = Task.objects.filter(directory__startswith=str(path))
    open_campaigns = Campaign.objects.exclude(state=Campaign.State.COMPLETED)
    users = [
        tasks.exclude(state__in=Task.ENDED, ended_at__lt=cutoff, queued_at=None),
        Turn.objects.filter(task__in=tasks, state__in=Turn.LIVE),
        Resource.objects.filter(task__in=tasks, due_at__isnull=False),
        Artifacts.objects.filter(experiment__task__in=tasks, due_at__isnull=False),
        Execution.objects.filter(state__in=Execution.LIVE, block__icontains=path.name),
        open_campaigns.filter(plan_json__icontains=path.name),
    ]
    return not any(rows.exists() for rows in users)


def _remove_autopilot_folder(path: Path, cutoff: datetime, cited: set[str]) -> bool:
    if _why_not_a_copy(path, cited, MADE_FOR_AUTOPILOT):
        return False
    with transaction.atomic():
        for project_id in Session.objects.filter(pk=path.parent.name).values_list("project", flat=True):
            state.lock_project(project_id)  # under which a Task is made
        if not _is_idle(path, cutoff):
            return False
        aside = path.rename(path.with_name(f".{path.name}"))
    files.remove(str(aside))
    return True


def _why_not_a_copy(root: Path, cited: set[str], made: Collection[str]) -> str:
    """Why the folder is more than a copy of evidence that stays, or nothing."""
    pending = [root]
    while pending:
        path = pending.pop()
        name = str(path.relative_to(root))
        try:
            if path.is_dir() and not path.is_symlink():
                pending += [inner for inner in path.iterdir() if inner.name != "__pycache__"]
                continue
            with safe_paths.file(str(path)) as file:
                is_copy = name in made or evidence.hash_of(file) in cited
        except OSError:
            is_copy = False
        if not is_copy:
            return storable(f"It holds {name}, which is not in the evidence.")
    return ""


def _leftover_or_kept(reason: str, kind: Kind, path: Path, removal: Callable[[], bool | None]) -> Leftover | Kept:
    if reason:
        return Kept(name=str(path), reason=reason)
    return Leftover(kind, str(path), files.size_of(str(path)), removal)


def _on_runner(runner: str, cutoff: datetime) -> Iterator[Leftover]:
    there, name = transport.connect(runner), transport.name_of(runner)
    held, executions = there.holdings(), Execution.objects.filter(runner=runner)
    for stage, size in sorted(held["stages"].items()):
        # An attempt's stage has the attempt's id, and a method job's that of its one Execution.
        owner = executions.filter(pk=stage).values_list("owner", flat=True).first() or stage
        old_attempt = Attempt.objects.filter(pk=owner, settled_at__lt=cutoff)
        old_job = Job.objects.filter(pk=owner, ended_at__lt=cutoff)
        live = executions.filter(owner=owner, state__in=Execution.LIVE)
        if (old_attempt.exists() or old_job.exists()) and not live.exists():
            yield Leftover(Kind.STAGE, f"{name}: {stage}", size, partial(there.discard, stage, []))
    # A lost Execution was never collected, so its folder has the only copy of its log.
    collected = executions.filter(state=Execution.State.ENDED, ended_at__lt=max(cutoff, retention.cutoff() or cutoff))
    unread = Feed.objects.filter(Q(due_at__isnull=False) | Q(resource__status__in=LIVE))
    unkept = Artifacts.objects.filter(due_at__isnull=False).values("experiment__resource")  # which need its times
    collected = collected.exclude(pk__in=unread.values("pk")).exclude(pk__in=unkept)
    for execution_id in collected.values_list("id", flat=True):
        if (size := held["executions"].get(execution_id, -1)) >= 0:
            yield Leftover(Kind.EXECUTION, f"{name}: {execution_id}", size, partial(there.clear, [execution_id]))
