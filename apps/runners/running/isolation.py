"""Whether commands run in a sandbox, who may run them where there is none, and what every sandbox shows."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.http import HttpRequest

from apps.accounts.models import User
from apps.accounts.users import Caller
from apps.errors import Forbidden, Unavailable
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import mounts
from apps.runners.daemon.wire import DATA_DIRS, Machine, Sandbox
from apps.runners.models import LOCAL, Sharing
from apps.runners.transport import machine, name_of


def sandbox_problem(runner: str = LOCAL) -> str:
    """Why commands are not sandboxed, or nothing when they are."""
    try:
        return problem_with(machine(runner))
    except Unavailable as refusal:
        return refusal.message


def problem_with(facts: Machine) -> str:
    return "SCIENCEDISCOVERY_SANDBOX is off" if settings.SANDBOX == "off" else facts["sandbox_problem"]


def admit(caller: Caller, runner: str, *, steered_in: str | None = None) -> bool:
    """Whether the caller's code gets a sandbox on a Runner. Refuses where it may not run without one."""
    problem = problem_with(machine(runner))
    if not problem:
        return True
    name = name_of(runner)
    if settings.SANDBOX == "required":
        where = "" if runner == LOCAL else f"on {name} "
        raise Unavailable("sandbox_unavailable", f"SCIENCEDISCOVERY_SANDBOX is required, but {where}{problem}.")
    if not (is_trusted(caller, steered_in) or Sharing.of(runner).allow_unsandboxed):
        raise Forbidden(
            "sandbox_unavailable",
            f"The machine {name} has no sandbox ({problem}), so only staff may run code there, and agents only in "
            "Projects whose editors are all staff. `sciencediscovery doctor` says how to mend that. To trust everyone "
            f"with its account, staff run `sciencediscovery runner allow-unsandboxed {name}`.",
        )
    return False


def is_trusted(caller: Caller, steered_in: str | None = None) -> bool:
    """Whether the caller may run code with no sandbox. All editors of an agent's Project count: each can steer it."""
    if settings.SANDBOX == "off" or caller.at_console:  # whoever turns it off has chosen to trust every user
        return True
    project = caller.bounds.project_id if caller.bounds else steered_in
    editors = User.objects.filter(memberships__project=project, memberships__role__in=("editor", "owner"))
    return caller.user.is_staff and not (project and editors.filter(is_active=True, is_staff=False).exists())


def clean_environment(runner: str = LOCAL) -> dict[str, str]:
    """The base environment of commands. Of the Runner's own variables, it has only the PATH."""
    facts = machine(runner)
    return {"PATH": facts["path"], "LANG": "C.UTF-8", **facts["toolchain_variables"]}


def sandbox(runner: str, shown: Iterable[str], gaps: Iterable[str] = ()) -> Sandbox:
    """A sandbox with the system and the toolchains. For a Project's work, see `projects.storage.sandboxes`."""
    return Sandbox(shown=sorted({*machine(runner)["toolchains"], *shown}), gaps=sorted({*own_state(runner), *gaps}))


def own_state(runner: str = LOCAL) -> list[str]:
    """Our own folders on a machine. A remote one may mount the server's disk, or share its home with other Runners."""
    facts = machine(runner)
    return [*_server_state(), facts["data_dir"], f"{facts['account_home']}/{DATA_DIRS}"]


def private_within(folder: Path) -> list[str]:
    """The paths in a server's folder that are never shown with it: our own state, and our account's keys."""
    stores = {store: is_data for store, is_data in mounts.key_stores().items() if Path(store).is_relative_to(folder)}
    keys = [entry.path for store in stores for entry in paths.entries(store) if not stores[store](entry.name)]
    return [*keys, *(path for path in _server_state() if Path(path).is_relative_to(folder))]


def touches_private(path: Path) -> bool:
    """Whether a path lies in the server's own state, or contains that state or the account's home."""
    holds_home = Path(paths.account_home()).is_relative_to(path)
    return holds_home or paths.lies_in(str(path), _server_state()) or bool(private_within(path))


def is_private(path: Path, given: str) -> bool:
    """Whether a path below a given folder is left out of it, as `private_within` has it."""
    stores = mounts.key_stores()
    below = [part for part in (path, *path.parents) if Path(given) in part.parents]
    is_key = any(str(part.parent) in stores and not stores[str(part.parent)](part.name) for part in below)
    return is_key or paths.lies_in(str(path), _server_state())


def sandbox_notice(request: HttpRequest) -> dict[str, object]:
    return {
        "sandbox_problem": sandbox_problem,
        "sandbox_required": settings.SANDBOX == "required",
        "sandbox_off": settings.SANDBOX == "off",
        "all_run_unsandboxed": lambda: settings.SANDBOX == "off" or Sharing.of(LOCAL).allow_unsandboxed,
    }


def _server_state() -> list[str]:
    state = [str(settings.HOME)]
    if (redis := urlsplit(settings.REDIS_URL)).scheme == "unix":
        # The private socket's whole folder: a restart of Redis makes a new socket.
        state.append(str(settings.PRIVATE_REDIS.parent) if settings.PRIVATE_REDIS else unquote(redis.path))
    if Path(database_host := str(settings.DATABASES["default"].get("HOST", ""))).is_absolute():
        state.append(database_host)
    return state
