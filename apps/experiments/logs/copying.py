"""Copy what a job has printed into the server's store: collapsed, masked, and compressed in pieces."""

import gzip
from pathlib import PurePosixPath

from apps.accounts import masking
from apps.experiments.lifecycle import feeds
from apps.experiments.models import Feed
from apps.ledger import evidence
from apps.runners.daemon.processes import redraws
from apps.runners.daemon.wire import MAX_LOG_BYTES
from apps.runners.running import logs
from apps.schemas import storable

MAX_BYTES = MAX_LOG_BYTES + 2**20  # so that the end which a Runner adds to a full log fits
PIECE_CHARACTERS = 2**16  # the least in a piece, while the job runs
INLINE_CHARACTERS = 2000  # a last piece as short as this is not worth a file
FIELDS = ("log_source", "log_lines", "log_bytes", "log_rest", "log_state")


def copy_more(feed: Feed, path: str, size: int, *, has_ended: bool) -> bool:
    """Copy the next part of one of the job's log files. True if there may be more.

    The file of a job that has ended is read whatever its `size`, which a shared file system may have cached.
    """
    offset = feed.offsets.get(path, 0)
    if offset is None or (offset == size and not has_ended):
        return False
    offset = 0 if size < offset else offset  # as when a requeued job begins its log again
    if not (content := feeds.read(feed, path, offset)):
        return False
    is_last = has_ended and len(content) < feeds.READ_BYTES
    lines, rest = redraws.collapse(content, 0 if is_last else feeds.READ_BYTES // 2)
    if len(rest) == len(content):
        return False
    text = storable(masking.for_project(feed.resource.project_id).text(logs.readable(lines)))
    if text and len(feed.log_files) > 1 and path != feed.log_source:
        text, feed.log_source = f"==> {PurePosixPath(path).name} <==\n{text}", path
    if text and not text.endswith("\n"):
        text += "\n"
    feed.offsets[path] = offset + len(content) - len(rest)
    if feed.log_bytes + len((feed.log_rest + text).encode()) > MAX_BYTES:
        text += f"[The log has reached its limit of {MAX_LOG_BYTES // 2**30} GiB. The rest is left out.]\n"
        feed.log_state = Feed.LogState.CLOSED
    elif is_last and path == feed.log_files[-1]:
        feed.log_state = Feed.LogState.CLOSED
    _append(feed, text)
    return len(content) == feeds.READ_BYTES and feed.log_state == Feed.LogState.OPEN


def close(feed: Feed) -> None:
    feed.log_state = Feed.LogState.CLOSED
    _append(feed, "")


def _append(feed: Feed, text: str) -> None:
    feed.log_rest += text
    is_piece = len(feed.log_rest) > (PIECE_CHARACTERS if feed.log_state == Feed.LogState.OPEN else INLINE_CHARACTERS)
    content = feed.log_rest.encode()
    sha256 = evidence.store(gzip.compress(content, compresslevel=4, mtime=0)) if is_piece else None
    with feeds.saving(feed, *FIELDS):
        if sha256:
            end = feed.log_lines + content.count(b"\n")
            feed.pieces.create(start=feed.log_lines, end=end, content_id=sha256)
            feed.log_lines, feed.log_bytes, feed.log_rest = end, feed.log_bytes + len(content), ""
        feeds.announce(feed)
