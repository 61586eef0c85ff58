"""Follow the files of running jobs through their Runners. One pass serves all due jobs of an account."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from django.db import InterfaceError, OperationalError
from django.db.models import QuerySet
from django.utils import timezone

from apps import memo
from apps.errors import Refusal
from apps.experiments.curves import conditions, reader, tensorboard
from apps.experiments.lifecycle import feeds, handles
from apps.experiments.logs import copying
from apps.experiments.models import Account, Feed, Resource
from apps.experiments.rules.outcome import ENDED, Status
from apps.ledger import leases, queue
from apps.runners import transport
from apps.runners.daemon.wire import SYSTEM_METRICS
from apps.runners.machines.health import Unreachable
from apps.schemas import storable

MAX_IN_PASS = 500
MAX_LOG_FILES = 1000  # of one array
TURN_SECONDS = 1  # that one job may take of a pass, so that a flood of points or lines delays no other
SEARCH_PAUSE = timedelta(seconds=5)  # between searches of a directory for TensorBoard's files
RETRY_PAUSE = timedelta(seconds=10)
GIVE_UP_AFTER = timedelta(hours=1)  # from a job's end, if its files cannot be read on a machine that answers
LATE_WRITES = timedelta(seconds=60)  # for which a shared file system may still show less than an ended job wrote

logger = logging.getLogger(__name__)


def scan() -> None:
    for account_id in _due().order_by().values_list("resource__account", flat=True).distinct():
        queue.enqueue("experiments.follow", str(account_id))


def follow(account_id: int) -> None:
    rows = _due().filter(resource__account=account_id).order_by("due_at")
    if not rows.exists():  # which spares the writes of a lease
        return
    with leases.hold_duty(f"follow {account_id}") as lease:
        if not (lease and (due := list(_loaded(rows)[:MAX_IN_PASS]))):
            return
        try:
            with memo.one_pass():
                _follow(due)
        except (Refusal, OSError):  # the machine's card or the account's poll says why
            gone = transport.is_gone(Account.objects.get(pk=account_id).name)
            _rows(due).update(due_at=None if gone else timezone.now() + RETRY_PAUSE)


def start(resource: Resource) -> None:
    """Begin to follow a job that is running, or go on with one that was requeued."""
    Feed.objects.filter(pk=resource.pk).update(due_at=timezone.now())


def finish(resource: Resource) -> bool:
    """Read the rest of what a job wrote, before its result is recorded. False if its points need another turn.

    What fails here is left to a later pass, and so is a log that would take long to copy.
    """
    rows = _loaded(Feed.objects.filter(pk=resource.pk))
    while feed := rows.first():
        pause: timedelta | None = RETRY_PAUSE
        try:
            look = Pass([feed])
            if not look.read_points(feed, has_ended=True):
                return False
            is_own_disk = look.platform.sandboxed
            pause = (None if is_own_disk else LATE_WRITES) if look.copy_log(feed, has_ended=True) else timedelta()
        except feeds.Overtaken:
            continue
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:  # a result is not held back for its curves
            logger.warning("The files of %s could not be read: %r", resource.id, error)
        _rows([feed]).update(due_at=None if pause is None else timezone.now() + pause)
        break
    return True


class Pass:
    """One look at the files of some jobs of an account. It costs one call to the Runner, and one for each read."""

    def __init__(self, due: Sequence[Feed]) -> None:
        resources = [feed.resource for feed in due]
        self.platform, self.runner = handles.platform_of(resources[0]), transport.connect(resources[0].task.runner)
        folders = self.platform.curve_folders(list(map(handles.handle_of, resources)))
        self.folders = {feed.pk: folder for feed, folder in zip(due, folders, strict=True)}
        self.sizes = self.runner.file_sizes([*folders, *(path for feed in due for path in _known_files(feed))])
        self.in_folder: dict[str, dict[str, int]] = defaultdict(dict)
        for path, size in self.sizes.items():
            self.in_folder[path.rpartition("/")[0]][path] = size
        self.searches: dict[tuple[str, str], list[str]] = {}  # by Task and folder

    def read_points(self, feed: Feed, *, has_ended: bool) -> bool:
        """True if it has read all that there are."""
        own_files = self.in_folder[self.folders[feed.pk]]
        if has_ended or not feed.searched_at or feed.searched_at + SEARCH_PAUSE <= timezone.now():
            self._search(feed, own_files)
            if not has_ended:
                conditions.check_silence(feed.resource, lambda: self._idle_seconds(feed, own_files))
        deadline, sources = time.monotonic() + TURN_SECONDS, reader.sources(feed, own_files)
        room = reader.MAX_BYTES - sum(feed.offsets.get(path) or 0 for path in sources)
        for path in filter(self.sizes.__contains__, sources):
            has_more = feed.offsets.get(path, 0) not in (None, self.sizes[path])
            if has_more and (room <= 0 or "points" in feed.notes):
                feed.notes.setdefault(
                    "points", f"Only {reader.MAX_BYTES // 2**30} GiB of its files of points are read."
                )
                feeds.save(feed)
                return True
            while has_more:
                before = feed.offsets.get(path, 0)
                has_more = reader.read_more(feed, path, sources[path], self.sizes[path], has_ended=has_ended)
                if feed.offsets.get(path, 0) != before and time.monotonic() > deadline:
                    return False
        return True

    def copy_log(self, feed: Feed, *, has_ended: bool) -> bool:
        """A log is closed as soon as its job has ended, since the next job may write to a file of the same name."""
        deadline = time.monotonic() + TURN_SECONDS
        for path in filter(self.sizes.__contains__, feed.log_files):
            while _is_open(feed) and copying.copy_more(feed, path, self.sizes[path], has_ended=has_ended):
                if time.monotonic() > deadline:
                    return False
        if has_ended and _is_open(feed):
            copying.close(feed)
        return True

    def _idle_seconds(self, feed: Feed, own_files: dict[str, int]) -> float | None:
        """Since the job last wrote output or a point, or else since it marked its start."""
        files = [path for path in {*own_files, *_known_files(feed)} if not path.endswith(f"/{SYSTEM_METRICS}")]
        return self.runner.idle_seconds([*files, *self.platform.activity_files(handles.handle_of(feed.resource))])

    def _search(self, feed: Feed, own_files: dict[str, int]) -> None:
        """Look for new event files, and for log files: those of an array appear as its elements begin."""
        where, log_files = (feed.resource.task_id, feed.resource.folder), feed.log_files
        if own_files and where not in self.searches:
            found = self.runner.event_files(handles.working_folder(feed.resource))
            self.searches[where] = [path for path in found if path == storable(path)]
        if feed.resource.elements or not log_files:
            named = self.platform.log_files(handles.handle_of(feed.resource))
            feed.log_files = list(dict.fromkeys([*log_files, *map(storable, named)]))[:MAX_LOG_FILES]
        if tensorboard.claim(feed, self.searches.get(where, []), own_files) or feed.log_files != log_files:
            feeds.save(feed, "event_files", "log_files")
            self.sizes |= self.runner.file_sizes([path for path in _known_files(feed) if path not in self.sizes])
        if feed.log_files:  # else its wrapper has not begun, and the next pass looks again
            _rows([feed]).update(searched_at=timezone.now())


def _follow(due: list[Feed]) -> None:
    began, look = timezone.now(), Pass(due)
    upcoming = began + timedelta(seconds=look.platform.follow_seconds or 0)
    next_reads = defaultdict(list)
    for feed in due:
        resource = feed.resource
        has_ended = resource.status in ENDED or resource.due_at is None  # without a next poll, it is lost for good
        try:
            has_all = [look.read_points(feed, has_ended=has_ended), look.copy_log(feed, has_ended=has_ended)]
            is_done = all(has_all) and (has_ended or resource.status == Status.QUEUED)
            next_reads[None if is_done else upcoming].append(feed)
        except feeds.Overtaken:
            continue
        except (OperationalError, InterfaceError, Unreachable):
            raise
        except Exception as error:  # one bad job must not jam the rest
            logger.warning("The files of %s could not be read: %r", resource.id, error)
            is_hopeless = resource.ended_at and resource.ended_at + GIVE_UP_AFTER < began
            next_reads[None if is_hopeless else began + RETRY_PAUSE].append(feed)
    for due_at, alike in next_reads.items():
        _rows(alike).filter(due_at__lte=began).update(due_at=due_at)  # unless it has started or finished meanwhile


def _known_files(feed: Feed) -> list[str]:
    return [*reader.sources(feed, {}), *feed.log_files]


def _is_open(feed: Feed) -> bool:
    return feed.log_state == Feed.LogState.OPEN


def _due() -> QuerySet[Feed]:
    return Feed.objects.filter(due_at__lte=timezone.now())


def _loaded(rows: QuerySet[Feed]) -> QuerySet[Feed]:
    related = rows.select_related("resource__account", "resource__task__session")
    return related.defer("resource__args", "resource__task__prompt")


def _rows(some: Sequence[Feed]) -> QuerySet[Feed]:
    return Feed.objects.filter(pk__in=[feed.pk for feed in some])
