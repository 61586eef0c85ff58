"""What a piece of work gets on its Runner: an environment, CPUs and GPUs."""

import math
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from apps.errors import Conflict, Forbidden, Invalid
from apps.runners import access, environments, isolation, transport
from apps.runners.daemon.wire import Located, Needs, environments_path
from apps.runners.models import LOCAL, Revision


@dataclass(frozen=True)
class Prefix:
    """An environment's folder. With no path, it is the machine as it is."""

    runner: str
    path: str = ""
    revision: Revision | None = None
    shown: list[str] = field(default_factory=list)  # what a sandbox must not hide

    @property
    def reference(self) -> str:
        """Gives this very prefix again, however the environment changes."""
        return self.revision.id if self.revision else self.path

    def variables(self) -> dict[str, str]:
        env = isolation.clean_environment(self.runner)
        return env | {"PATH": f"{self.path}/bin:{env['PATH']}", "CONDA_PREFIX": self.path} if self.path else env


def prefix(runner: str, named: str | None, own: str) -> Prefix:
    """By a managed environment's name or id, a revision's id, or the path of a prefix that someone else made."""
    if not named:
        return Prefix(runner)
    if "/" not in named:
        revision = Revision.objects.filter(pk=named, environment__runner=runner, state=Revision.State.READY).first()
        revision = revision or environments.current_of(access.get_environment(runner, named))
        if not revision.on_disk:
            raise Conflict("revision_removed", f"{revision} is no longer on the machine. Use the current revision.")
        return Prefix(runner, revision.prefix, revision, [revision.prefix])
    path = locate(runner, named, own)["real_path"]
    if locate(runner, f"{path}/bin", own)["kind"] != "folder":
        raise Invalid("invalid_environment", f"{named} is not an environment on that Runner: it has no bin folder.")
    if runner == LOCAL:  # where what is hidden may be another Project's
        return Prefix(runner, path)
    return Prefix(runner, path, None, [path, *locate(runner, f"{path}/bin/python", own)["installation"]])


def locate(runner: str, named: str, own: str) -> Located:
    """A path that a caller names on a Runner. `own` is their folder there, in which a relative path starts."""
    machine = transport.machine(runner)
    closed = [*isolation.always_hidden(runner), machine["data_dir"]]
    opened = [own, f"{environments_path(machine['data_dir'])}/envs"]

    def is_open(path: str) -> bool:
        within = PurePosixPath(path).is_relative_to
        return any(map(within, opened)) or not any(map(within, closed))

    found = transport.connect(runner).locate(spell_out(runner, named, own))
    if found["secret"] or not is_open(found["real_path"]):
        raise Forbidden("path_not_allowed", f"{named} lies among the Runner's own files, or its account's keys.")
    found["installation"] = list(filter(is_open, found["installation"]))
    return found


def spell_out(runner: str, named: str, own: str) -> str:
    home = transport.machine(runner)["account_home"]
    return f"{home}{named[1:]}" if named.startswith("~/") else str(PurePosixPath(own, named))


def needs(runner: str, cpus: float | None, gpus: float | None) -> Needs:
    """In whole ones. What the machine could never give is refused, since it would queue for ever."""
    asked, machine = Needs(cpus=math.ceil(cpus or 0), gpus=math.ceil(gpus or 0)), transport.machine(runner)
    for kind, wanted, has in (("CPU", asked["cpus"], machine["cpus"]), ("GPU", asked["gpus"], len(machine["gpus"]))):
        if wanted > has:
            message = f"It asks for {wanted} {kind}{'s' * (wanted > 1)}, and {transport.name_of(runner)} has {has}."
            raise Invalid("runner_too_small", message)
    return asked
