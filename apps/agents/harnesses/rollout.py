"""Find a user message in a Codex thread's transcript. Reads are bounded, and any irregularity means no match."""

import contextlib
import hashlib
import json
import os
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from apps.agents.harnesses.interface import Heard, text_of
from apps.runners.daemon.filesystem import safe_paths

MAX_ENTRIES = 4096
HEAD_BYTES = 64 * 1024
TAIL_BYTES = 8 * 2**20
SOURCES = ("exec", "vscode")  # `codex exec`, and what the app server calls its clients


def length(sessions: Path, thread: str) -> int:
    with contextlib.suppress(OSError, LookupError):
        return _locate(sessions, thread).lstat().st_size
    return 0


def find(sessions: Path, thread: str, directory: str, text: str, after: int) -> Heard | None:
    """The user message that is this whole text, written at or past the offset `after`."""
    with contextlib.suppress(OSError, LookupError, ValueError, TypeError, AttributeError, RecursionError):
        path = _locate(sessions, thread)
        with safe_paths.file(str(path)) as file:
            status, head = os.fstat(file.fileno()), json.loads(file.readline(HEAD_BYTES))
            meta = head["payload"]
            same = (head["type"], meta["id"], meta["cwd"]) == ("session_meta", thread, directory)
            if not same or meta["source"] not in SOURCES or status.st_nlink > 1:
                return None
            offset = file.seek(max(after, status.st_size - TAIL_BYTES))
            for line in file.read(TAIL_BYTES).split(b"\n")[:-1]:  # the last is cut off, or empty
                if time := _time_of_user_message(line, text):
                    place = {"file": str(path.relative_to(sessions)), "offset": offset, "native_time": time}
                    place["sha256"] = hashlib.sha256(line).hexdigest()
                    return Heard("native_session_history", thread, text, place)
                offset += len(line) + 1
    return None


def _time_of_user_message(line: bytes, text: str) -> str | None:
    if b'"user"' not in line:  # so that reasoning is not even parsed
        return None
    with contextlib.suppress(ValueError, LookupError):
        record = json.loads(line)
        item = record["payload"]
        if (record["type"], item["type"], item["role"]) == ("response_item", "message", "user"):
            return str(record["timestamp"]) if text_of(item["content"]) == text else None
    return None


def _locate(sessions: Path, thread: str) -> Path:
    """The thread's transcript. Folders are by day, and a version 7 UUID holds its time, so only three are listed."""
    found, seen = [], 0
    for folder in _days(sessions, thread):
        with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
            for entry in entries:
                seen += 1
                if seen > MAX_ENTRIES:
                    raise LookupError("too many entries")
                if entry.name.startswith("rollout-") and entry.name.endswith(f"-{thread}.jsonl"):
                    found.append(Path(entry.path))
    if len(found) != 1:
        raise LookupError("none, or more than one")
    return found[0]


def _days(sessions: Path, thread: str) -> list[Path]:
    try:
        born = datetime.fromtimestamp((uuid.UUID(thread).int >> 80) / 1000, UTC)
    except (ValueError, OverflowError) as error:
        raise LookupError("not a thread's id") from error
    return [sessions / f"{born + timedelta(days=shift):%Y/%m/%d}" for shift in (-1, 0, 1)]
