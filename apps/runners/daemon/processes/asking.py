"""Run a short command, for what it prints."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
from typing import IO

from ..wire import Answer

MAX_BYTES = 2**25  # of each stream


def ask(argv: list[str], env: dict[str, str], cwd: str, seconds: float) -> Answer:
    """Raises OSError if it cannot start, takes too long or prints too much. Its process group ends with it."""
    name = os.path.basename(argv[0])
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        child = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
        try:
            code = child.wait(seconds)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{name} did not answer within {seconds:.0f} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        return Answer(exit_code=code, stdout=_text(out, name), stderr=_text(err, name))


def _text(file: IO[bytes], name: str) -> str:
    if os.fstat(file.fileno()).st_size > MAX_BYTES:
        raise OSError(f"{name} printed more than {MAX_BYTES // 2**20} MiB")
    file.seek(0)
    return file.read().decode(errors="replace")
