"""Read a job's files from where its feed says, and move on exactly once.

What was read is stored in the transaction that moves the file's offset, and only if the feed is still as it was
loaded. So nothing is lost or repeated, whichever processes read at the same time and wherever one dies.
"""

import base64
import contextlib
import errno
from collections.abc import Iterator
from pathlib import PurePosixPath

from django.db import transaction

from apps.agents.lifecycle import state
from apps.experiments.models import Feed
from apps.ledger import events
from apps.runners.transport import connect
from apps.schemas import storable

READ_BYTES = 2**21
LASTING_ERRORS = (errno.EACCES, errno.EINVAL, errno.ELOOP, errno.EMLINK, errno.ENOTDIR)


class Overtaken(Exception):
    """Another process has written to the feed since it was loaded."""


@contextlib.contextmanager
def saving(feed: Feed, *fields: str) -> Iterator[None]:
    """Save the feed's offsets, notes and `fields` with the block's writes. The Project is locked first, as always."""
    with transaction.atomic():
        state.lock_project(feed.resource.project_id)
        if not Feed.objects.filter(pk=feed.pk, version=feed.version).update(version=feed.version + 1):
            raise Overtaken
        yield
        feed.notes = {reason: storable(note) for reason, note in feed.notes.items()}
        feed.save(update_fields=["offsets", "notes", *fields])
    feed.version += 1


def save(feed: Feed, *fields: str) -> None:
    with saving(feed, *fields):
        pass


def read(feed: Feed, path: str, offset: int) -> bytes | None:
    """The next bytes of a file, or None if it has been given up because it cannot be read."""
    try:
        return base64.b64decode(connect(feed.resource.task.runner).read_range(path, offset, READ_BYTES))
    except FileNotFoundError:
        return b""
    except OSError as error:
        if error.errno not in LASTING_ERRORS:
            raise
        give_up(feed, path, str(error.strerror))
        return None


def give_up(feed: Feed, path: str, why: str) -> None:
    feed.offsets[path] = None
    feed.notes["unreadable"] = f"The rest of {PurePosixPath(path).name} is left out: {why}."
    save(feed)


def announce(feed: Feed) -> None:
    for experiment_id in feed.resource.experiments.values_list("id", flat=True):
        events.announce_to_own_page(feed.resource.project_id, experiment_id, "execution.output")
