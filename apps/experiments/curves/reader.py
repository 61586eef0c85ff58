"""Read what a job has appended to its files, and store the points.

Points are stored in the transaction that moves the file's offset, and only if the feed is still as it was read. So
each is stored exactly once, whichever processes read at the same time and wherever one dies.
"""

import base64
import contextlib
import errno
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from django.db import transaction

from apps.accounts import masking
from apps.agents.lifecycle import state
from apps.experiments.curves import conditions, store
from apps.experiments.models import Feed
from apps.experiments.rules import metric_lines
from apps.experiments.rules.outcome import LIVE
from apps.experiments.rules.points import MAX_NAME, Parsed, Points
from apps.ledger import events
from apps.runners.transport import connect
from apps.schemas import storable

READ_BYTES = 2**21
MAX_RECORD_BYTES = 2**20  # of a line, or of an event, which is then an image or a graph
MAX_FILE_BYTES = 2**32
LASTING_ERRORS = (errno.EACCES, errno.EINVAL, errno.ELOOP, errno.EMLINK, errno.ENOTDIR)


class Overtaken(Exception):
    """Another process has written to the feed since it was read."""


@contextlib.contextmanager
def saving(feed: Feed) -> Iterator[None]:
    """Save the feed together with the block's writes. The Project is locked first, as wherever an experiment ends."""
    with transaction.atomic():
        state.lock_project(feed.resource.project_id)
        if not Feed.objects.filter(pk=feed.pk, version=feed.version).update(version=feed.version + 1):
            raise Overtaken
        yield
        feed.notes = {reason: storable(note) for reason, note in feed.notes.items()}
        feed.save(update_fields=["offsets", "event_files", "skipped", "notes"])
    feed.version += 1


def sources(feed: Feed, own_files: Mapping[str, int]) -> dict[str, str]:
    """The files to read, each with the prefix of its curves. An array's element has a file named after its index."""
    lines = (PurePosixPath(path) for path in sorted(own_files) if path.endswith(".jsonl") and path == storable(path))
    prefixes = {str(path): f"{path.stem}/" if path.stem.isdigit() else "" for path in lines}
    return prefixes | {path: prefix for path, prefix in feed.event_files.items() if prefix is not None}


def read_more(feed: Feed, path: str, prefix: str, size: int, *, has_ended: bool) -> bool:
    """Read and store the next piece of a file. True if there may be more."""
    offset = feed.offsets.get(path, 0)
    if offset is None or offset == size:
        return False
    if size < offset:
        offset, feed.notes["rewritten"] = 0, "A file of points was rewritten, and was then read again from its start."
    if offset > MAX_FILE_BYTES:
        return _give_up(feed, path, f"only its first {MAX_FILE_BYTES // 2**30} GiB are read")
    try:
        content = base64.b64decode(connect(feed.resource.task.runner).read_range(path, offset, READ_BYTES))
    except OSError as error:
        if error.errno not in LASTING_ERRORS:
            raise
        return _give_up(feed, path, str(error.strerror))
    if path in feed.event_files:
        from apps.experiments.rules import event_files  # which takes a while to import

        try:
            parsed = event_files.parse(content, size - offset, MAX_RECORD_BYTES)
        except event_files.Damaged:
            return _give_up(feed, path, f"it is damaged at byte {offset:,}")
    else:
        parsed = metric_lines.parse(content, is_last=has_ended and len(content) < READ_BYTES)
        if not parsed.used and len(content) == READ_BYTES:  # a line too long to be one of points
            parsed = Parsed(used=READ_BYTES, skipped=1)
    if offset + parsed.used != feed.offsets.get(path, 0):
        _store(feed, parsed, prefix, path, offset + parsed.used)
    return parsed.used > 0 and offset + parsed.used < size


def _store(feed: Feed, parsed: Parsed, prefix: str, path: str, offset: int) -> None:
    resource, curves = feed.resource, dict[str, Points]()
    mask = masking.for_project(resource.project_id)
    for name, points in parsed.curves.items():
        alike = curves.setdefault(storable(mask.text(f"{prefix}{name}"))[:MAX_NAME].strip() or "unnamed", Points())
        alike.steps += points.steps
        alike.values += points.values
    with saving(feed):
        feed.offsets[path], feed.skipped = offset, feed.skipped + parsed.skipped
        if curves:
            conditions.check_points(resource, store.append(feed, curves))
            resource.experiments.filter(status__in=LIVE).update(metrics=store.last_values(resource.id))
            for experiment_id in resource.experiments.values_list("id", flat=True):
                events.announce_to_own_page(resource.project_id, experiment_id, "execution.points")


def _give_up(feed: Feed, path: str, why: str) -> bool:
    with saving(feed):
        feed.offsets[path] = None
        feed.notes["unreadable"] = f"The rest of {PurePosixPath(path).name} is left out: {why}."
    return False
