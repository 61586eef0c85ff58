"""Start this package's modules in processes of their own."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import weakref
from subprocess import PIPE, STDOUT, Popen
from typing import Iterable, Sequence

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_PASSED_ON = ("PATH", "HOME", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")


def program(module: str, *arguments: str) -> list[str]:
    """The command that runs `main` of one of this package's modules, in a bare interpreter."""
    code = f"import sys; sys.path.append(sys.argv[1]); from {os.path.basename(_PACKAGE)}.{module} import main"
    bare = [sys.executable, "-I", "-S", "-X", "utf8"]
    return [*bare, "-c", f"{code}; main(*sys.argv[2:])", os.path.dirname(_PACKAGE), *arguments]


def variables(names: Iterable[str] = _PASSED_ON) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def start(argv: list[str], *, stderr: int, keep: Sequence[int] = ()) -> Popen[bytes]:
    """Start a `program` in a session of its own, with a minimal environment. It inherits the descriptors in `keep`."""
    env = variables()
    return Popen(argv, cwd="/", env=env, stdin=PIPE, stdout=PIPE, stderr=stderr, pass_fds=keep, start_new_session=True)


class Launcher:
    """The client of launch.py. That stays for a while, so only the first of several Executions waits for it."""

    def __init__(self, data_dir: str, blob_dir: str) -> None:
        self._argv = program("launch", data_dir, blob_dir)
        self._process: Popen[bytes] | None = None
        self._lock = threading.Lock()

    def launch(self, folder: str, inherit: Iterable[str]) -> None:
        line = json.dumps([folder, variables(inherit)]).encode() + b"\n"
        with self._lock:
            answer = self._ask(line) or self._ask(line)  # it may have left just now, for being idle
        if answer != b"0":
            cause = os.strerror(int(answer)) if answer.isdigit() else answer.decode(errors="replace")[-500:]
            raise OSError(f"the Runner could not start it: {cause}")

    def _ask(self, line: bytes) -> bytes:
        if self._process is None:
            self._process = start(self._argv, stderr=STDOUT)
            self._end = weakref.finalize(self, _end, self._process)
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), line)
        answer = self._process.stdout.readline().strip()
        if not answer.isdigit():
            answer += self._process.stdout.read()
            self._process = None
            self._end()
        return answer


def _end(launcher: Popen[bytes]) -> None:
    with launcher:
        launcher.kill()
