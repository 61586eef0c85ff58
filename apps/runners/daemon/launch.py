"""The launcher: a bare interpreter that forks the small detached process of each Execution that it is told of."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import select
import sys

from .execution.block import BlockRun
from .execution.job import JobRun
from .filesystem import disk_reserve
from .filesystem.files import read_json, write_json

IDLE_SECONDS = 60


def main(data_dir: str, blob_dir: str) -> None:
    """Start an Execution for each input line. Answers with an errno, or 0 once it is claimed, now or earlier."""
    while select.select([sys.stdin], [], [], IDLE_SECONDS)[0] and (line := sys.stdin.readline()):
        child = os.fork()
        if not child:
            os._exit(_in_child(data_dir, blob_dir, *json.loads(line)))
        status = os.waitpid(child, 0)[1]
        print(os.WEXITSTATUS(status) if os.WIFEXITED(status) else errno.EINTR, flush=True)


def _in_child(data_dir: str, blob_dir: str, folder: str, inherited: dict[str, str]) -> int:
    try:
        os.setsid()
        for stream in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        os.environ.update(inherited)
        if _claim_and_detach(folder):
            order = read_json(f"{folder}/block.json")
            run = BlockRun(order, data_dir, blob_dir, folder) if "steps" in order else JobRun(order, data_dir, folder)
            ending = run.execute()
            disk_reserve.release(folder)
            disk_reserve.retry_if_full(folder, lambda: write_json(f"{folder}/exit.json", ending))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return getattr(error, "errno", None) or errno.EIO
    return 0


def _claim_and_detach(folder: str) -> bool:
    """Claim the Execution by creating a file, and fork. True only in the one process that is to do the work."""
    alive = os.open(f"{folder}/alive", os.O_RDWR | os.O_CREAT)
    fcntl.flock(alive, fcntl.LOCK_SH)
    try:
        claim = os.open(f"{folder}/claimed", os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_SYNC)
    except FileExistsError:
        return False
    os.fsync(claim)
    if os.fork():
        return False
    disk_reserve.retry_if_full(folder, lambda: os.write(claim, b"%d\n" % os.getpid()))
    os.dup2(os.open(f"{folder}/runner.log", os.O_WRONLY | os.O_CREAT), 2)
    return True
