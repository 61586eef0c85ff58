"""The small detached process that runs one Execution, and writes its records."""

from __future__ import annotations

import fcntl
import os

from .files import read_json, write_json
from .run import Run


def main(data_dir: str, blob_dir: str, folder: str) -> None:
    """Returns once the Execution is claimed, whether by this call or an earlier one. The work goes on in a child."""
    alive = os.open(f"{folder}/alive", os.O_RDWR | os.O_CREAT)
    fcntl.flock(alive, fcntl.LOCK_SH)
    try:
        claim = os.open(f"{folder}/claimed", os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_SYNC)
    except FileExistsError:
        return
    os.fsync(claim)
    if os.fork():
        return
    os.write(claim, b"%d\n" % os.getpid())
    os.dup2(os.open(f"{folder}/runner.log", os.O_WRONLY | os.O_CREAT), 2)
    order = read_json(f"{folder}/block.json")
    run: Run
    if "steps" in order:  # each is imported only when needed, since a zipapp is compiled at every start
        from .block import BlockRun

        run = BlockRun(order, data_dir, blob_dir, folder)
    else:
        from .job import JobRun

        run = JobRun(order, data_dir, folder)
    write_json(f"{folder}/exit.json", run.to_its_end())
