"""Keep the files that an ended run has written. A worker does it, so that a large file holds back no result."""

import contextlib
import glob
import math
import shutil
from datetime import datetime, timedelta
from pathlib import PurePosixPath

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.agents.lifecycle import scope
from apps.errors import Outage, Refusal
from apps.experiments.lifecycle import follow, handles
from apps.experiments.models import Artifacts, Experiment
from apps.experiments.provenance.records import listed
from apps.experiments.rules import parameters
from apps.ledger import events, leases, queue
from apps.projects.storage import locations, snapshot, transfers
from apps.projects.storage.snapshot import Manifest
from apps.runners import transport
from apps.runners.daemon.wire import OutputSearch
from apps.schemas import storable

MAX_FILES = 1000
FREE_BYTES = 2**30  # that artifacts leave on the server's disk
RETRY_PAUSE = timedelta(seconds=30)
GIVE_UP_AFTER = timedelta(days=7)
# By which a file's change time may differ from the job's clock: a tick, or a file server's own clock.
LOCAL_SLACK, SHARED_SLACK = 0.02, 5.0
REASONS = {
    "not_plain": "Not kept, since they are links or no plain files",
    "older": "Not kept, since they were there before the run started",
    "newer": "Not kept, since they were changed after the run ended",
    "over_limit": "Not kept, since a run may keep {limits}",
    "unreadable": "Not kept, since they could not be read",
    "not_searched": "The search for these stopped early, since there are too many files",
}


def begin(experiment: Experiment) -> None:
    """Call this in the transaction that ends the experiment."""
    if experiment.provenance and (experiment.provenance["outputs"] or experiment.result_path):
        Artifacts.objects.create(experiment=experiment, due_at=timezone.now())
        queue.enqueue("experiments.keep", experiment.id)


def scan() -> None:
    queue.enqueue_due("experiments.keep", Artifacts.objects.filter(due_at__lte=timezone.now()))


def keep_due() -> None:
    """The work of `scan` and of the workers, in this process."""
    for experiment_id in Artifacts.objects.filter(due_at__lte=timezone.now()).values_list("pk", flat=True):
        keep(experiment_id)


def keep(experiment_id: str) -> None:
    pending = Artifacts.objects.filter(pk=experiment_id, due_at__isnull=False)
    with contextlib.suppress(leases.LeaseLost), leases.hold(pending) as lease:
        if lease is None:
            return
        experiment = Experiment.objects.select_related("resource__account", "task__session").get(pk=experiment_id)
        earlier = pending.values_list("manifest", flat=True).get()
        files, again_at = snapshot.load(earlier) if earlier else {}, None
        try:
            files, notes, again_at = _collect(experiment, files)
        except (Refusal, OSError) as error:
            is_hopeless = timezone.now() - (experiment.ended_at or timezone.now()) > GIVE_UP_AFTER
            if isinstance(error, Outage) or not (is_hopeless or transport.is_gone(experiment.task.runner)):
                notes = [storable(f"They cannot be read just now, and will be tried again: {error}")]
                lease.update(due_at=timezone.now() + RETRY_PAUSE, notes=notes)
                return
            notes = [f"They could not be read: {error}"]
        manifest, size = snapshot.store(files), sum(entry.size for entry in files.values())
        with transaction.atomic():
            lease.update(
                due_at=again_at, manifest=manifest, files=len(files), bytes=size, notes=list(map(storable, notes))
            )
            if not again_at:
                events.append(experiment.task.project_id, experiment.id, "experiment.artifacts_kept", files=len(files))


def _collect(experiment: Experiment, kept: Manifest) -> tuple[Manifest, list[str], datetime | None]:
    """Add to what an earlier look has `kept`. Also gives the notes, and when to look again."""
    resource, task = experiment.resource, experiment.task
    root, notes = handles.working_folder(resource), []
    patterns = [parameters.fill(pattern, experiment.params) for pattern in (experiment.provenance or {})["outputs"]]
    if experiment.result_path:
        path = PurePosixPath(root, experiment.result_path)
        if ".." in path.parts or PurePosixPath(root) not in path.parents:
            notes.append("Its result_path was not kept, since it does not lie below the folder in which it ran.")
        else:
            patterns.append(glob.escape(str(path.relative_to(root))))
    start, end = handles.span_of(resource)
    if math.isinf(start):
        return {}, ["It did not start, so it has no artifacts."], None
    is_own_disk = handles.platform_of(resource).sandboxed
    slack = LOCAL_SLACK if is_own_disk else SHARED_SLACK
    room = shutil.disk_usage(settings.HOME).free - FREE_BYTES
    search = OutputSearch(
        patterns=patterns,
        hidden=locations.mirrors(task.session, task.runner, scope.hidden(task)),
        start=start - slack,
        end=None if math.isinf(end) else end + slack,
        max_files=MAX_FILES,
        max_bytes=max(0, min(settings.ARTIFACT_MB * 10**6, room)),
    )
    found = transport.connect(task.runner).find_outputs(root, search)
    wanted = {name: entry for name, entry in found["files"].items() if name not in kept}
    files = kept | transfers.fetch(task.runner, root, wanted)
    if changed := wanted.keys() - files.keys():
        found["left_out"].setdefault("newer", []).extend(changed)
    limits = f"{MAX_FILES:,} files and {settings.ARTIFACT_MB:,} MB"
    limits += ", and the server's disk is nearly full" if room < settings.ARTIFACT_MB * 10**6 else ""
    left_out = {why: [name for name in names if name not in kept] for why, names in found["left_out"].items()}
    notes += [f"{REASONS[why].format(limits=limits)}: {listed(names)}." for why, names in left_out.items() if names]
    notes += [f"Nothing matches {listed(found['unmatched'])}."] if found["unmatched"] else []
    shown_by = (experiment.ended_at or timezone.now()) + follow.LATE_WRITES
    may_be_late = not is_own_disk and (found["unmatched"] or left_out.get("older")) and timezone.now() < shown_by
    return files, notes, shown_by if may_be_late else None
