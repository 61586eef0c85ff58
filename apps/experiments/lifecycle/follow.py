"""Follow the files of running jobs through their Runners. One pass serves all due jobs of an account."""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from django.db import InterfaceError, OperationalError
from django.db.models import QuerySet
from django.utils import timezone

from apps.errors import Refusal
from apps.experiments.curves import conditions, reader, tensorboard
from apps.experiments.lifecycle import handles
from apps.experiments.models import Account, Feed, Resource
from apps.experiments.rules.outcome import ENDED, Status
from apps.ledger import leases, queue
from apps.projects.storage import locations
from apps.runners import transport
from apps.runners.daemon.wire import SYSTEM_METRICS
from apps.runners.machines.health import Unreachable
from apps.schemas import storable

MAX_IN_PASS = 500
TURN_SECONDS = 1  # that one running job may take of a pass, so that a flood of points delays no other
SEARCH_PAUSE = timedelta(seconds=5)  # between searches of a directory for TensorBoard's files
RETRY_PAUSE = timedelta(seconds=10)
LATE_WRITES = timedelta(seconds=60)  # for which a shared file system may still show less than an ended job wrote

logger = logging.getLogger(__name__)


def scan() -> None:
    for account_id in _due().order_by().values_list("resource__account", flat=True).distinct():
        queue.enqueue("experiments.follow", str(account_id))


def follow(account_id: int) -> None:
    with leases.hold_duty(f"follow {account_id}") as lease:
        due = _due().filter(resource__account=account_id).order_by("due_at")
        if not (lease and (feeds := list(_loaded(due)[:MAX_IN_PASS]))):
            return
        try:
            _follow(feeds)
        except (Refusal, OSError):  # the machine's card or the account's poll says why
            gone = transport.is_gone(Account.objects.get(pk=account_id).name)
            _rows(feeds).update(due_at=None if gone else timezone.now() + RETRY_PAUSE)


def start(resource: Resource) -> None:
    """Begin to follow a job that is running, or go on with one that was requeued."""
    Feed.objects.filter(pk=resource.pk).update(due_at=timezone.now())


def finish(resource: Resource) -> None:
    """Read the rest of what a job wrote, before its result is recorded. What fails here is left to a later pass."""
    feeds = _loaded(Feed.objects.filter(pk=resource.pk))
    while feed := feeds.first():
        is_complete = False
        try:
            Pass([feed]).read(feed, has_ended=True)
            is_complete = handles.platform_of(resource).sandboxed  # its files are on the Runner's own disk
        except reader.Overtaken:
            continue
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:  # a result is not held back for its curves
            logger.warning("The files of %s could not be read: %r", resource.id, error)
        _rows([feed]).update(due_at=None if is_complete else timezone.now() + LATE_WRITES)
        return


class Pass:
    """One look at the files of some jobs of an account. It costs one call to the Runner, and one for each read."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        resources = [feed.resource for feed in feeds]
        self.platform, self.runner = handles.platform_of(resources[0]), transport.connect(resources[0].task.runner)
        folders = self.platform.curve_folders(list(map(handles.handle_of, resources)))
        self.folders = {feed.pk: folder for feed, folder in zip(feeds, folders, strict=True)}
        claimed = [path for feed in feeds for path, prefix in feed.event_files.items() if prefix is not None]
        self.sizes = self.runner.file_sizes([*folders, *claimed])
        self.in_folder: dict[str, dict[str, int]] = defaultdict(dict)
        for path, size in self.sizes.items():
            self.in_folder[path.rpartition("/")[0]][path] = size
        self.searches: dict[str, list[str]] = {}  # by Task

    def read(self, feed: Feed, *, has_ended: bool) -> None:
        own_files, deadline = self.in_folder[self.folders[feed.pk]], time.monotonic() + TURN_SECONDS
        if own_files and (has_ended or not feed.searched_at or feed.searched_at + SEARCH_PAUSE <= timezone.now()):
            self._search(feed, own_files)
            if not has_ended:
                conditions.check_silence(feed.resource, lambda: self._idle_seconds(feed, own_files))
        for path, prefix in reader.sources(feed, own_files).items():
            with contextlib.suppress(FileNotFoundError):  # the job has just deleted it
                while path in self.sizes and reader.read_more(
                    feed, path, prefix, self.sizes[path], has_ended=has_ended
                ):
                    if not has_ended and time.monotonic() > deadline:
                        break

    def _idle_seconds(self, feed: Feed, own_files: dict[str, int]) -> float | None:
        """Since the job last wrote output or a point, or else since it marked its start."""
        files = [path for path in {*own_files, *reader.sources(feed, {})} if not path.endswith(f"/{SYSTEM_METRICS}")]
        return self.runner.idle_seconds([*files, *self.platform.log_files(handles.handle_of(feed.resource))])

    def _search(self, feed: Feed, own_files: dict[str, int]) -> None:
        task = feed.resource.task
        if task.id not in self.searches:
            found = self.runner.event_files(locations.mirror(task.session, task.runner, task.directory))
            self.searches[task.id] = [path for path in found if path == storable(path)]
        if tensorboard.claim(feed, self.searches[task.id], own_files):
            with reader.saving(feed):
                pass
            self.sizes |= self.runner.file_sizes(list(feed.event_files.keys() - self.sizes.keys()))
        _rows([feed]).update(searched_at=timezone.now())


def _follow(feeds: list[Feed]) -> None:
    began, look = timezone.now(), Pass(feeds)
    upcoming = began + timedelta(seconds=look.platform.follow_seconds or 0)
    next_reads = defaultdict(list)
    for feed in feeds:
        resource = feed.resource
        is_idle = resource.status in (*ENDED, Status.QUEUED) or resource.due_at is None  # or else lost for good
        try:
            look.read(feed, has_ended=is_idle)
            next_reads[None if is_idle else upcoming].append(feed)
        except reader.Overtaken:
            continue
        except (OperationalError, InterfaceError, Unreachable):
            raise
        except Exception as error:  # one bad job must not jam the rest
            logger.warning("The files of %s could not be read: %r", resource.id, error)
            next_reads[None if is_idle else began + RETRY_PAUSE].append(feed)
    for due_at, alike in next_reads.items():
        _rows(alike).filter(due_at__lte=began).update(due_at=due_at)  # unless it has started or finished meanwhile


def _due() -> QuerySet[Feed]:
    return Feed.objects.filter(due_at__lte=timezone.now())


def _loaded(feeds: QuerySet[Feed]) -> QuerySet[Feed]:
    related = feeds.select_related("resource__account", "resource__task__session")
    return related.defer("resource__args", "resource__task__prompt")


def _rows(feeds: Sequence[Feed]) -> QuerySet[Feed]:
    return Feed.objects.filter(pk__in=[feed.pk for feed in feeds])
