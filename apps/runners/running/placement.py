"""What a piece of work gets on its Runner: an environment, CPUs and GPUs."""

import collections
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from apps.errors import Conflict, Forbidden, Invalid
from apps.runners import access, transport
from apps.runners.conda import environments
from apps.runners.daemon import nvidia
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import system
from apps.runners.daemon.wire import Located, Needs
from apps.runners.models import Revision
from apps.runners.running import isolation

MAX_FILES_OF_A_FOLDER = 20  # that are shown one by one; past that, their folder is
_SEPARATORS = re.compile(r"""[\s'"`=:,;|&<>()\[\]]+""")
_OWN_IN_A_SANDBOX = ("/", "/tmp", "/var/tmp", "/run")


@dataclass(frozen=True)
class Viewpoint:
    """The context in which a caller names paths on a Runner: a working folder, and the paths that are allowed."""

    runner: str
    folder: str  # in which a relative path starts
    may_name: Callable[[str], bool]  # of a real path
    may_run: Callable[[str], bool] | None = None  # where that is wider, since no credentials come with a program

    def for_programs(self) -> "Viewpoint":
        return Viewpoint(self.runner, self.folder, self.may_run or self.may_name)


@dataclass(frozen=True)
class Prefix:
    """An environment's folder. With no path, it is the machine as it is."""

    runner: str
    path: str = ""
    revision: Revision | None = None
    shown: list[str] = field(default_factory=list)  # what a sandbox needs for it

    @property
    def reference(self) -> str:
        """A name that resolves to this very prefix, however the environment changes."""
        return self.revision.id if self.revision else self.path

    def variables(self) -> dict[str, str]:
        env = isolation.clean_environment(self.runner)
        return env | {"PATH": f"{self.path}/bin:{env['PATH']}", "CONDA_PREFIX": self.path} if self.path else env


def prefix(view: Viewpoint, named: str | None) -> Prefix:
    """Find a prefix by a managed environment's name or id, a revision's id, or the path of an unmanaged one."""
    if not named or "/" not in named:
        return managed_prefix(view.runner, named)
    found = locate(view.for_programs(), named)
    if locate(view.for_programs(), f"{found['real_path']}/bin")["kind"] != "folder":
        raise Invalid("invalid_environment", f"{named} is not an environment on that Runner: it has no bin folder.")
    return Prefix(view.runner, found["real_path"], None, [*found["installation"], *found["editable"]])


def managed_prefix(runner: str, named: str | None) -> Prefix:
    if not named:
        return Prefix(runner)
    revision = Revision.objects.filter(pk=named, environment__runner=runner, state=Revision.State.READY).first()
    revision = revision or environments.current_of(access.get_environment(runner, named))
    if not revision.on_disk:
        raise Conflict("revision_removed", f"{revision} is no longer on the machine. Use the current revision.")
    return Prefix(runner, revision.prefix, revision, [revision.prefix])


def locate(view: Viewpoint, named: str) -> Located:
    """Resolve a path, leaving out what the caller may not name. A refusal does not reveal whether it exists."""
    found = transport.connect(view.runner).locate(spell_out(view, named))
    if not view.may_name(found["real_path"]):
        name = transport.name_of(view.runner)
        raise Forbidden(
            "path_not_allowed",
            f"{named} is outside the folders that this work is given on {name}. "
            f"Staff can grant one with `sciencediscovery runner grant {name} FOLDER`.",
        )
    found["installation"] = list(filter(view.may_name, found["installation"]))
    found["editable"] = list(filter(view.may_name, found["editable"]))
    return found


def named_in(view: Viewpoint, words: Iterable[str], *, relative: bool) -> list[str]:
    """What a sandbox must show for the paths in a command line. A word may hold several, as a shell's script does."""
    parts = {part for word in words for part in (word, *_SEPARATORS.split(word)) if 0 < len(part) < 4096}
    wanted = {spell_out(view, part) for part in parts if relative or part.startswith(("/", "~/"))}
    located = transport.connect(view.runner).locate_existing(sorted(wanted)) if wanted else {}
    keys = f"{transport.machine(view.runner)['account_home']}/."
    shown = set()
    for path, found in located.items():
        real = found["real_path"]
        # Earlier work may have left a link in the folder, and the person has not named what that leads to.
        is_planted = (
            real.startswith(keys) and not os.path.normpath(path).startswith(keys) and found["kind"] != "program"
        )
        if not (is_planted or real in _OWN_IN_A_SANDBOX or paths.lies_in(real, system.KERNEL)):
            shown |= {real, *found["links"], *found["installation"], *found["editable"]}
    crowded = collections.Counter(map(os.path.dirname, shown))
    shown |= {folder for folder, count in crowded.items() if count > MAX_FILES_OF_A_FOLDER} - {*_OWN_IN_A_SANDBOX}
    return paths.outermost(filter(view.may_name, shown))


def spell_out(view: Viewpoint, named: str) -> str:
    if named.startswith("~/"):
        return f"{transport.machine(view.runner)['account_home']}{named[1:]}"
    return str(PurePosixPath(view.folder, named))


def needs(runner: str, cpus: float | None, gpus: float | None, memory: int | None = None) -> Needs:
    """Round a request up to whole CPUs and GPUs. Refuses more than the machine has, which would queue for ever."""
    asked = Needs(cpus=math.ceil(cpus or 0), gpus=math.ceil(gpus or 0), memory=memory or 0)
    machine = transport.machine(runner)
    usable = len(nvidia.usable_together(machine["gpus"], asked["gpus"]))
    for kind, wanted, has in (("CPU", asked["cpus"], machine["cpus"]), ("GPU", asked["gpus"], usable)):
        if wanted > has:
            unit = kind if wanted == 1 else f"{kind}s"
            message = f"It asks for {wanted} {unit}, and {transport.name_of(runner)} has {has}."
            if kind == "GPU" and usable < len(machine["gpus"]):
                message += " MIG instances serve only requests for one GPU."
            raise Invalid("runner_too_small", message)
    if asked["memory"] > machine["memory_bytes"]:
        wanted_gb, has_gb = asked["memory"] / 1e9, machine["memory_bytes"] / 1e9
        message = f"It asks for {wanted_gb:,.1f} GB of memory, and {transport.name_of(runner)} has {has_gb:,.1f} GB."
        raise Invalid("runner_too_small", message)
    return asked
