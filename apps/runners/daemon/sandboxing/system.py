"""The parts of the operating system that every sandbox shows."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
from typing import Iterator

from ..filesystem.paths import entries, route

FOLDERS = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store")
KERNEL = ("/proc", "/dev", "/sys")
# On some systems these are links that lead out of /etc.
SETTINGS = ("/etc/resolv.conf", "/etc/hosts", "/etc/localtime", "/etc/ssl/certs", "/etc/ssl/ca-bundle.pem")
USER_LOOKUP = ("/var/lib/sss/mc", "/var/lib/sss/pipes/nss", "/run/nscd", "/run/nslcd")
GPU_SERVICES = ("/run/nvidia-persistenced", "/run/nvidia-fabricmanager", "/run/nvidia/driver", "/run/opengl-driver")
GENERATED = ("/var/lib/texmf", "/var/lib/ghostscript")
ACCELERATORS = ("/dev/nvidia*", "/dev/dri*", "/dev/kfd", "/dev/dxg", "/dev/accel*")
DEVICES = (*ACCELERATORS, "/dev/infiniband")
SOURCES = ("/usr/src", "/usr/local/src")  # where container images keep an application, with its settings
CONFIGURATION = ("/etc", "/usr/local/etc")


def shown() -> list[str]:
    named = [*FOLDERS, *SETTINGS, *USER_LOOKUP, *GPU_SERVICES, *GENERATED, *_library_folders()]
    # Such as /scratch or the home, which on many machines are links to the folders that work is given.
    links = [*(entry.path for entry in entries("/") if entry.is_symlink()), *route(os.path.expanduser("~"))[:-1]]
    return [*links, *(step for path in named if os.path.exists(path) for step in route(path))]


def gaps() -> list[str]:
    """The system paths to hide: applications' sources, and the configuration that not every account may read."""
    ours = {os.getegid(), *os.getgroups()}
    return [*filter(entries, SOURCES), *(path for folder in CONFIGURATION for path in _privileged(folder, ours))]


def devices() -> list[str]:
    return [device for pattern in DEVICES for device in glob.glob(pattern)]


def _library_folders() -> Iterator[str]:
    for path in glob.glob("/etc/ld.so.conf.d/*.conf"):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            yield from (line.split()[0] for line in file if line.startswith("/"))


def _privileged(folder: str, groups: set[int]) -> Iterator[str]:
    """The paths below a folder that this account can read, and others cannot."""
    for entry in entries(folder):
        if entry.is_symlink():
            continue
        with contextlib.suppress(OSError):
            status = entry.stat()
            is_folder = stat.S_ISDIR(status.st_mode)
            if status.st_mode & (stat.S_IXOTH if is_folder else stat.S_IROTH):
                yield from _privileged(entry.path, groups) if is_folder else ()
            elif (status.st_uid == os.geteuid() or status.st_gid in groups) and not _is_empty(entry.path, status):
                yield entry.path


def _is_empty(path: str, status: os.stat_result) -> bool:
    return not (entries(path) if stat.S_ISDIR(status.st_mode) else status.st_size)
