"""Find what a sandbox must show for a program to run. No program is run to ask, since it may be a user's own.

An installation's folder often holds credentials too (`pip.conf`, `.condarc`, `credentials.toml`, `etc/npmrc`), so
only its parts with programs, libraries and their data are shown.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
from typing import Iterable, Iterator

from ..filesystem.files import read_text
from ..filesystem.paths import account_home, entries, lies_in, lineage, outermost, route
from . import system

BINS = ("bin", "sbin", "condabin", "shims")
LIBRARIES = ("lib", "lib32", "lib64", "libexec")
PARTS = (*BINS, *LIBRARIES, "include", "share", "pyvenv.cfg")
# More parts, for an installation that has the first of them.
KINDS = (
    ("conda-meta", ("ssl", "fonts", "etc/fonts", "compiler_compat", "*-linux-gnu", "targets", "plugins", "opt")),
    ("nvvm", ("nvvm", "targets", "extras")),  # CUDA
    ("release", ("release", "conf", "jmods")),  # Java
    ("go.env", ("go.env", "VERSION", "src", "pkg", "api")),
    ("Cellar", ("Cellar", "opt", "etc/openssl*", "etc/ca-certificates")),  # Homebrew
    ("amdgcn", ("amdgcn", "llvm", ".info")),  # ROCm
)
# In the account's home. A virtual environment may lead to any of these, whatever the PATH holds.
INTERPRETERS = (".local/lib", ".local/share/uv/python", ".pyenv/versions")
VERSIONS = ("versions", "installs/*")
# A version manager's folder is shown whole, so these are left out of each version.
SETTINGS_OF_A_VERSION = ("pip.conf", ".condarc", "envs/*/pip.conf", "envs/*/.condarc", "etc/npmrc")
_MAPPED = re.compile(r"^MAPPING\b.*", re.MULTILINE)  # in the finder that setuptools writes


def on_path(path: str) -> list[str]:
    """The paths to show for the programs on a PATH that the account itself has set."""
    home, found = account_home(), set()
    for folder in {*filter(os.path.isabs, path.split(":"))}:
        *links, real = route(folder)
        if os.path.isdir(real) and real not in lineage(home):
            found |= {*links, real, *_installation_of(real), *_linked_from(real)}
    for folder in [*(f"{home}/{name}" for name in INTERPRETERS), *variables().values()]:
        found.update(route(folder) if os.path.isdir(folder) else ())
    return _minimal(found)


def of_program(program: str) -> list[str]:
    return _minimal(_of_program(program))


def of_folder(folder: str) -> list[str]:
    """The paths to show for an environment, or for its folder of programs."""
    *links, real = route(folder)
    programs = real if os.path.basename(real) in BINS else f"{real}/bin"
    return _minimal([*links, *_installation_of(programs), *_linked_from(programs)]) if os.path.isdir(programs) else []


def editable_packages(shown: Iterable[str]) -> list[str]:
    """The code that `pip install -e` has added to these installations, without the rest of its repositories."""
    found = []
    for library in (glob.escape(path) for path in shown if os.path.basename(path) == "lib"):
        for file in glob.glob(f"{library}/python*/site-packages/*.pth"):
            for folder in filter(os.path.isabs, read_text(file).splitlines()):
                found += [entry.path for entry in entries(folder.strip()) if _is_importable(entry.path)]
        for file in glob.glob(f"{library}/python*/site-packages/__editable__*finder.py"):
            for package in re.findall(r"'(/[^']+)'", "".join(_MAPPED.findall(read_text(file)))):
                found += filter(os.path.exists, [package, f"{package}.py"])
    return _minimal(step for path in found for step in route(path))


def variables() -> dict[str, str]:
    """The variables that toolchains need. A command has its own HOME, where rustup would not find its toolchains."""
    rustup = os.environ.get("RUSTUP_HOME") or f"{account_home()}/.rustup"
    return {"RUSTUP_HOME": rustup} if os.path.isdir(rustup) else {}


def gaps(shown: Iterable[str]) -> list[str]:
    managers = {os.path.dirname(path) if path.endswith("/versions") else path for path in shown}
    stores = [f"{glob.escape(path)}/{name}" for path in managers if _is_version_manager(path) for name in VERSIONS]
    patterns = [f"{store}/*/{name}" for store in stores for name in SETTINGS_OF_A_VERSION]
    return [os.path.realpath(path) for pattern in patterns for path in glob.glob(pattern)]


def _of_program(program: str) -> set[str]:
    found = set(steps := route(program))
    for file in (step for step in steps if not os.path.isdir(step)):
        found |= _installation_of(os.path.dirname(file))
        if "/node_modules/" in file:
            found.add(f"{file.partition('/node_modules/')[0]}/node_modules")
        elif file.startswith("/opt/") and file.count("/") > 2 and os.path.basename(os.path.dirname(file)) not in BINS:
            found.add(os.path.dirname(file))  # an application that keeps its files beside itself
    return found


def _installation_of(folder: str) -> set[str]:
    """The parts of the installation to which a folder of programs belongs."""
    prefix, name = os.path.split(folder)
    if name not in BINS or lies_in(prefix, system.FOLDERS):
        return set()
    home, patterns = account_home(), [name]
    if prefix in (*lineage(home), f"{home}/.local"):  # whose `share` holds the data of all the account's programs
        patterns += [*LIBRARIES, "include"]
    elif _is_version_manager(prefix):
        return {prefix}
    elif any(os.path.exists(f"{prefix}/{part}") for part in (*LIBRARIES, "pyvenv.cfg")):
        patterns += [*PARTS, *(part for mark, more in KINDS if os.path.exists(f"{prefix}/{mark}") for part in more)]
    parts = [path for pattern in patterns for path in glob.glob(f"{glob.escape(prefix)}/{pattern}")]
    found = {step for path in parts if os.path.islink(path) or _has_content(path) for step in route(path)}
    base = os.path.realpath(f"{prefix}/bin/python")
    if os.path.exists(f"{prefix}/pyvenv.cfg") and not os.path.exists(f"{os.path.dirname(base)}/../pyvenv.cfg"):
        found |= {*route(f"{prefix}/bin/python"), *_installation_of(os.path.dirname(base))}
    return found


def _is_version_manager(prefix: str) -> bool:
    """Whether the folder is that of a tool such as pyenv or asdf, which holds only its own code and the versions."""
    return os.path.isdir(f"{prefix}/shims") and any(glob.glob(f"{glob.escape(prefix)}/{name}") for name in VERSIONS)


def _linked_from(folder: str) -> Iterator[str]:
    """The installations of programs that are linked into a folder, as pipx, uv and npm do."""
    for entry in entries(folder):
        with contextlib.suppress(OSError):
            target = os.path.normpath(os.path.join(folder, os.readlink(entry.path))) if entry.is_symlink() else ""
            if target and not target.startswith(("/usr/", f"{folder}/")) and entry.is_file():
                yield from _of_program(entry.path)


def _minimal(found: Iterable[str]) -> list[str]:
    return [path for path in outermost(found) if not lies_in(path, system.FOLDERS)]


def _has_content(path: str) -> bool:
    """Whether a part is worth showing. Each one is a mount, which slows the start of every step."""
    return os.path.isfile(path) or any(not entry.is_dir() or _has_content(entry.path) for entry in entries(path)[:20])


def _is_importable(path: str) -> bool:
    name = os.path.basename(path)
    return name.endswith((".py", ".so")) or (name.isidentifier() and bool(glob.glob(f"{glob.escape(path)}/*.py")))
