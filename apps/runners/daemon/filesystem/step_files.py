"""Take the files that a step left. The step made them, so each may be a link to a secret, or a pipe that never ends."""

from __future__ import annotations

import mmap
import os
import re
import stat
from typing import BinaryIO

from ..execution.results import RESULT_LIMIT

RAW_TIMINGS_LIMIT = 2**31
_RAW_TIMINGS = re.compile(rb'"data": \[[-+.,eE\d\s]*\]')


def take_result(path: str, *, raw_timings: bool = False) -> tuple[bytes | None, str]:
    """The result, or else why it cannot be kept. With `raw_timings`, pytest-benchmark's lists of them are emptied."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            return None, "its result is not a regular file"
        with open(path, "rb") as file:
            condense = raw_timings and 0 < status.st_size <= RAW_TIMINGS_LIMIT
            content = _without_raw_timings(file) if condense else file.read(RESULT_LIMIT + 1)
    except FileNotFoundError:
        return None, ""
    except OSError as error:
        return None, f"its result cannot be read ({error.strerror})"
    return (content, "") if len(content) <= RESULT_LIMIT else (None, "its result is larger than 1 MiB")


def problem_with_outputs(folder: str) -> str:
    """Why the outputs are refused, or nothing. The scorer sees the answers, so a link could pass those off."""
    pending = [folder]
    while pending:
        path = pending.pop()
        try:
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode):
                pending += [f"{path}/{name}" for name in os.listdir(path)]
            elif not stat.S_ISREG(mode):
                return f"its outputs hold a link or a special file, {os.path.basename(path)[:100]}"
        except OSError as error:
            return f"its outputs cannot be read ({error.strerror})"
    return ""


def _without_raw_timings(file: BinaryIO) -> bytes:
    """Read the file without its lists of timings. A list can have 100,000, so the file is never held whole."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        kept, start = b"", 0
        while len(kept) <= RESULT_LIMIT and (found := _RAW_TIMINGS.search(text, start)):
            kept += text[start : min(found.start(), start + RESULT_LIMIT)] + b'"data": []'
            start = found.end()
        return kept + text[start : start + RESULT_LIMIT + 1]
