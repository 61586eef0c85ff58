"""bubblewrap: the machine read-only, our data hidden, a private /tmp, the GPUs, and the network unless cut off."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import shutil
import subprocess
import tempfile
from typing import Iterator, Sequence

from . import beneath
from .process import Command
from .wire import Sandbox

HIDDEN, READABLE, WRITABLE = "hidden", "--ro-bind-fd", "--bind-fd"
WRAPPERS = 2  # bwrap, and the copy of it that is process 1 in the sandbox
DEVICES = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel*", "/dev/infiniband")
# Sockets that would answer the account without a password, and its keys.
SERVICES = ("/run/user", "/run/dbus", "/run/postgresql", "/run/redis", "/run/valkey", "/run/munge", "/run/docker.sock")
CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".pgpass", ".git-credentials", ".pypirc", ".npmrc", ".cache/huggingface/token"),
    *(".aws", ".azure", ".kube", ".docker", ".config/gcloud", ".config/gh", ".inspire"),
    *(".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".local/share/opencode/auth.json"),
)


def credentials() -> list[str]:
    return [os.path.realpath(os.path.expanduser(f"~/{name}")) for name in CREDENTIALS]


@functools.lru_cache(maxsize=None)
def problem() -> str:
    """Why there is no sandbox here, or nothing. Some systems ship bwrap and forbid it, so only a launch tells."""
    if shutil.which("bwrap") is None:
        return "bubblewrap (bwrap) is not installed"
    try:
        with beneath.folder("/usr") as shown:  # an old bwrap lacks this option
            argv = [*_base(), READABLE, str(shown), "/usr", "/bin/sh", "-c", ":"]
            trial = subprocess.run(argv, pass_fds=[shown], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bwrap cannot start: {error}"
    return f"bwrap cannot start: {trial.stderr.strip()[:300]}" if trial.returncode else ""


class Walls:
    """The mounts that all steps of a block share. The innermost rule for a path is the one that holds."""

    def __init__(self, sandbox: Sandbox, data_dir: str, writes: Sequence[str] = ()) -> None:
        keys = credentials()
        rules = dict.fromkeys(map(os.path.realpath, [*sandbox["hide"], data_dir, *SERVICES, *keys]), HIDDEN)
        for path in sandbox["expose"]:
            # A path that has become a link since it was approved could lead anywhere.
            if os.path.realpath(path) == path and not f"{path}/".startswith(tuple(f"{key}/" for key in keys)):
                rules[path] = READABLE
        rules.update(dict.fromkeys(writes, WRITABLE))
        self._argv = _base() + ["--unshare-net"] * sandbox.get("offline", False)
        self._mounts: list[list[str]] = []
        self._last: list[str] = []
        mounted = {"/": READABLE, "/tmp": HIDDEN}
        for path in sorted(filter(os.path.lexists, rules), key=len):
            around = path
            while around not in mounted:
                around = os.path.dirname(around)
            if mounted[around] == rules[path] or path == around:
                continue
            mounted[path] = rules[path]
            if rules[path] != HIDDEN:
                self._mounts.append([rules[path], path, path])
            else:
                if mounted[around] == WRITABLE and os.path.isdir(path):  # or what is written there would vanish
                    self._last += ["--remount-ro", path]
                self._mounts.append(["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path])

    @contextlib.contextmanager
    def around(
        self, command: Command, *, tmp: str, reads: Sequence[str] = (), staged: Sequence[str] = ()
    ) -> Iterator[Command]:
        """`reads` and the writable `staged` are folders of the Runner's own making."""
        with contextlib.ExitStack() as held:
            options, descriptors = ["--bind", tmp, "/tmp"], []
            for option, source, *target in self._mounts:
                if option in (READABLE, WRITABLE):  # by descriptor, since running code could swap a path for a link
                    descriptors.append(held.enter_context(beneath.anything(source)))
                    source = str(descriptors[-1])
                options += [option, source, *target]
            for path in reads:
                options += ["--ro-bind", path, path]
            for path in staged:
                options += ["--bind", path, path]
            options += [*self._last, "--chdir", command.cwd]
            # The environment is the command's and not bwrap's, where LD_PRELOAD would run code outside the walls.
            # It travels in a file, since arguments can be read by every user of the machine.
            for name, value in {"TMPDIR": "/tmp", **command.env}.items():
                options += ["--setenv", name, value]
            file = held.enter_context(tempfile.TemporaryFile(buffering=0, dir=os.path.dirname(tmp)))
            file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
            file.seek(0)
            argv = [*self._argv, "--args", str(file.fileno()), "--", *command.argv]
            yield Command(argv, command.cwd, {}, (file.fileno(), *descriptors), WRAPPERS)


def read_only(command: Command, scratch: str) -> Command:
    """For a person's own command: it sees what they see, but no other process, and can write only its scratch."""
    argv = [*_base(), "--bind", scratch, scratch, "--chdir", command.cwd, "--", *command.argv]
    return command._replace(argv=argv, wrappers=WRAPPERS)


def _base() -> list[str]:
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-pid", "--unshare-ipc", "--die-with-parent"]
    argv += ["--cap-drop", "ALL", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    for pattern in DEVICES:
        for device in glob.glob(pattern):
            argv += ["--dev-bind", device, device]
    return argv
