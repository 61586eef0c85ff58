"""Find the TensorBoard files that a job has made in its Task's directory."""

import base64
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from django.db.models import Q

from apps.experiments.lifecycle import handles
from apps.experiments.models import Feed, Resource
from apps.experiments.rules import authorship
from apps.experiments.rules.outcome import ENDED
from apps.runners.transport import connect

MAX_FILES = 100  # of one job
HEAD_BYTES = 1024


def claim(feed: Feed, found: Sequence[str], own_files: Mapping[str, int]) -> bool:
    """Note in the feed which of the files that a search `found` are this job's. True if it has learned anything."""
    resource = feed.resource
    start, end = _span(resource, own_files)
    new = [path for path in found if path not in feed.event_files and start - 1 <= authorship.time_in_name(path)]
    if not new:
        return False
    from apps.experiments.rules import event_files  # which takes a while to import

    runner, times = connect(resource.task.runner), {}
    for path in new:
        with contextlib.suppress(OSError):  # it is tried again with the next search
            if made_at := event_files.made_at(base64.b64decode(runner.read_range(path, 0, HEAD_BYTES))):
                times[path] = made_at
    jobs = _jobs_beside(resource) if any(start <= at <= end for at in times.values()) else []
    for path in sorted(times, key=times.__getitem__):
        authors = authorship.possible_authors(path, times[path], jobs)
        feed.event_files[path] = _prefix(feed, path) if authors == [resource.id] else None
        if resource.id in authors and len(authors) > 1:
            feed.notes["authorship"] = (
                f"The TensorBoard file in {PurePosixPath(path).parent.name} was not read, since another job in the "
                "same directory may have written it. Name each job's log folder in its command, or after its run id."
            )
    return bool(times)


def _prefix(feed: Feed, path: str) -> str | None:
    """Curves in a job's first log folder have their tags as names. Those in others begin with the folder's name."""
    own = {known: prefix for known, prefix in feed.event_files.items() if prefix is not None}
    if len(own) >= MAX_FILES:
        feed.notes["event_files"] = f"Only its first {MAX_FILES} TensorBoard files are read."
        return None
    folder = PurePosixPath(path).parent
    beside = (prefix for known, prefix in own.items() if PurePosixPath(known).parent == folder)
    return next(beside, f"{folder.name}/" if own else "")


def _jobs_beside(resource: Resource) -> list[authorship.Job]:
    """This job, and the others on its machine that may have been writing into its directory."""
    here = PurePosixPath(resource.task.directory)
    nested = Q(task__directory__in=list(map(str, [here, *here.parents]))) | Q(task__directory__startswith=f"{here}/")
    overlapping = Q(ended_at=None) | Q(ended_at__gte=resource.created_at) | Q(pk=resource.pk)
    others = Resource.objects.filter(nested, overlapping, task__runner=resource.task.runner, feed__isnull=False)
    others = others.filter(folder=resource.folder)  # a rerun has a folder to itself
    rows, jobs = list(others.select_related("task", "account").defer("task__prompt")), []
    for account in {row.account for row in rows}:
        alike = [row for row in rows if row.account == account]
        folders = handles.platform_of(alike[0]).curve_folders(list(map(handles.handle_of, alike)))
        marks = connect(resource.task.runner).file_sizes(folders)
        for row, folder in zip(alike, folders, strict=True):
            span = _span(row, {path: 0 for path in marks if path.startswith(f"{folder}/")})
            words = authorship.words_of(row.args or [], row.run_id, row.name, row.native_id)
            jobs.append(authorship.Job(row.id, *span, words | set(PurePosixPath(row.task.directory).parts)))
    return jobs


def _span(resource: Resource, files: Mapping[str, int]) -> tuple[float, float]:
    ended_at = resource.ended_at if resource.status in ENDED else None
    return authorship.span(files, ended_at.timestamp() if ended_at else None)
