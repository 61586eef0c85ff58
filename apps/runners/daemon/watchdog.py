"""Run an interactive program that must not outlive its caller, nor run beside another of the same lock.

The caller keeps the other end of the lifeline. When that closes, because the caller is done or dead, the program
and all that it started are killed, and only then is the lock given up. Holding the lock proves the last one dead.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import subprocess
import sys

from .filesystem.files import short_tmp
from .processes.process import Command, Parent, die_with_parent, end_descendants
from .sandboxing.sandbox import Sandboxed


def main(lifeline: str, data_dir: str, lock: str, tmp: str) -> None:
    """Run the Job that is the lifeline's one line. The program gets this process's own three streams."""
    with open(int(lifeline), "rb") as line, open(lock, "w") as held, contextlib.ExitStack() as stack:
        job, parent = json.loads(line.readline()), Parent()
        fcntl.flock(held, fcntl.LOCK_EX)
        command = Command(job["argv"], job["cwd"], job["env"])
        try:
            if job["sandbox"]:
                sandbox = Sandboxed(job["sandbox"], data_dir, [job["cwd"], *job["writes"]])
                command = stack.enter_context(sandbox.around(command, tmp=tmp))
            else:
                command.env.setdefault("TMPDIR", stack.enter_context(short_tmp()))
            child = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=command.env,
                pass_fds=command.descriptors,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            sys.exit(f"cannot start {job['argv'][0]}: {error}")
        os.close(0)
        while child.poll() is None and not parent.wait_for(line.fileno()):
            pass
        child.kill()
        code = child.wait()
        end_descendants()
    sys.exit(code if code >= 0 else 128 - code)
