"""Read the points that a job has appended to its files, and store them."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from apps.accounts import masking
from apps.experiments.curves import conditions, store
from apps.experiments.lifecycle import feeds
from apps.experiments.models import Feed
from apps.experiments.rules import metric_lines
from apps.experiments.rules.outcome import ENDED, LIVE
from apps.experiments.rules.points import MAX_NAME, Parsed, Points
from apps.schemas import storable

MAX_EVENT_BYTES = 2**20  # a longer one is an image or a graph
MAX_BYTES = 2**32  # of all of a job's files


def sources(feed: Feed, own_files: Mapping[str, int]) -> dict[str, str]:
    """The files to read, each with the prefix of its curves. An array's element has a file named after its index."""
    lines = (PurePosixPath(path) for path in sorted(own_files) if path.endswith(".jsonl") and path == storable(path))
    prefixes = {str(path): f"{path.stem}/" if path.stem.isdigit() else "" for path in lines}
    return prefixes | {path: prefix for path, prefix in feed.event_files.items() if prefix is not None}


def read_more(feed: Feed, path: str, prefix: str, size: int, *, has_ended: bool) -> bool:
    """Read and store the next part of a file. True if there may be more."""
    offset = feed.offsets.get(path, 0)
    if offset is None or offset == size:
        return False
    if size < offset:
        offset, feed.notes["rewritten"] = 0, "A file of points was rewritten, and was then read again from its start."
    if (content := feeds.read(feed, path, offset)) is None:
        return False
    if path in feed.event_files:
        from apps.experiments.rules import event_files  # which takes a while to import

        try:
            parsed = event_files.parse(content, size - offset, MAX_EVENT_BYTES)
        except event_files.Damaged:
            feeds.give_up(feed, path, f"it is damaged at byte {offset:,}")
            return False
    else:
        parsed = metric_lines.parse(content, is_last=has_ended and len(content) < feeds.READ_BYTES)
        if not parsed.used and len(content) == feeds.READ_BYTES:  # a line too long to be one of points
            parsed = Parsed(used=len(content), skipped=1)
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
    with feeds.saving(feed, "skipped"):
        feed.offsets[path], feed.skipped = offset, feed.skipped + parsed.skipped
        if curves:
            before = store.last_values(resource.id) if resource.status in ENDED else None
            conditions.check_points(resource, store.append(feed, curves))
            # A shared file system may show points after the end. They replace metrics that came from the curves.
            rows = resource.experiments.only("resource", "status", "metrics")
            following = [row.pk for row in rows if row.status in LIVE or row.metrics == before]
            rows.filter(pk__in=following).update(metrics=store.last_values(resource.id))
            feeds.announce(feed)
