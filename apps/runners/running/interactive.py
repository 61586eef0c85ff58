"""Start an interactive program on this machine, so that it ends with its caller. See daemon/watchdog.py."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from apps.runners.daemon import programs
from apps.runners.daemon.wire import Job
from apps.runners.machines import local_host
from apps.runners.models import LOCAL
from apps.runners.transport import machine


def spawn(job: Job, *, lock: Path, tmp: Path) -> tuple[subprocess.Popen[bytes], Callable[[], None]]:
    """Start a job under the watchdog. Returns the process, and a function that ends it by closing its lifeline."""
    local_host.require_here("Agents run")
    data_dir = machine(LOCAL)["data_dir"]
    theirs, ours = os.pipe()
    lifeline = os.fdopen(ours, "wb")
    try:
        argv = programs.program("watchdog", str(theirs), data_dir, str(lock), str(tmp))
        process = programs.start(argv, stderr=subprocess.PIPE, keep=[theirs])
    finally:
        os.close(theirs)
    lifeline.write(json.dumps(job).encode() + b"\n")
    lifeline.flush()
    return process, lifeline.close
