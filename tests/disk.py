"""A real small disk: a tmpfs in a mount namespace of its own, so nothing is added to this machine."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from tests.programs import need


class Disk:
    """`path` reaches it from this process. A command that starts with `enter` finds it at `mount_point`."""

    def __init__(self, mount_point, holder):
        self.mount_point, self.path = mount_point, Path(f"/proc/{holder}/root{mount_point}")
        as_root = ["--user", "--preserve-credentials"] if os.geteuid() else []
        self.enter = [need("nsenter"), f"--target={holder}", "--mount", *as_root]

    def fill(self):
        with (self.path / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as refused:  # noqa: PT011, PT012
            while True:
                filler.write(bytes(2**20))
        assert refused.value.errno == errno.ENOSPC

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(tmp_path):
    (mount_point := tmp_path / "disk").mkdir()
    as_root = ["--map-root-user"] if os.geteuid() else []
    script = 'mount -t tmpfs -o size=24m none "$0" && echo mounted && exec cat'
    argv = [need("unshare"), "--mount", *as_root, "sh", "-c", script, mount_point]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this account may not mount a tmpfs")
        yield Disk(mount_point, holder.pid)
