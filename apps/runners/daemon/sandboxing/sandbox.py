"""Run a command under bubblewrap, with its own processes and /tmp, the GPUs, and the files that mounts.py lays out."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
import time
from typing import Iterator, Sequence

from ..filesystem import safe_paths
from ..filesystem.paths import lies_in
from ..processes.process import Command, Ran
from ..wire import Sandbox, bubblewrap_prefix
from . import missing_paths, system
from .mounts import GAP, LINK, READABLE, WRITABLE, Layout, Mount

WRAPPERS = 2  # bwrap, and the copy of it that is process 1 in the sandbox
NOT_INSTALLED = "bubblewrap (bwrap) is not installed"
TOO_OLD = "bubblewrap (bwrap) is too old: it needs --bind-fd, from version 0.10"
RETRY_SECONDS = 5
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL")
_working: set[str] = set()


def problem(data_dir: str) -> str:
    """Why there is no sandbox here, or nothing. Some systems ship bwrap and forbid it, so only a launch tells."""
    failure = NOT_INSTALLED
    for program in _candidates(data_dir):
        if program in _working or not (failure := _trial(program, time.monotonic() // RETRY_SECONDS)):
            _working.add(program)
            return ""
    return failure


class Sandboxed:
    """The sandbox that all steps of a block share."""

    def __init__(self, sandbox: Sandbox, data_dir: str, writes: Sequence[str] = ()) -> None:
        self._sandbox, self._layout = sandbox, Layout(sandbox, data_dir, writes)
        self._argv = [_program(data_dir), *_ISOLATION, *(["--unshare-net"] if sandbox.get("offline") else [])]
        self._descriptors: list[int] = []  # open until `close`, or the end of this process
        self._mounts = [word for mount in self._layout.mounts for word in self._options_for(mount)]
        # bwrap reads the whole mount table for each mount, so those that add the most to it come last.
        self._last = [*_devices(), "--ro-bind-try", "/sys", "/sys"]
        for path in ["/", *(path for kind, path in self._layout.mounts if kind == GAP and os.path.isdir(path))]:
            self._last += ["--remount-ro", path]  # or what is written there would vanish

    @contextlib.contextmanager
    def around(
        self, command: Command, *, tmp: str, reads: Sequence[str] = (), staged: Sequence[str] = (), status: bool = False
    ) -> Iterator[Command]:
        """Wrap a command in bwrap. `reads` and the writable `staged` are folders that the Runner itself made."""
        with contextlib.ExitStack() as held:
            options = ["--bind", tmp, "/tmp", *self._mounts]
            options += [word for path in reads for word in ("--ro-bind", path, path)]
            options += [word for path in staged for word in ("--bind", path, path)]
            options += [*self._last, "--chdir", command.cwd]
            # The environment is the command's and not bwrap's, where LD_PRELOAD would run code outside the sandbox.
            # It travels in a file, since arguments can be read by every user of the machine.
            for name, value in {"TMPDIR": "/tmp", **command.env}.items():
                options += ["--setenv", name, value]
            pipe = os.pipe() if status else ()
            for end in pipe:
                held.callback(os.close, end)
            if pipe:
                options += ["--json-status-fd", str(pipe[1])]
            file = held.enter_context(tempfile.TemporaryFile(buffering=0, dir=os.path.dirname(tmp)))
            file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
            file.seek(0)
            argv = [*self._argv, "--args", str(file.fileno()), "--", *command.argv]
            yield Command(argv, command.cwd, {}, (file.fileno(), *self._descriptors, *pipe[1:]), WRAPPERS, *pipe[:1])

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def explain(self, ran: Ran, log: bytes, cwd: str, staged: Sequence[str] = ()) -> bytes:
        """A line for the log of a command that failed for want of a path."""

        def kind_of(path: str) -> str:
            return WRITABLE if lies_in(path, staged) else self._layout.kind_of(path)

        advice, confirm = self._sandbox.get("advice", ""), self._sandbox.get("may_confirm", False)
        return missing_paths.explain(log, cwd, kind_of, advice, confirm=confirm) if ran.exit_code else b""

    def _options_for(self, mount: Mount) -> list[str]:
        kind, path = mount
        if kind == LINK:
            return ["--symlink", os.readlink(path), path]
        if kind == GAP:
            return ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
        # By descriptor, since running code could swap a path for a link.
        with contextlib.suppress(FileNotFoundError, PermissionError), safe_paths.anything(path) as opened:
            self._descriptors.append(os.dup(opened))
            return ["--ro-bind-fd" if kind == READABLE else "--bind-fd", str(self._descriptors[-1]), path]
        return []


def read_only(command: Command, data_dir: str, writes: Sequence[str]) -> Command:
    """Wrap a person's own command: it sees their files, but no other process, and can write only in `writes`."""
    binds = [word for path in writes for word in ("--bind", path, path)]
    mounts = ["--ro-bind", "/", "/", *_devices(), *binds, "--chdir", command.cwd]
    return command._replace(argv=[_program(data_dir), *_ISOLATION, *mounts, "--", *command.argv], wrappers=WRAPPERS)


def _devices() -> list[str]:
    shown = [word for device in system.devices() for word in ("--dev-bind", device, device)]
    return ["--proc", "/proc", "--dev", "/dev", *shown]


def _candidates(data_dir: str) -> list[str]:
    """The paths of bwrap: the system's, and the one that we install where that is missing."""
    return [path for path in map(shutil.which, ("bwrap", f"{bubblewrap_prefix(data_dir)}/bin/bwrap")) if path]


def _program(data_dir: str) -> str:
    candidates = _candidates(data_dir)
    if len(candidates) != 1 and (failure := problem(data_dir)):
        raise OSError(failure)
    return next((program for program in candidates if program in _working), candidates[0])


@functools.lru_cache(maxsize=8)
def _trial(program: str, period: float) -> str:
    """Try to launch bwrap, and say why it failed. The result is cached for one `period`, so a fix needs no restart."""
    try:
        with safe_paths.folder("/") as root:
            mounts = ["--ro-bind-fd", str(root), "/", *_devices()]
            argv = [program, *_ISOLATION, *mounts, "/bin/sh", "-c", ":"]
            trial = subprocess.run(argv, pass_fds=[root], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bwrap cannot start: {error}"
    if "Unknown option --ro-bind-fd" in trial.stderr:
        return TOO_OLD
    return f"bwrap cannot start: {trial.stderr.strip()[:300]}" if trial.returncode else ""
