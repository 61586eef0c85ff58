"""Remove evidence that nothing cites, and the working copies of work that ended long ago."""

import contextlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from django.utils import timezone

from apps.campaigns.models import Campaign
from apps.errors import Conflict
from apps.experiments.artifacts import retention as artifacts
from apps.experiments.logs import retention
from apps.ledger import citations, evidence
from apps.runners.daemon.filesystem import safe_paths
from apps.schemas import Document
from sciencediscovery.upkeep import copies, lock
from sciencediscovery.upkeep.copies import Kept, Kind, Leftover

RECORDS = ("*.json", "*/*.json", "rounds/*/*.json", "checks/*/*.json", "profiles/*/*.json")  # of a campaign's folder


class Removed(Document):
    kind: Kind
    name: str
    bytes: int


class Report(Document):
    dry_run: bool
    bytes: int
    removed: list[Removed]
    kept: list[Kept]


def clean(older_than: timedelta, *, dry_run: bool) -> Report:
    with lock.one_at_a_time():
        cutoff, report = timezone.now() - older_than, Report(dry_run=dry_run, bytes=0, removed=[], kept=[])
        expired = retention.expired()
        try:
            cited = citations.cited(_campaign_records())
        except Conflict as damage:
            raise Conflict(damage.code, f"Nothing was removed. {damage.message}") from damage
        logs = [Leftover(Kind.LOG, name, size, partial(retention.remove, name)) for name, size in expired.items()]
        pieces = retention.pieces_of(expired)
        old = artifacts.expired()
        pieces |= artifacts.evidence_of(old)
        outputs = [Leftover(Kind.ARTIFACTS, name, size, partial(artifacts.remove, name)) for name, size in old.items()]
        for found in (*copies.find(cutoff, cited), *_uncited(cutoff, cited), *logs, *outputs):
            if isinstance(found, Kept):
                report.kept.append(found)
            elif kept := None if dry_run else found.remove():
                report.kept.append(kept)
            else:
                report.removed.append(Removed(kind=found.kind, name=found.name, bytes=found.size))
                report.bytes += found.size
        if pieces and not dry_run:
            # Two logs may have a piece in common, and a running job may be storing it again.
            _discard(pieces - citations.cited(_campaign_records()), timezone.now() - timedelta(hours=1))
    return report


def _discard(pieces: set[str], cutoff: datetime) -> None:
    """The files of expired logs and artifacts go in the same run, even if they are newer than `older_than`."""
    for path in evidence.stored_before(cutoff):
        if path.name in pieces:
            evidence.discard(path, cutoff)


def _uncited(cutoff: datetime, cited: set[str]) -> Iterator[Leftover]:
    for path in evidence.stored_before(cutoff):
        if path.name not in cited:
            yield Leftover(Kind.EVIDENCE, path.name, path.stat().st_size, partial(evidence.discard, path, cutoff))


def _campaign_records() -> Iterator[Iterator[bytes]]:
    for directory in list(Campaign.objects.values_list("directory", flat=True)):
        for path in (path for pattern in RECORDS for path in Path(directory).glob(pattern)):
            # What cannot be read is a copy of what the rows cite, or none of ours.
            with contextlib.suppress(OSError), safe_paths.file(str(path)) as file:
                yield iter(partial(file.read, 2**18), b"")
